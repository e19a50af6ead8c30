"""Harmonic interpolation: the smoothest surface that meets the rim of the trace on all sides."""

from functools import cache
from typing import Any

import numpy as np

from ..arrays import Kind, as_tensor, like, on_gpu, unwraps_cpu_tensors
from ..boxes import bounding_box
from ..methods import MethodOptions
from ..runtime.jit import kernel
from ..runtime.progress import Progress, run_threaded, silent
from ..scan import Scan

_SWEEPS, _MOST_SWEEPS = 16, 128


class Interpolation:
    takes_tensors = True

    def __init__(self, options: MethodOptions) -> None:
        pass

    def inpaint(self, scan: Scan, trace: Kind, progress: Progress = silent) -> Kind:
        return like(interpolate(scan.views, trace, progress), trace)


@unwraps_cpu_tensors
def interpolate(views: Any, trace: Any, progress: Progress = silent) -> Any:
    """A float32 copy of views [view, row, column] with the trace filled. A view that is all trace is kept."""
    if on_gpu(views):
        from .interpolation_gpu import interpolate_on_gpu

        return interpolate_on_gpu(
            views, as_tensor(trace, views.device), lambda level: _factors(level).tolist(), progress
        )
    filled = np.empty(views.shape, np.float32)

    def fill(index: int) -> None:
        filled[index] = views[index]
        if box := bounding_box(trace[index], 1):
            filled[index][box] = _harmonic(
                filled[index][box].copy(), np.array(trace[index][box], bool, order="C")
            )

    run_threaded(fill, range(len(views)), "Interpolating", progress)
    return filled


@cache
def _factors(level: int) -> np.ndarray:
    """The over-relaxation of each sweep, for an image halved `level` times."""
    sweeps = min(_SWEEPS << level, _MOST_SWEEPS)
    return np.array([1, *[1 + np.exp(-7 / sweeps)] * (sweeps - 2), 1], np.float32)


def _harmonic(values: np.ndarray, holes: np.ndarray, level: int = 0) -> np.ndarray:
    """Solve Laplace's equation in the holes, in place, starting from the answer at half the size."""
    if holes.any() and not holes.all():
        means, empty = _halved(values, holes)
        _relax(values, holes, _harmonic(means, empty, level + 1), _factors(level))
    return values


@kernel
def _halved(values: np.ndarray, holes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The means of the known pixels in each 2 x 2 block, and the blocks that have none."""
    shape = ((values.shape[0] + 1) // 2, (values.shape[1] + 1) // 2)
    total, count = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            if not holes[row, column]:
                total[row >> 1, column >> 1] += values[row, column]
                count[row >> 1, column >> 1] += 1
    empty = np.empty(shape, np.bool_)
    for row in range(shape[0]):
        for column in range(shape[1]):
            empty[row, column] = count[row, column] == 0
            total[row, column] /= max(count[row, column], np.float32(1))
    return total, empty


@kernel
def _relax(values: np.ndarray, holes: np.ndarray, coarse: np.ndarray, factors: np.ndarray) -> None:
    """Red-black over-relaxation. Beyond the image's edge a pixel is its own neighbour."""
    rows, columns = values.shape
    stencils = np.empty((np.count_nonzero(holes), 5), np.uint32)
    count = 0
    for colour in range(2):
        for row in range(rows):
            for column in range((row + colour) & 1, columns, 2):
                if holes[row, column]:
                    values[row, column] = coarse[row >> 1, column >> 1]
                    at = row * columns + column
                    stencils[count, 0] = at
                    stencils[count, 1], stencils[count, 2] = at - (column > 0), at + (column < columns - 1)
                    stencils[count, 3] = at - columns * (row > 0)
                    stencils[count, 4] = at + columns * (row < rows - 1)
                    count += 1
    flat = values.reshape(-1)
    for factor in factors:
        for i in range(count):
            around = flat[stencils[i, 1]] + flat[stencils[i, 2]] + flat[stencils[i, 3]] + flat[stencils[i, 4]]
            flat[stencils[i, 0]] += factor * (np.float32(0.25) * around - flat[stencils[i, 0]])
