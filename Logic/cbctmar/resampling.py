"""Moving volumes and views between a grid and one a whole number of times coarser."""

from collections.abc import Sequence

import numpy as np


def coarser(array: np.ndarray, factors: Sequence[int]) -> np.ndarray:
    """The float32 means over blocks of the last axes. What is left over at the far ends is dropped."""
    coarse = array
    for axis, factor in enumerate(factors, array.ndim - len(factors)):
        if factor > 1:
            lines, count = np.moveaxis(coarse, axis, 0), coarse.shape[axis] // factor
            total = lines[0 : count * factor : factor].astype(np.float32)
            for offset in range(1, factor):
                total += lines[offset : count * factor : factor]
            coarse = np.moveaxis(total, 0, axis)
    return array.astype(np.float32, copy=False) if coarse is array else coarse / np.float32(np.prod(factors))


def finer(coarse: np.ndarray, factors: Sequence[int], box: Sequence[slice]) -> np.ndarray:
    """The part `box` of the array that `coarser` made this from, by linear interpolation."""
    for axis, (factor, span) in enumerate(zip(factors, box, strict=True)):
        last = coarse.shape[axis] - 1
        places = np.clip((np.arange(span.start, span.stop) + 0.5) / factor - 0.5, 0, last)
        below = places.astype(int)
        low = coarse.take(below, axis)
        if factor > 1:
            weights = (places - below).astype(np.float32).reshape(-1, *[1] * (coarse.ndim - 1 - axis))
            low += weights * (coarse.take(np.minimum(below + 1, last), axis) - low)
        coarse = low
    return coarse
