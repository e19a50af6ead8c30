"""The consistency check, after the outline of Gottschalk et al. (2021)."""

import numpy as np

from ...methods import MethodOptions, make_projector
from ...runtime.limits import check_memory
from ...runtime.progress import Progress, renamed, silent
from ...scan import Scan
from ...tomography.field_of_view import default_grid
from ..classical.cmar import project_mask
from ..unet import Unet
from .votes import Ballot

AGREEMENT = 0.95
QUORUM = 0.25
"""With fewer of the views than this, a voxel would agree by chance."""


class Consistency:
    """The projection of the voxels that the network marks in nearly every view that sees them.

    It loses metal that moves, and metal beyond its grid, which `enlarge` widens.
    """

    def __init__(self, options: MethodOptions) -> None:
        self._unet = Unet(options)
        self._options = options

    def segment(self, scan: Scan, progress: Progress = silent) -> np.ndarray:
        geometry = scan.require_geometry()
        grid = default_grid(geometry, self._options.voxel, enlarge=self._options.enlarge)
        needed = 10 * int(np.prod(grid.size)) + 6 * scan.projections.size
        check_memory(needed, "use larger voxels or enlarge the grid less")
        projector = make_projector(self._options.backend)
        masks = self._unet.segment(scan, renamed(progress, "Finding metal", 0, 0.5))
        trace = masks
        if masks.any():
            ballot = Ballot(geometry, grid, projector, quorum=QUORUM)
            metal = ballot.shares(masks, renamed(progress, "Finding metal", 0.7, 0.9)) >= AGREEMENT
            trace = project_mask(metal, grid, geometry, projector)
        progress("Finding metal", 1.0)
        return trace
