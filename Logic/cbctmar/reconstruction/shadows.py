"""Where in the volume a trace casts its shadow."""

import numpy as np

from ..arrays import takes_tensors
from ..boxes import bounding_box
from ..geometry import Geometry
from ..grid import Grid
from ..methods import Projector
from .field_of_view import Coverage
from .upright import bin_views, binning_for, squared_up


class _BinnedViews:
    def __init__(self, views: np.ndarray, factor: int) -> None:
        self._views, self._factor = views, factor

    def __getitem__(self, index: int) -> np.ndarray:
        return bin_views(self._views[index], self._factor, self._factor)


@takes_tensors
def hidden_share(trace: np.ndarray, geometry: Geometry, grid: Grid, projector: Projector) -> np.ndarray:
    """For each voxel, the share of the views that see it in which it lies behind the trace."""
    factor = binning_for(min(grid.spacing), geometry)
    geometry = geometry.binned(factor, factor)
    hidden = projector.back(_BinnedViews(trace, factor), geometry, grid)
    seen = projector.back(np.broadcast_to(np.float32(1), (len(geometry), *geometry.shape)), geometry, grid)
    return hidden / np.maximum(seen, 0.1 * len(geometry), out=seen)


def heights_reached(trace: np.ndarray, geometry: Geometry, radius: float) -> tuple[float, float]:
    """The lowest and highest z, within `radius` of the axis, of the detector rows that a trace touches."""
    anywhere, geometry = squared_up(trace.max(axis=0), geometry)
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


def slices_reached(trace: np.ndarray, geometry: Geometry, grid: Grid) -> slice:
    """The slices of a grid, at least one, whose reconstruction can depend on the pixels of a trace."""
    spare = 4 * max(grid.spacing[2], *geometry.pixel)  # for binning and interpolation
    bottom, top = heights_reached(trace, geometry, Coverage.of(geometry).radius)
    first, stop = np.searchsorted(grid.axes()[2].ravel(), (bottom - spare, top + spare)).tolist()
    first = min(first, grid.size[2] - 1)
    return slice(first, max(stop, first + 1))
