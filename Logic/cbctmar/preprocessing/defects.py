"""Finding pixels that do not measure, and filling them from their neighbours."""

import functools

import numpy as np

from ..geometry import Geometry
from .axis import near_axis
from .blocks import despeckled, spread, windows

_FEWEST_VIEWS = 8
_SAMPLED_VIEWS = 16
_AXIS_MARGIN = 8
_PATCH = 4


class Filler:
    """Interpolates some pixels from the nearest good ones to their left and right, above and below."""

    def __init__(self, bad: np.ndarray) -> None:
        self.bad = bad
        self._rows, self._columns = np.nonzero(bad)
        sources, weights = [], []
        for image, lines, places, turned in (
            (bad, self._rows, self._columns, False),
            (bad.T, self._columns, self._rows, True),
        ):
            used, line_of = np.unique(lines, return_inverse=True)
            length, index = image.shape[1], np.arange(image.shape[1], dtype=np.int32)
            before = np.maximum.accumulate(np.where(image[used], -1, index), axis=1)
            after = np.minimum.accumulate(np.where(image[used], length, index)[:, ::-1], axis=1)[:, ::-1]
            for nearest in (before[line_of, places], after[line_of, places]):
                weights.append(((nearest >= 0) & (nearest < length)) / np.abs(nearest - places))
                nearest = nearest.clip(0, length - 1)
                sources.append(
                    np.ravel_multi_index((nearest, lines) if turned else (lines, nearest), bad.shape)
                )
        self._sources = np.array(sources)
        self._weights = (weights / np.maximum(np.sum(weights, axis=0), 1e-12)).astype(np.float32)

    def fill(self, view: np.ndarray) -> None:
        """Change the bad pixels of one view in place."""
        view[self._rows, self._columns] = 0
        view[self._rows, self._columns] = (view.take(self._sources) * self._weights).sum(axis=0)


def dead_in_flat(gain: np.ndarray) -> np.ndarray:
    """The pixels that answer far less or more than their neighbours with nothing in the beam."""
    gain = np.nan_to_num(gain, nan=0, posinf=0, neginf=0)
    usual = despeckled(gain)
    return (gain <= 0.01 * np.percentile(gain, 90)) | (gain < 0.3 * usual) | (gain > 2 * usual)


def stuck_lines_and_points(counts: np.ndarray) -> np.ndarray:
    """Pixels, rows and columns up to two wide that read the same in every view while those around change.

    An opaque implant on the axis is as still, but wider, so whatever touches a wide patch is left alone.
    """
    if len(counts) < _FEWEST_VIEWS:
        return np.zeros(counts.shape[1:], bool)
    low, high = _extremes(counts)
    stuck = (low == high) | (high <= 0)
    if not stuck.any():
        return stuck
    usual = despeckled(high)
    unlike = stuck & (np.abs(high - usual) > 0.1 * usual) & (usual > 0)
    changing = despeckled(high - low) > 0.001 * usual
    return (
        unlike & (changing | (high <= 0)) & ~_wide(stuck & (high <= 0.02 * np.percentile(high[::4, ::4], 90)))
    )


def repair_off_axis(views: np.ndarray, geometry: Geometry) -> int:
    """Fill small patches that stand out alike in every view, and return how many pixels they have.

    Away from the axis only the detector can do that: everything else moves or, like a round wall, goes on.
    """
    if len(views) < _FEWEST_VIEWS:
        return 0
    low, high = _extremes(views)
    highest = _frame(high, np.maximum)
    darker = low - highest > np.maximum(highest - _frame(high, np.minimum), 1)
    brighter = _frame(low, np.minimum) - high > 0.3
    bad = (darker | brighter) & ~near_axis(geometry, _AXIS_MARGIN)
    if bad.any():
        filler = Filler(bad)
        for view in views:
            filler.fill(view)
    return int(bad.sum())


def _extremes(views: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sample = spread(views, _SAMPLED_VIEWS)
    return np.nan_to_num(np.fmin.reduce(sample)), np.nan_to_num(np.fmax.reduce(sample))


def _frame(image: np.ndarray, reduce: np.ufunc) -> np.ndarray:
    """`reduce` over the outline of the square that reaches `_PATCH` pixels from each pixel."""
    padded, side = np.pad(image, _PATCH, mode="reflect"), 2 * _PATCH
    height, width = image.shape
    along = functools.reduce(reduce, (padded[:, i : i + width] for i in range(side + 1)))
    down = functools.reduce(reduce, (padded[i : i + height] for i in range(side + 1)))
    return functools.reduce(reduce, (along[:height], along[side:], down[:, :width], down[:, side:]))


def _wide(mask: np.ndarray) -> np.ndarray:
    """The parts of a mask that are three pixels wide or more, and what lies close to them."""
    return windows(windows(mask, np.minimum), np.maximum, 3)
