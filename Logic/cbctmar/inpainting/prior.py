"""What methods that fill the trace from a prior volume have in common."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..arrays import Array, as_numpy, on_gpu
from ..boxes import bounding_box
from ..geometry import Geometry
from ..grid import Grid
from ..metal.tuning import VOXELS_ACROSS
from ..methods import Projector
from ..tomography.field_of_view import Coverage
from ..tomography.shadows import heights_reached
from ..tomography.upright import squared_up

_VIEWS_AT_ONCE = 48


def is_truncated(views: Array, geometry: Geometry) -> bool:
    """Whether the anatomy reaches well beyond the side of the field of view."""
    views = squared_up(views, geometry)[0]
    sides = [float(np.quantile(as_numpy(views[:, :, side]).mean(axis=1), 0.8)) for side in (0, -1)]
    return (min if Coverage.of(geometry).half_fan else max)(sides) > 0.7


def prior_voxel(geometry: Geometry) -> float:
    """A prior's voxel size in mm: no finer than the pixels, than bone needs, or than time allows."""
    width = 2 * Coverage.of(geometry).radius
    return max(geometry.pixel_at_axis, width / VOXELS_ACROSS, min(0.4, width / 128))


def prior_grid(trace: Array, geometry: Geometry, *, truncated: bool) -> Grid:
    """A grid of modest size around all the rays of a trace."""
    coverage = Coverage.of(geometry)
    voxel = prior_voxel(geometry)
    radius = coverage.radius * (1.2 if truncated else 1)
    bottom, top = heights_reached(trace, geometry, radius)
    return Grid.covering(
        (-radius, -radius, bottom - 6 * voxel), (radius, radius, top + 6 * voxel), voxel=voxel
    )


def projected_around(
    trace: Any,
    prior: Any,
    grid: Grid,
    geometry: Geometry,
    projector: Projector,
    margin: int = 1,
) -> Iterator[tuple[tuple[slice, ...], Any]]:
    """A few views at a time: the box [view, row, column] around the trace, and the prior projected there."""
    step = len(trace) if on_gpu(prior) else _VIEWS_AT_ONCE
    for first in range(0, len(trace), step):
        views = slice(first, first + step)
        if box := bounding_box(trace[views].any(0), margin):
            rows, columns = ((span.start, span.stop) for span in box)
            yield (
                (views, *box),
                projector.forward(prior, grid, geometry[views].cropped(rows=rows, columns=columns)),
            )
