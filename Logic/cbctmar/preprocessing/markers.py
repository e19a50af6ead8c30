"""Small dense objects, such as beads, as a sinogram of their own."""

import numpy as np

from ..geometry import Geometry
from ..resampling import coarser
from .blocks import spread, windows

_MOST_VIEWS = 120
_MOST_PIXELS = 180
_REACH = 4
_LEAST_CONTRAST = 0.25


def marker_sinogram(views: np.ndarray, geometry: Geometry) -> tuple[np.ndarray, Geometry] | None:
    """The beads of upright views, summed along the axis into one row, or None if none stand out."""
    size = -(-max(geometry.shape) // _MOST_PIXELS)
    if min(geometry.shape) < 4 * _REACH * size:
        return None
    trial = [_spots(view, size) for view in spread(views, 8)]
    peak = float(np.median([spots.max() for spots in trial]))
    if peak < _LEAST_CONTRAST or np.mean(np.greater(trial, peak / 2)) > 0.005:
        return None

    stride = -(-len(views) // _MOST_VIEWS)
    views, geometry = views[::stride], geometry[::stride]
    rows, columns = geometry.shape
    (row_0, column_0), (row_1, column_1) = geometry[0].project([[0, 0, 0], [0, 0, 1]])[0]
    lean = (column_1 - column_0) / (row_1 - row_0)
    sinogram = np.zeros((len(views), 1, columns), np.float32)
    for view, line in zip(views, sinogram[:, 0], strict=True):
        spots = _spots(view, size) - peak / 2
        found = np.nonzero(spots > 0)
        row, column = ((index + _REACH + 0.5) * size - 0.5 for index in found)
        apart = np.arange(columns) - (column - lean * (row - (rows - 1) / 2))[:, None]
        line += spots[found] @ np.exp(-0.5 * (apart / size) ** 2)
    middle = geometry.shifted(rows=(rows - 1) / 2 - rows // 2).cropped(
        rows=(rows // 2, rows // 2 + 1), columns=(0, columns)
    )
    return sinogram / max(sinogram.max(), 1e-9), middle


def _spots(view: np.ndarray, size: int) -> np.ndarray:
    """How far each binned pixel stands above its surroundings on all sides, which no edge or wire does."""
    image = windows(coarser(view, (size, size)), np.add) / 9
    height, width = (n - 2 * _REACH for n in image.shape)
    steps = [(y, x) for y in (0, _REACH, 2 * _REACH) for x in (0, _REACH, 2 * _REACH)]
    around = [image[y : y + height, x : x + width] for y, x in steps]
    return around[4] - np.max([around[i] + around[8 - i] for i in range(4)], axis=0) / 2
