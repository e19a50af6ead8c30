"""Conventional segmentation: threshold the volume, and project what is found."""

import numpy as np

from ...arrays import as_numpy, moved, store
from ...boxes import bounding_box
from ...calibration.hounsfield import to_hu, water_attenuation
from ...geometry import Geometry
from ...grid import Grid
from ...methods import MethodOptions, Projector, make_projector
from ...runtime.limits import check_memory
from ...runtime.progress import Progress, renamed, silent
from ...scan import Scan
from ...tomography.fdk import fdk
from ...tomography.field_of_view import default_grid
from .metal_volume import grow_metal

_VIEWS_AT_ONCE = 64


class Cmar:
    """Agrawal et al.'s baseline: region growing in the uncorrected volume, then forward projection."""

    def __init__(self, options: MethodOptions) -> None:
        self._options = options

    def segment(self, scan: Scan, progress: Progress = silent) -> np.ndarray:
        options, geometry = self._options, scan.require_geometry()
        projector = make_projector(options.backend)
        grid = default_grid(geometry, options.voxel, enlarge=options.enlarge)
        check_memory(6 * int(np.prod(grid.size)), "use larger voxels or enlarge the grid less")
        report = renamed(progress, "Finding metal", 0, 0.9)
        mu = fdk(scan.views, geometry, grid, projector, masked=False, progress=report)
        hu = as_numpy(to_hu(mu, water_attenuation(scan, projector)))
        metal = grow_metal(hu, options.seed_hu, options.grow_hu)
        trace = project_mask(metal, grid, geometry, projector)
        progress("Finding metal", 1.0)
        return trace


def project_mask(mask: np.ndarray, grid: Grid, geometry: Geometry, projector: Projector) -> np.ndarray:
    """The pixels that a voxel mask covers, wholly or in part."""
    trace = np.zeros((len(geometry), *geometry.shape), bool)
    if box := bounding_box(mask):
        part, grid = moved(mask[box].astype(np.float32), projector.device), grid.cropped(box)
        # Interpolation spreads a voxel to its neighbours' centres, so half a voxel's path marks its edge.
        # Pixels as large as the voxels are marked by less, for the sake of those only partly covered.
        voxel = min(grid.spacing)
        threshold = 0.5 * voxel * max(1 - 0.75 * geometry.pixel_at_axis / voxel, 0.02)
        for first in range(0, len(geometry), _VIEWS_AT_ONCE):
            views = slice(first, first + _VIEWS_AT_ONCE)
            store(trace[views], projector.forward(part, grid, geometry[views]) > threshold)
    return trace
