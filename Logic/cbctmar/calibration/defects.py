"""Pixels that do not measure.

A defect is a run of pixels along a row that begins and ends with a step of one pixel's width, in every
view. `brightness` is the logarithm of the counts in some views, and `mean` is its mean over them.
"""

from typing import NamedTuple

import numpy as np

from .blocks import despeckled, windows

FEWEST_VIEWS = 8
SAMPLED_VIEWS = 16
WHOLE_LINE = 0.85
"""The share of a line that makes all of it dead. Where the object is as dark as a defect, no step shows."""

_LEAST_STEP = 0.2  # Smaller errors of gain are left to the ring removal.
_DEAD_STEP = 2.3  # A tenth of the beam, which is darker than a steel wire as narrow as a line of pixels.
_LONGEST_RUN = 0.25  # Of a row.
_WIDEST_PADDING = 0.02  # Of a row.
_AXIS_TOLERANCE_PIXELS = 3


class _Runs(NamedTuple):
    """Each lies in a `row`, from column `start` to before `stop`. `rise` and `fall` are its two steps."""

    row: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    rise: np.ndarray
    fall: np.ndarray

    def mask(self, shape: tuple[int, ...], chosen: np.ndarray) -> np.ndarray:
        if not chosen.any():
            return np.zeros(shape, bool)
        marks = np.zeros((shape[0], shape[1] + 1), np.int8)
        np.add.at(marks, (self.row[chosen], self.start[chosen]), 1)
        np.add.at(marks, (self.row[chosen], self.stop[chosen]), -1)
        return marks.cumsum(axis=1, dtype=np.int8)[:, :-1] > 0


def dead_in_flat(gain: np.ndarray) -> np.ndarray:
    """The pixels that answer far less or more than their neighbours with nothing in the beam."""
    gain = np.nan_to_num(gain, nan=0, posinf=0, neginf=0)
    usual = despeckled(gain)
    return (gain <= 0.01 * np.percentile(gain, 90)) | (gain < 0.3 * usual) | (gain > 2 * usual)


def stuck_pixels(mean: np.ndarray, still: np.ndarray, black: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """Runs that are `still` from view to view, and either `black` or beside pixels that change.

    An opaque implant on the axis is as still. So where the `axis` may be, a run must be thin or belong to a
    line from the edge.
    """
    if not still.any():
        return still
    runs, last = _runs(mean, _LEAST_STEP, from_ends=True), mean.shape[1] - 1
    changing = np.pad(np.cumsum(~still, axis=1, dtype=np.int32), ((0, 0), (1, 0)))
    beside = still[runs.row, (runs.start - 1).clip(0)] & still[runs.row, runs.stop.clip(0, last)]
    stuck = changing[runs.row, runs.start] == changing[runs.row, runs.stop]
    # Behind thick metal some pixels are black by chance, among others that are hardly brighter.
    stuck &= np.where(black[runs.row, runs.start], np.abs(runs.rise - runs.fall) > _DEAD_STEP, ~beside)
    # Saturated air beside a dense object is still as well, but wider. A wide dark border is a shade.
    stuck &= (runs.rise * runs.fall != 0) | (runs.stop - runs.start <= max(_WIDEST_PADDING * last, 5))
    to_edge = np.logical_and.accumulate(still) | np.logical_and.accumulate(still[::-1])[::-1]
    thin, away = runs.stop - runs.start <= 2, ~axis[runs.row, (runs.start + runs.stop) // 2]
    return runs.mask(mean.shape, stuck & (thin | away | to_edge[runs.row, runs.start]))


def dead_lines(mean: np.ndarray) -> np.ndarray:
    """Columns that are all but dark from end to end, whatever noise they show."""
    dead = np.zeros(mean.shape, bool)
    profile = np.median(mean[:: max(len(mean) // 32, 1)], axis=0, keepdims=True)
    runs = _runs(profile, _DEAD_STEP)
    for start, stop in zip(runs.start[runs.rise < 0], runs.stop[runs.rise < 0], strict=True):
        steps = np.minimum(mean[:, start - 1] - mean[:, start], mean[:, stop] - mean[:, stop - 1])
        dead[:, start:stop] = np.mean(steps > _LEAST_STEP) > WHOLE_LINE
    return dead


def off_axis_defects(brightness: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """Runs that stand out alike in every upright view, away from the column of the `axis` in each row.

    Only the detector can do that: everything else moves or, like a ring, shows on both sides of the axis.
    """
    mean = brightness.mean(axis=0)
    steepest = windows(np.abs(np.diff(mean, axis=1, append=mean[:, -1:])), np.maximum, _AXIS_TOLERANCE_PIXELS)
    found = np.zeros(mean.shape, bool)
    for least in (_LEAST_STEP, _DEAD_STEP / 2):  # Small steps within a dead patch must not divide it.
        runs = _runs(mean, least)
        chosen = np.abs(runs.rise + runs.fall) < 0.25 * np.abs(runs.rise)
        for column in (runs.start, runs.stop):
            step = brightness[:, runs.row, column] - brightness[:, runs.row, column - 1]
            chosen &= np.abs(step.mean(axis=0)) * np.sqrt(len(step)) > 5 * step.std(axis=0)
        centre = axis[runs.row]
        chosen &= np.maximum(runs.start - centre, centre - runs.stop + 1) > _AXIS_TOLERANCE_PIXELS
        mirrored = np.ones(len(centre), bool)
        for column in (runs.start, runs.stop - 1):
            opposite = np.rint(2 * centre - column).astype(int).clip(0, mean.shape[1] - 1)
            mirrored &= steepest[runs.row, opposite] > np.abs(runs.rise) / 3
        found |= runs.mask(mean.shape, chosen & ~mirrored)
        found |= runs.mask(mean.shape, chosen).mean(axis=0) > WHOLE_LINE
    return found


def _runs(image: np.ndarray, least: float, *, from_ends: bool = False) -> _Runs:
    """The short runs between a step of at least `least` and one back, or else a row's end."""
    steps, (height, width) = np.diff(image, axis=1), image.shape
    row, column = np.nonzero(np.abs(steps) > least)
    size = steps[row, column]
    # An object's edge goes on over the next pixel, as a ramp.
    before = np.where(column > 0, steps[row, column - 1], 0)
    after = np.where(column < width - 2, steps[row, (column + 1).clip(0, width - 2)], 0)
    abrupt = np.maximum(before / size, after / size) < 1 / 3
    row, column, size = row[abrupt], column[abrupt] + 1, size[abrupt]
    if from_ends:
        row = np.concatenate([row, np.arange(height), np.arange(height)])
        column = np.concatenate([column, np.full(height, 0), np.full(height, width)])
        order = np.lexsort((column, row))
        row, column, size = row[order], column[order], np.pad(size, (0, 2 * height))[order]
    paired = (row[1:] == row[:-1]) & (size[1:] * size[:-1] <= 0) & (np.diff(column) <= _LONGEST_RUN * width)
    first = np.flatnonzero(paired)
    return _Runs(row[first], column[first], column[first + 1], size[first], size[first + 1])
