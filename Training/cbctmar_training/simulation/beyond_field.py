"""The part of a patient that a scan's rays crossed, but that its reconstruction leaves out."""

import math

import numpy as np

from cbctmar.calibration.body import is_truncated
from cbctmar.grid import Grid
from cbctmar.methods import Projector
from cbctmar.resampling import coarser, finer
from cbctmar.scan import Scan
from cbctmar.tomography.field_of_view import Coverage
from cbctmar.tomography.operator import Operator

_WIDER = 1.6
"""Times the field, for a truncated scan. Tissue that lay further out is made up for by density."""
_ACROSS, _VIEWS, _STEPS = 48, 40, 20
"""Voxels, views and iterations of the fit. Only the thickness along each ray matters, so it can be coarse."""


def few_views(scan: Scan) -> Scan:
    """The usable part of the detector, in coarse pixels and from a few directions."""
    geometry = scan.usable_geometry()
    step, side = max(len(geometry) // _VIEWS, 1), max(min(geometry.shape) // _ACROSS, 1)
    views = coarser(scan.projections[::step, *scan.usable_box], (side, side))
    return Scan(views, geometry[::step].binned(side, side), scan.mu_water)


def extended(
    hu: np.ndarray, unseen: np.ndarray, grid: Grid, scan: Scan, projector: Projector
) -> tuple[np.ndarray, Grid]:
    """The volume on a larger grid, with tissue added where it is `unseen` until it casts the scan's views."""
    assert scan.mu_water is not None
    small = few_views(scan)
    geometry = small.require_geometry()
    coverage = Coverage.of(geometry)
    radius = min(coverage.radius * (_WIDER if is_truncated(scan) else 1), coverage.sod / 2)
    heights = coverage.source_z + np.outer(coverage.slopes, (coverage.sod - radius, coverage.sod + radius))
    corners = np.array([(-radius, -radius, heights.min()), (radius, radius, heights.max()), *grid.bounds])
    large = grid.around(Grid.covering(corners.min(0), corners.max(0), voxel=grid.spacing[0]))
    step = math.ceil(large.size[0] / _ACROSS)
    coarse, inside = large.coarser(step), large.box_of(grid) or ()
    shape = np.multiply(coarse.shape, step)
    density, is_free = np.zeros(shape, np.float32), np.ones(shape, bool)
    density[inside], is_free[inside] = 1 + hu / 1000, unseen

    project, free = Operator(geometry, coarse, projector), coarser(is_free, (step,) * 3)
    missing = small.projections / scan.mu_water - project(coarser(density, (step,) * 3))
    # SIRT, with no density below zero. A ray that barely touches the free voxels says little about them.
    lengths = project(free) + np.float32(2 * coarse.spacing[0])
    counts = np.maximum(project.back(np.ones_like(missing)), 1e-6)
    added = np.zeros_like(free)
    for _ in range(_STEPS):
        added = np.maximum(added + project.back((missing - project(added * free)) / lengths) / counts, 0)
    box = tuple(map(slice, (0, 0, 0), large.shape))
    density = density[box] + finer(added, (step,) * 3, box) * is_free[box]
    return 1000 * (density - 1), large
