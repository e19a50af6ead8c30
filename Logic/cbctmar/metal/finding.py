"""From marks in the views to a fitted `Metal`."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..arrays import as_numpy, as_tensor
from ..boxes import bounding_box
from ..grid import Grid
from ..inpainting.interpolation import interpolate
from ..inpainting.prior import prior_grid, prior_voxel
from ..networks.slabs import run_in_slabs
from ..runtime.progress import Progress, renamed, silent
from ..segmentation.classical.cmar import project_mask
from ..segmentation.classical.metal_volume import grow_metal
from ..segmentation.margin import with_margin
from ..tomography.field_of_view import Coverage, default_grid
from ..tomography.operator import Operator
from ..tomography.shadows import heights_reached
from . import tuning
from .fitting import fitted
from .model import Metal, Piece
from .neighbours import blurred, ramp, thick_parts, touching
from .networks import Networks
from .subsets import subsets
from .working import Views

_CONTEXT = 6
"""Voxels round the hull that the network also sees."""
_LEAST_WATER = 0.018
"""Per mm. An estimate of water errs low under scatter, which would make bone look like metal."""


def overlooked(views: Views, marks: Tensor) -> Tensor:
    """The shadows of what is still unmistakably metal in a reconstruction once the marks are filled."""
    few, grid = views.some(tuning.FIRST_LOOK_VIEWS), default_grid(views.geometry, prior_voxel(views.geometry))
    filled = interpolate(views.measured[few], with_margin(marks[few], 1))
    mu = Operator(views.geometry, grid, views.projector)[few].fdk(filled, masked=True)
    mu = as_numpy(blurred(mu, axes=(1, 2))) / max(views.water, _LEAST_WATER)
    metal = grow_metal(mu, tuning.UNMISTAKABLE, tuning.BESIDE_IT)
    return as_tensor(project_mask(metal, grid, views.geometry, views.projector), marks.device)


def find_metal(views: Views, marks: Tensor, networks: Networks, progress: Progress = silent) -> Metal:
    """The metal that casts the marked shadows. The network draws a first shape, and the fit corrects it."""
    if not marks.any():
        return Metal()
    holes = with_margin(marks, 1)
    filled = interpolate(views.measured, holes)
    near, drawn, shown = _near(views, marks, filled, networks)
    progress("Fitting the metal", 0.4)
    start = Metal([*near, *_far(views, holes, near)], drawn=drawn)
    report = renamed(progress, "Fitting the metal", 0.4, 1)
    metal = fitted(start, subsets(views, filled, holes), views.water, tuning.STEPS, report)
    # From noisy views the fit can make specks of plastic dense, so a plain reconstruction must agree.
    return replace(metal, pieces=[part for piece in metal.pieces for part in _touching(piece, Metal(shown))])


def is_mostly_metal(views: Views, trace: Tensor) -> bool:
    """Whether so little lies round the trace that there is no anatomy to estimate."""
    few = views.some(tuning.VIEWS_A_STEP)
    filled = interpolate(views.measured[few], with_margin(trace[few], 1))
    return bool(filled.clamp(min=0).sum() < tuning.LEAST_ANATOMY * views.measured[few].clamp(min=0).sum())


def _near(views: Views, marks: Tensor, filled: Tensor, networks: Networks) -> list[list[Piece]]:
    """In the field of view: the marks' hull with a first shape in it, and where metal is seen in it by the
    network and by a plain reconstruction."""
    few, grid = views.some(tuning.FIRST_LOOK_VIEWS), prior_grid(marks, views.geometry, truncated=True)
    operator = Operator(views.geometry, grid, views.projector)
    hidden = operator[few].hidden(marks[few])
    hull = (hidden > tuning.HULL) & ~_beyond(grid, grid.bounds[1][0], hidden)
    if not (box := bounding_box(hull, _CONTEXT)):
        return [[], [], []]
    operator, hidden, hull = operator.on_voxels(box), hidden[box], hull[box]
    grid = operator.grid
    before, after = (operator.fdk(stack) / views.water for stack in (views.measured, filled))
    drawn = ramp(run_in_slabs(networks.shaper, [before, after, hidden]).sigmoid_(), *tuning.BELIEF) * hull
    added = Piece(grid, (before - after).clamp_(min=0), hull)
    shown = (added.like_metal(1.0) | (blurred(added.mu, 2) > tuning.SHOWN)) & hull
    start = drawn.masked_fill(thick_parts(hidden > tuning.BULK_HULL, tuning.BULK_MM / grid.spacing[0]), 1)
    parts = (start * (tuning.STEEL * views.water), hull), (drawn, drawn > 0), (shown.float(), shown)
    return [Piece(grid, *part).split() for part in parts]


def _touching(piece: Piece, other: Metal) -> list[Piece]:
    if piece.far:
        return [piece]
    kept = touching(piece.free, other.share(piece.grid, piece.mu.device) > 0)
    return replace(piece, free=kept).split()


def _far(views: Views, holes: Tensor, near: list[Piece]) -> list[Piece]:
    """Empty pieces, outside the field of view, for the marks that nothing inside it could have cast."""
    few, coverage = views.some(tuning.FIRST_LOOK_VIEWS), Coverage.of(views.geometry)
    geometry, holes = views.geometry[few], holes[few]
    unexplained = holes.clone()
    for piece in near:
        operator = Operator(geometry, piece.grid, views.projector)
        window = operator.window()
        unexplained[:, *window] &= operator.on_pixels(window)(piece.free.float()) == 0
    if not unexplained.any():
        return []
    radius = min(tuning.FAR_FIELDS * coverage.radius, 0.6 * coverage.sod)
    bottom, top = heights_reached(unexplained, geometry, radius)
    voxel = 2 * radius / tuning.FAR_VOXELS_ACROSS
    grid = Grid.covering((-radius, -radius, bottom - voxel), (radius, radius, top + voxel), voxel=voxel)
    operator, reach = Operator(geometry, grid, views.projector), round(0.5 * voxel / geometry.pixel_at_axis)
    marked, strange = (operator.hidden(with_margin(trace, reach)) for trace in (holes, unexplained))
    hull = (marked > tuning.FAR_HULL) & (strange > tuning.FAR_UNEXPLAINED)
    hull &= _beyond(grid, coverage.radius, hull) & ~_beyond(grid, radius, hull)
    return Piece(grid, torch.zeros_like(marked), hull, far=True).split()


def _beyond(grid: Grid, radius: float, beside: Tensor) -> Tensor:
    x, y, _ = grid.axes()
    return as_tensor(np.hypot(x, y) > radius, beside.device)
