"""The map of the detector's usable pixels, and filling the others from their neighbours."""

import numpy as np

from ..errors import InputError
from ..geometry import Geometry
from ..runtime.progress import run_threaded
from .axis import lies_horizontally, near_axis
from .blocks import spread
from .defects import (
    FEWEST_VIEWS,
    SAMPLED_VIEWS,
    WHOLE_LINE,
    dead_in_flat,
    dead_lines,
    off_axis_defects,
    stuck_pixels,
)
from .shade import shade

_DARKEST = 1e-5  # Of the beam: less than one count of a 16-bit detector.
_USUAL_OFFSET = 0.05  # Of the detector's longer side: how far the axis may be from where it is stated.


def usable_in_counts(
    views: np.ndarray,
    dark: np.ndarray | None,
    gain: np.ndarray | None,
    geometry: Geometry | None,
    *,
    whole: bool,
) -> np.ndarray:
    """The pixels [row, column] that measure the beam.

    `gain` is the flat field less the dark one, and `whole` says that the counts are integers.
    """
    usable = np.ones(views.shape[1:], bool)
    if gain is not None:
        usable &= ~(dead_in_flat(gain) | shade(_brightness(np.nan_to_num(gain, posinf=0))))
    if len(views) >= FEWEST_VIEWS:
        sample = spread(views, SAMPLED_VIEWS)
        counts = sample if dark is None else sample - dark
        black = counts.max(axis=0) <= 0
        counts = np.maximum(counts, 0.5) if whole else counts
        if gain is not None:
            counts = np.divide(counts, gain, out=np.zeros_like(counts), where=usable)
        usable &= _usable(sample, _brightness(counts), black, geometry)
    if not usable.any():
        raise InputError("No pixel of the detector measures the beam.")
    return usable


def usable_in_integrals(views: np.ndarray, geometry: Geometry | None) -> np.ndarray:
    """The same for line integrals."""
    if len(views) < FEWEST_VIEWS:
        return np.ones(views.shape[1:], bool)
    sample = spread(views, SAMPLED_VIEWS)
    return _usable(sample, _brightness_of_integrals(sample), np.zeros(views.shape[1:], bool), geometry)


def usable_off_axis(views: np.ndarray, geometry: Geometry) -> np.ndarray:
    """False at the further defects that only the place of the axis tells from an implant on it."""
    if lies_horizontally(geometry):
        return usable_off_axis(views.swapaxes(1, 2), geometry.transposed()).T
    if len(views) < FEWEST_VIEWS:
        return np.ones(views.shape[1:], bool)
    (row, column), (next_row, next_column) = np.median(geometry.project([[0, 0, 0], [0, 0, 1]]), axis=0)
    axis = column + (np.arange(views.shape[1]) - row) * (next_column - column) / (next_row - row)
    return ~off_axis_defects(_brightness_of_integrals(spread(views, SAMPLED_VIEWS)), axis)


def _brightness_of_integrals(integrals: np.ndarray) -> np.ndarray:
    return np.maximum(-integrals, np.float32(np.log(_DARKEST)))


def _brightness(counts: np.ndarray) -> np.ndarray:
    beam = max(float(np.percentile(counts[..., ::3, ::3].reshape(-1)[::5], 98)), 1e-30)
    brightness = counts / np.float32(beam)
    return np.log(np.maximum(brightness, _DARKEST, out=brightness), out=brightness)


def _usable(
    sample: np.ndarray, brightness: np.ndarray, black: np.ndarray, geometry: Geometry | None
) -> np.ndarray:
    mean, still = brightness.mean(axis=0), black | (sample.min(axis=0) == sample.max(axis=0))
    axis = np.ones_like(still) if geometry is None else near_axis(geometry, _USUAL_OFFSET * max(mean.shape))
    bad = stuck_pixels(mean, still, black, axis) | stuck_pixels(mean.T, still.T, black.T, axis.T).T
    bad |= dead_lines(mean) | dead_lines(mean.T).T
    bad |= (bad.mean(axis=0) > WHOLE_LINE) | (bad.mean(axis=1, keepdims=True) > WHOLE_LINE)
    if bad.any() and not bad.all():
        Filler(bad).fill(mean)
    bad |= shade(mean)
    return np.ones_like(bad) if bad.all() else ~bad


def usable_box(usable: np.ndarray) -> tuple[slice, slice]:
    """The rows and the columns from the first usable pixel to the last."""
    rows, columns = (np.flatnonzero(usable.any(axis=axis)).tolist() for axis in (1, 0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def within(geometry: Geometry, box: tuple[slice, slice]) -> Geometry:
    """The geometry of `views[:, *box]`."""
    rows, columns = box
    return geometry.cropped(rows=(rows.start, rows.stop), columns=(columns.start, columns.stop))


class Filler:
    """Interpolates the `bad` pixels from the nearest good ones to their left and right, above and below.

    Beyond the box of the good pixels, its edges are repeated.
    """

    def __init__(self, bad: np.ndarray) -> None:
        self.bad, self._box = bad, usable_box(~bad)
        top, left = (span.start for span in self._box)
        inside = bad[self._box]
        rows, columns = np.nonzero(inside)
        self._rows, self._columns = rows + top, columns + left
        sources, weights = [], []
        for image, lines, places, turned in ((inside, rows, columns, False), (inside.T, columns, rows, True)):
            used, line_of = np.unique(lines, return_inverse=True)
            length, index = image.shape[1], np.arange(image.shape[1], dtype=np.int32)
            before = np.maximum.accumulate(np.where(image[used], -1, index), axis=1)
            after = np.minimum.accumulate(np.where(image[used], length, index)[:, ::-1], axis=1)[:, ::-1]
            for nearest in (before[line_of, places], after[line_of, places]):
                weights.append(((nearest >= 0) & (nearest < length)) / np.abs(nearest - places))
                nearest = nearest.clip(0, length - 1)
                row, column = (nearest, lines) if turned else (lines, nearest)
                sources.append(np.ravel_multi_index((row + top, column + left), bad.shape))
        total = np.sum(weights, axis=0)
        self._sources = np.array(sources)
        self._weights = (weights / np.maximum(total, 1e-12)).astype(np.float32)
        # Where a dead row crosses a dead column, the sources have to be filled first.
        crossings = np.zeros_like(bad)
        crossings[self._rows[total == 0], self._columns[total == 0]] = True
        self._crossings = Filler(crossings) if crossings.any() else None

    def fill(self, view: np.ndarray) -> None:
        """Change the bad pixels of one view in place."""
        view[self._rows, self._columns] = 0
        view[self._rows, self._columns] = (view.take(self._sources) * self._weights).sum(axis=0)
        rows, columns = self._box
        view[rows, : columns.start] = view[rows, columns.start, None]
        view[rows, columns.stop :] = view[rows, columns.stop - 1, None]
        view[: rows.start], view[rows.stop :] = view[rows.start], view[rows.stop - 1]
        if self._crossings is not None:
            self._crossings.fill(view)


def fill(views: np.ndarray, bad: np.ndarray) -> None:
    """Fill the same pixels of every view, in place."""
    if bad.any():
        run_threaded(Filler(bad).fill, views)
