"""Moving volumes and views between a grid and one a whole number of times coarser."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .arrays import Kind, as_float32, like, take, unwraps_cpu_tensors


@unwraps_cpu_tensors
def coarser(array: Kind, factors: Sequence[int]) -> Kind:
    """The float32 means over blocks of the last axes. What is left over at the far ends is dropped."""
    coarse: Any = array
    for axis, factor in enumerate(map(int, factors), array.ndim - len(factors)):
        if factor > 1:
            before, stop = (slice(None),) * axis, coarse.shape[axis] // factor * factor
            total = as_float32(coarse[*before, 0:stop:factor], copy=True)
            for offset in range(1, factor):
                total += coarse[*before, offset:stop:factor]
            coarse = total
    if coarse is array:
        return as_float32(array)
    coarse /= int(math.prod(factors))
    return coarse


@unwraps_cpu_tensors
def finer(coarse: Kind, factors: Sequence[int], box: Sequence[slice]) -> Kind:
    """The part `box` of the array that `coarser` made this from, by linear interpolation."""
    for axis, (factor, span) in enumerate(zip(factors, box, strict=True)):
        last = coarse.shape[axis] - 1
        places = np.clip((np.arange(span.start, span.stop) + 0.5) / factor - 0.5, 0, last)
        below = places.astype(np.int64)
        low = take(coarse, below, axis)
        if factor > 1:
            weights = (places - below).astype(np.float32).reshape(-1, *[1] * (coarse.ndim - 1 - axis))
            low += like(weights, low) * (take(coarse, np.minimum(below + 1, last), axis) - low)
        coarse = low
    return coarse
