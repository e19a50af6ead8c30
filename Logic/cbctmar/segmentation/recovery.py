"""Giving a view back the metal that the network missed in it, from a model made of all the views."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from ..arrays import as_numpy
from ..boxes import bounding_box
from ..geometry import Geometry
from ..grid import Grid
from ..methods import Projector
from ..runtime.progress import Progress, renamed, run_threaded, tracked
from ..scan import Scan
from ..tomography.fdk import fdk
from ..tomography.field_of_view import Coverage
from .margin import grown
from .shadows import Shadows
from .votes import Ballot, Cells, evenly

MOST_VOXELS = 6e6
MOST_VIEWS = 140
FINEST_VOXEL_MM = 0.35
METAL = 4.0
"""Times water's attenuation. Above this, what most views mark is metal."""
UNMISTAKABLE = 10.0
"""The same, for what they do not mark."""
BONE, NOISE_SIGMAS = 2.0, 5.0
"""Metal must also stand so far above so many times water's attenuation, or noise would pass for it."""
AGREED_SHARE = 0.7
STREAK, STREAK_MM = 0.06, 12.0
"""Within so many mm of metal, this share of its attenuation takes the place of water's."""
SLACK_MM = 1.2
"""A model that oversteps the trace by no more than this is blurred or moved, and nothing was missed."""
COVERED = 0.7
"""Unless the trace covers less than this share of the shadow."""
THICK_MM = 3.0
"""Behind this much metal, a miss of two pixels already leaves a streak."""
FAINTEST = 2.0
"""Times water's attenuation. A view must show this much where the model is, or the metal has moved."""
VIEWS_AT_ONCE = 50


def recover(
    trace: np.ndarray,
    sure: Callable[[int], np.ndarray],
    scan: Scan,
    near: np.ndarray,
    coarse: Grid,
    water: float,
    projector: Projector,
    progress: Progress,
) -> None:
    """Add to `trace` the missing shadows of the metal within `near`, a mask on the grid `coarse`.

    `sure` gives the pixels of a view that the network was sure of. If they were pruned, they still vote, and
    are put back next to the metal.
    """
    geometry = scan.require_geometry()
    if not (box := bounding_box(near & trusted(geometry, coarse), 1)):
        return
    low, high = coarse.cropped(box).bounds
    voxel = max(FINEST_VOXEL_MM, geometry.pixel_at_axis, float(np.prod(high - low) / MOST_VOXELS) ** (1 / 3))
    grid, cells = Grid.covering(low, high, voxel=voxel), Cells(geometry, voxel)
    marked = np.empty((len(geometry), *cells.geometry.shape), bool)
    run_threaded(lambda view: np.copyto(marked[view], cells.touched(trace[view])), range(len(trace)))

    views = evenly(len(geometry), MOST_VIEWS)
    mu = as_numpy(
        fdk(scan.views[views], geometry[views], grid, projector, progress=renamed(progress, "", 0, 0.4))
    )
    # Dense metal blooms, so its edge is put at a share of the peak nearby.
    least = max(METAL * water, BONE * water + NOISE_SIGMAS * _noise(mu))
    bright = (mu > np.maximum(least, 0.4 * ndimage.maximum_filter(mu, 5))) & trusted(geometry, grid)
    if not (box := bounding_box(bright)):
        return
    grid = grid.cropped(box)
    drawn = marked[views] | [cells.touched(sure(view)) for view in range(len(trace))[views]]
    votes = Ballot(cells.geometry[views], grid, projector, quorum=0.4).shares(drawn)
    # The further a voxel stands above water and the streaks around it, the fewer votes it needs.
    reach = 2 * round(STREAK_MM / voxel) + 1
    floor = np.maximum(water, STREAK * ndimage.maximum_filter(mu[box], (5, reach, reach)))
    needed = AGREED_SHARE * (UNMISTAKABLE - mu[box] / floor) / (UNMISTAKABLE - METAL)
    model = (bright[box] & (votes >= needed)).astype(np.float32)

    slack = max(round(SLACK_MM / cells.geometry.pixel_at_axis), 2)

    def recover_view(item: tuple[int, np.ndarray]) -> None:
        index, paths = item
        expected, mask = paths > 0.5 * voxel, trace[index]
        missed = grown(expected & ~grown(marked[index], slack), slack + 1) & expected
        missed |= (paths > THICK_MM) & ~grown(marked[index], 1)
        parts = Shadows.of(expected)
        missed |= parts.mask(parts.totals(marked[index]) < COVERED * parts.areas, missed.shape)
        if missed.any():
            shadows = Shadows.of(cells.pixels(missed) & ~mask)
            contrast = shadows.contrasts(scan.projections[index], cells.pixels(expected) | mask)
            path = shadows.totals(cells.pixels(paths)) / np.maximum(shadows.areas, 1)
            mask |= shadows.mask(contrast > FAINTEST * water * np.minimum(path, 8), mask.shape)
            mask |= sure(index) & cells.pixels(grown(missed, 1))

    for first in tracked(range(0, len(geometry), VIEWS_AT_ONCE), "", renamed(progress, "", 0.5, 1)):
        paths = projector.forward(model, grid, cells.geometry[first : first + VIEWS_AT_ONCE])
        run_threaded(recover_view, enumerate(paths, first))


def _noise(mu: np.ndarray) -> float:
    """The standard deviation of a volume's noise, from how much voxels two slices apart differ."""
    steps = np.abs(mu[2:, ::3, ::3] - mu[:-2, ::3, ::3])
    return 1.05 * float(np.median(steps[steps > 0])) if steps.any() else 0.0


def trusted(geometry: Geometry, grid: Grid) -> np.ndarray:
    """The field of view without its rim, which truncation and collimators brighten."""
    coverage = Coverage.of(geometry)
    (x, y, z), (bottom, top) = grid.axes(), coverage.heights()
    return (np.hypot(x, y) <= 0.88 * coverage.radius) & (z >= bottom) & (z <= top)
