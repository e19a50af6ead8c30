"""What lies at the two ends of the straight lines through each pixel of a trace.

Bone edges run on behind an implant, and a limb's thickness keeps its curve. A line along an edge
interpolates it well, and the slopes at a line's ends tell how it bows.
"""

import math

import numpy as np

from ..jit import kernel

DIRECTIONS = np.array([(1, 0), (0, 1), (1, 1), (1, -1), (2, 1), (2, -1), (1, 2), (1, -2)])
"""Steps in (row, column)."""
LINE, BOW, EDGE, SLOPE, NEAR, FAR = range(6)
"""The measures of a chord. The first four are in the views' unit, and the last two in pixels."""


def chords(views: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """[masked pixel, measure, direction], for smooth float32 [view, row, column] with the mask filled in.

    `LINE` interpolates linearly between the two ends, and `BOW` is what a cubic through their slopes adds.
    `EDGE` is the gradient across the chord that both ends share, and `SLOPE` their gradient along it.
    `NEAR` and `FAR` are the distances to the ends.
    """
    index = np.full(mask.shape, -1, np.int32)
    count = np.count_nonzero(mask)
    index[mask] = np.arange(count)
    out = np.empty((count, 6, len(DIRECTIONS)), np.float32)
    for view, numbers in zip(views, index, strict=True):
        _measure(view, numbers, DIRECTIONS, out)
    return out


@kernel
def _at(view: np.ndarray, row: int, column: int) -> float:
    return view[min(max(row, 0), view.shape[0] - 1), min(max(column, 0), view.shape[1] - 1)]


@kernel
def _is_masked(index: np.ndarray, row: int, column: int) -> bool:
    return 0 <= row < index.shape[0] and 0 <= column < index.shape[1] and index[row, column] >= 0


@kernel
def _end(
    view: np.ndarray, row: int, column: int, down: int, right: int, reach: int
) -> tuple[float, float, float]:
    """The value at a pixel, its change over `reach` further steps, and its change across them."""
    value = _at(view, row, column)
    along = _at(view, row + reach * down, column + reach * right) - value
    return value, along, _at(view, row + right, column - down) - _at(view, row - right, column + down)


@kernel
def _measure(view: np.ndarray, index: np.ndarray, directions: np.ndarray, out: np.ndarray) -> None:
    for row in range(index.shape[0]):
        for column in range(index.shape[1]):
            if index[row, column] < 0:
                continue
            for direction in range(len(directions)):
                down, right = directions[direction]
                if _is_masked(index, row - down, column - right):
                    continue
                count = 1
                while _is_masked(index, row + count * down, column + count * right):
                    count += 1
                stride = math.hypot(down, right)
                # The ends stand a pixel clear of the trace, beyond the blur of the metal's edge.
                gap = 2 if stride < 2 else 1
                span = count - 1 + 2 * gap
                reach = max(gap + 1, span // 4)
                top, left = row - gap * down, column - gap * right
                first, before, across_first = _end(view, top, left, -down, -right, reach)
                last, after, across_last = _end(
                    view, top + span * down, left + span * right, down, right, reach
                )
                rise = (last - first) / span
                bow_first, bow_last = span * (-before / reach - rise), span * (rise - after / reach)
                edge = (abs(across_last - across_first) - abs(across_last + across_first)) / (2 * stride)
                slope = (abs(before) + abs(after)) / (reach * stride)
                for step in range(count):
                    measures = out[index[row + step * down, column + step * right], :, direction]
                    t = (step + gap) / span
                    measures[LINE] = first + t * (last - first)
                    measures[BOW] = t * (1 - t) * ((1 - t) * bow_first + t * bow_last)
                    measures[EDGE] = edge
                    measures[SLOPE] = slope
                    measures[NEAR] = stride * (min(step, count - 1 - step) + 1)
                    measures[FAR] = stride * (max(step, count - 1 - step) + 1)
