"""Where in the volume a trace casts its shadow."""

from typing import Any

import numpy as np

from ..arrays import Array, as_numpy, empty, library, moved, unwraps_cpu_tensors
from ..boxes import bounding_box
from ..geometry import Geometry
from ..grid import Grid
from ..methods import Projector
from ..resampling import coarser
from .field_of_view import Coverage
from .upright import binning_for, squared_up


class _BinnedViews:
    def __init__(self, views: Array, factor: int, device: str) -> None:
        self._views, self._factors, self._device = views, (factor, factor), device

    def __getitem__(self, index: Any) -> Any:
        return coarser(moved(self._views[index], self._device), self._factors)


def all_ones(geometry: Geometry, projector: Projector) -> Any:
    """Views that hold 1 everywhere, and take no memory."""
    one = moved(np.ones(1, np.float32), projector.device)
    return library(one).broadcast_to(one, (len(geometry), *geometry.shape))


@unwraps_cpu_tensors
def hidden_share(trace: Any, geometry: Geometry, grid: Grid, projector: Projector) -> Any:
    """For each voxel, the share of the views that see it in which it lies behind the trace."""
    factor = binning_for(min(grid.spacing), geometry)
    geometry = geometry.binned(factor, factor)
    hidden, seen = (
        projector.back(views, geometry, grid, out=empty(grid.shape, trace))
        for views in (_BinnedViews(trace, factor, projector.device), all_ones(geometry, projector))
    )
    hidden /= library(seen).clip(seen, 0.1 * len(geometry), None, out=seen)
    return hidden


def heights_reached(trace: Array, geometry: Geometry, radius: float) -> tuple[float, float]:
    """The lowest and highest z, within `radius` of the axis, of the detector rows that a trace touches."""
    anywhere, geometry = squared_up(as_numpy(library(trace).any(trace, 0)), geometry)
    rows = (bounding_box(anywhere) or (slice(0, 0),))[0]
    height, width = geometry.shape
    rays = np.array(
        [
            geometry.detector - geometry.source + (row - height / 2) * geometry.v + side * width * geometry.u
            for row in (rows.start, rows.stop)
            for side in (-0.5, 0.5)
        ]
    )
    parts = np.array([geometry.sod - radius, geometry.sod + radius])[:, None] / geometry.sdd
    heights = geometry.source[:, 2] + parts * rays[..., 2]
    return float(heights.min()), float(heights.max())


def slices_reached(trace: Array, geometry: Geometry, grid: Grid) -> slice:
    """The slices of a grid, at least one, whose reconstruction can depend on the pixels of a trace."""
    spare = 4 * max(grid.spacing[2], *geometry.pixel)  # for binning and interpolation
    bottom, top = heights_reached(trace, geometry, Coverage.of(geometry).radius)
    first, stop = np.searchsorted(grid.axes()[2].ravel(), (bottom - spare, top + spare)).tolist()
    first = min(first, grid.size[2] - 1)
    return slice(first, max(stop, first + 1))
