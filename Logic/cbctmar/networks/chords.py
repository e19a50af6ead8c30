"""What lies at the two ends of the straight lines through a pixel of a trace, and around it.

Bone edges run on behind an implant, and a limb's thickness keeps its curve. A chord along an edge
interpolates it well, and the slopes at a chord's ends tell how it bows.
"""

import math

import numpy as np
from scipy import ndimage

from ..runtime.jit import kernel

DIRECTIONS = np.array(
    [(1, 0), (0, 1), (1, 1), (1, -1), (2, 1), (2, -1), (1, 2), (1, -2), (4, 1), (4, -1), (8, 1), (8, -1)]
)
"""Steps in (row, column). Most are steep, because long bones lie along the rotation axis."""
LINE, BOW, PATCH = range(3)
"""A chord's three guesses: linear between its ends, what a cubic adds to that, and a Coons patch."""
GUESSES = 3 * len(DIRECTIONS)
CONTRAST = 0.03
"""A typical small difference between line integrals."""

_PER_CHORD = 10
_BEYOND = (0, 2, 4, 7, 11, 16, 23, 32, 45)
_RADII = (3, 7, 14, 28)
CUES = _PER_CHORD * len(DIRECTIONS) + 4 * len(_BEYOND) + 16 * len(_RADII) + 4


def describe(view: np.ndarray, trace: np.ndarray, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cues and the guesses for (n, 2) pixels of the trace of an interpolated float32 view.

    Cues, (n, CUES), are of order 1. Guesses, (n, 3, direction), are to be added to the view.
    """
    cues = np.empty((len(pixels), CUES), np.float32)
    guesses = np.empty((len(pixels), 3, len(DIRECTIONS)), np.float32)
    view, trace = np.ascontiguousarray(view), np.ascontiguousarray(trace)
    smooth, cover = ndimage.gaussian_filter(view, 0.7), ndimage.uniform_filter(trace, 3, np.float32)
    _describe(
        view, smooth, cover, _runs(trace, DIRECTIONS), np.ascontiguousarray(pixels), DIRECTIONS, cues, guesses
    )
    return cues, guesses


@kernel
def _runs(trace: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """[row, column, direction, backward or forward]: the steps from each pixel to the first off the trace."""
    rows, columns = trace.shape
    runs = np.empty((rows, columns, len(directions), 2), np.int16)
    pixels = np.argwhere(trace)
    for side in range(2):
        for row, column in pixels[:: 1 - 2 * side]:
            for direction in range(len(directions)):
                r = row + (2 * side - 1) * directions[direction, 0]
                c = column + (2 * side - 1) * directions[direction, 1]
                goes_on = 0 <= r < rows and 0 <= c < columns and trace[r, c]
                runs[row, column, direction, side] = runs[r, c, direction, side] + 1 if goes_on else 1
    return runs


@kernel
def _at(view: np.ndarray, row: int, column: int) -> float:
    return view[
        np.uint32(min(max(row, 0), view.shape[0] - 1)), np.uint32(min(max(column, 0), view.shape[1] - 1))
    ]


@kernel
def _squashed(difference: float) -> np.float32:
    scaled = np.float32(difference / CONTRAST)
    return scaled / math.sqrt(np.float32(4) * (np.float32(1) + abs(scaled)))


@kernel
def _describe(
    view: np.ndarray,
    smooth: np.ndarray,
    cover: np.ndarray,
    runs: np.ndarray,
    pixels: np.ndarray,
    directions: np.ndarray,
    cues: np.ndarray,
    guesses: np.ndarray,
) -> None:
    for number in range(len(pixels)):
        row, column = pixels[number]
        for direction in range(len(directions)):
            _chord(view, smooth, runs, row, column, directions, direction, cues[number], guesses[number])
        _surroundings(view, smooth, cover, runs, row, column, cues[number, _PER_CHORD * len(directions) :])


@kernel
def _chord(
    view: np.ndarray,
    smooth: np.ndarray,
    runs: np.ndarray,
    row: int,
    column: int,
    directions: np.ndarray,
    direction: int,
    cues: np.ndarray,
    guesses: np.ndarray,
) -> None:
    down, right = directions[direction, 0], directions[direction, 1]
    stride = math.sqrt(down * down + right * right)
    # The ends stand a pixel clear of the trace, beyond the blur of the metal's edge.
    gap = 1 if stride < 2 else 0
    back, on = runs[row, column, direction, 0] + gap, runs[row, column, direction, 1] + gap
    top, left, bottom, far = row - back * down, column - back * right, row + on * down, column + on * right
    first_is_seen = top >= 0 and 0 <= left < view.shape[1]
    last_is_seen = bottom < view.shape[0] and 0 <= far < view.shape[1]
    span = back + on
    t = back / span if first_is_seen == last_is_seen else 1.0 * last_is_seen
    first, last = _at(smooth, top, left), _at(smooth, bottom, far)
    line = first + t * (last - first)

    reach = max(2 * gap + 1, span // 4)
    before = (first - _at(smooth, top - reach * down, left - reach * right)) / reach
    after = (_at(smooth, bottom + reach * down, far + reach * right) - last) / reach
    rise = (last - first) / span
    bow = span * t * (1 - t) * ((1 - t) * (before - rise) + t * (rise - after))

    # The row through the pixel crosses a steep chord, and the column a flat one.
    is_steep = down >= abs(right)
    across_rows, across_columns, crossing = (0, 1, 1) if is_steep else (1, 0, 0)
    low, high = runs[row, column, crossing, 0] + 1, runs[row, column, crossing, 1] + 1
    patch = line
    for offset, share in ((-low, high / (low + high)), (high, low / (low + high))):
        r, c = offset * across_rows, offset * across_columns
        corners = (1 - t) * _at(smooth, top + r, left + c) + t * _at(smooth, bottom + r, far + c)
        patch += share * (_at(smooth, row + r, column + c) - corners)

    unlike = alike = 0.0
    for offset in (-6, -2, 2, 6):
        r, c = offset * across_rows, offset * across_columns
        here, there = _at(smooth, top + r, left + c) - first, _at(smooth, bottom + r, far + c) - last
        unlike += abs(here - there)
        alike += abs(here + there)

    own = view[row, column]
    guesses[LINE, direction], guesses[BOW, direction], guesses[PATCH, direction] = (
        line - own,
        bow,
        patch - own,
    )
    at = _PER_CHORD * direction
    cues[at], cues[at + 1], cues[at + 2] = _squashed(line - own), _squashed(bow), _squashed(patch - own)
    cues[at + 3], cues[at + 4] = _squashed(unlike / 4), _squashed(alike / 8)
    cues[at + 5], cues[at + 6] = (
        _squashed(abs(last - first)),
        _squashed(2 * (abs(before) + abs(after)) / stride),
    )
    cues[at + 7], cues[at + 8] = math.sqrt(back * stride) / 3 - 1, math.sqrt(on * stride) / 3 - 1
    cues[at + 9] = 2 - first_is_seen - last_is_seen


@kernel
def _surroundings(
    view: np.ndarray,
    smooth: np.ndarray,
    cover: np.ndarray,
    runs: np.ndarray,
    row: int,
    column: int,
    cues: np.ndarray,
) -> None:
    """The profiles beyond the trace along the pixel's row and column, and rings of the view and the trace."""
    own, at = view[row, column], 0
    for side in range(2):
        sign = 2 * side - 1
        end_row, end_column = (
            row + sign * runs[row, column, 0, side],
            column + sign * runs[row, column, 1, side],
        )
        along_column = along_row = own
        for offset in _BEYOND:
            next_row, next_column = (
                _at(smooth, end_row + sign * offset, column),
                _at(smooth, row, end_column + sign * offset),
            )
            cues[at], cues[at + 1] = _squashed(next_row - along_column), _squashed(next_column - along_row)
            along_column, along_row, at = next_row, next_column, at + 2
    for radius in _RADII:
        for down, right in ((1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (1, -1), (-1, 1), (-1, -1)):
            step = radius * 3 // 4 if down and right else radius
            r, c = row + step * down, column + step * right
            cues[at], cues[at + 1] = _squashed((_at(smooth, r, c) - own) * 3 / radius), _at(cover, r, c) - 0.5
            at += 2
    level = max(own, 0.0)
    cues[at], cues[at + 1] = level / (level + 2) * 4 - 2, 0.1 / (level + 0.1)
    cues[at + 2], cues[at + 3] = _squashed(own - smooth[row, column]), cover[row, column] - 0.5
