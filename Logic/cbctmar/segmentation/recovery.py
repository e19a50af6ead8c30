"""Giving a view back the metal that the network missed in it, from a model made of all the views."""

import numpy as np
from scipy import ndimage

from ..boxes import bounding_box
from ..grid import Grid
from ..methods import Projector
from ..progress import Progress, renamed, tracked
from ..reconstruction.fdk import fdk
from ..reconstruction.field_of_view import Coverage
from ..scan import Scan
from .margin import with_margin
from .votes import Ballot, Cells, evenly

MOST_VOXELS = 6e6
MOST_VIEWS = 140
FINEST_VOXEL_MM = 0.35
METAL = 4.0
"""Times water's attenuation. Above this, what most views mark is metal."""
UNMISTAKABLE = 10.0
"""The same, for what they do not mark."""
AGREED_SHARE = 0.55
SLACK_MM = 1.2
"""A model that oversteps the trace by no more than this is blurred or moved, and nothing was missed."""
VIEWS_AT_ONCE = 50


def recover(
    trace: np.ndarray,
    scan: Scan,
    near: np.ndarray,
    coarse: Grid,
    water: float,
    projector: Projector,
    progress: Progress,
) -> None:
    """Add to `trace` the missing shadows of the metal within `near`, a mask on the grid `coarse`."""
    geometry = scan.require_geometry()
    x, y, z = coarse.axes()
    coverage = Coverage.of(geometry)
    bottom, top = coverage.heights()
    near = near & (np.hypot(x, y) < 0.97 * coverage.radius) & (z > bottom) & (z < top)
    if not (box := bounding_box(near, 1)):
        return
    low, high = coarse.cropped(box).bounds
    voxel = max(FINEST_VOXEL_MM, geometry.pixel_at_axis, float(np.prod(high - low) / MOST_VOXELS) ** (1 / 3))
    grid = Grid.covering(low, high, voxel=voxel)
    cells = Cells(geometry, voxel)
    marked = np.stack([cells.touched(view) for view in trace])

    views = evenly(len(geometry), MOST_VIEWS)
    mu = fdk(
        scan.projections[views], geometry[views], grid, projector, progress=renamed(progress, "", 0, 0.4)
    )
    # Dense metal blooms, so its edge is put at a share of the peak nearby.
    model = mu > np.maximum(METAL * water, 0.4 * ndimage.maximum_filter(mu, 5))
    x, y, _ = grid.axes()
    model &= np.hypot(x, y) < 0.95 * coverage.radius
    if not (box := bounding_box(model)):
        return
    grid = grid.cropped(box)
    votes = Ballot(cells.geometry[views], grid, projector, quorum=0.4).shares(marked[views])
    model = (model[box] & ((votes >= AGREED_SHARE) | (mu[box] > UNMISTAKABLE * water))).astype(np.float32)

    slack = max(round(SLACK_MM / cells.geometry.pixel_at_axis), 2)

    def mend(first: int) -> None:
        batch = slice(first, first + VIEWS_AT_ONCE)
        expected = projector.forward(model, grid, cells.geometry[batch]) > 0.5 * voxel
        missed = expected & ~with_margin(marked[batch], slack)
        if missed.any():
            missed = with_margin(missed, slack + 1) & expected
            for view in np.flatnonzero(missed.any(axis=(1, 2))):
                trace[first + view] |= cells.pixels(missed[view])

    for first in tracked(range(0, len(geometry), VIEWS_AT_ONCE), "", renamed(progress, "", 0.5, 1)):
        mend(first)
