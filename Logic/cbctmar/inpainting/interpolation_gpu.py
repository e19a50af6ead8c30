"""The solver of `interpolation.py` in torch: the same sweeps in the same order, for many views at once."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..arrays import as_numpy, like
from ..boxes import bounding_box
from ..runtime.progress import Progress, tracked

PIXELS_AT_ONCE = 2**27


def interpolate_on_gpu(
    views: Tensor, trace: Tensor, factors: Callable[[int], Sequence[float]], progress: Progress
) -> Tensor:
    """`factors` gives the over-relaxation of each sweep, for so many halvings of the views."""
    filled = views.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
    trace = trace.bool().contiguous()
    _, rows, columns = trace.shape
    # [view, row or column, start or stop] of the box around each view's trace.
    boxes = np.array(
        [
            [(span.start, span.stop) for line in lines for span in bounding_box(line, 1) or (slice(0, 0),)]
            for lines in zip(as_numpy(trace.any(2)), as_numpy(trace.any(1)), strict=True)
        ],
        np.int64,
    ).reshape(-1, 2, 2)
    sides = boxes[..., 1] - boxes[..., 0]
    chosen = np.flatnonzero(sides.all(axis=1) & ~as_numpy(trace.flatten(1).all(1)))
    step = max(PIXELS_AT_ONCE // max(int(sides.max(axis=0, initial=0).prod()), 1), 1)
    for first in tracked(range(0, len(chosen), step), "Interpolating", progress):
        batch = chosen[first : first + step]
        # The boxes are stacked with their first corners together, and what lies past their ends is ignored.
        row, column = (
            np.minimum(boxes[batch, axis, :1] + np.arange(sides[batch, axis].max()), limit - 1)
            for axis, limit in enumerate((rows, columns))
        )
        at = like((batch[:, None] * rows + row) * columns, filled)[:, :, None] + like(column, filled)[:, None]
        values, inside = filled.take(at), _inside(sides[batch], filled)
        holes = trace.take(at) & inside
        _harmonic(values, holes, sides[batch], factors, 0)
        filled.view(-1)[at[holes]] = values[holes]
    return filled


def _inside(sides: np.ndarray, beside: Tensor) -> Tensor:
    """[view, row, column]: the pixels of a stack that belong to boxes with these (view, 2) sides."""
    row, column = (like(np.arange(side.max()) < side[:, None], beside) for side in sides.T)
    return row[:, :, None] & column[:, None]


def _harmonic(
    values: Tensor, holes: Tensor, sides: np.ndarray, factors: Callable[[int], Sequence[float]], level: int
) -> Tensor:
    places = holes.nonzero()
    if len(places):
        known, halved = _inside(sides, values) & ~holes, (sides + 1) // 2
        total, count = _block_sums(torch.where(known, values, 0)), _block_sums(known.float())
        empty = (count == 0) & _inside(halved, values)
        coarse = _harmonic(total / count.clamp(min=1), empty, halved, factors, level + 1)
        _relax(values, places, like(sides, values), coarse, factors(level))
    return values


def _block_sums(stack: Tensor) -> Tensor:
    even = functional.pad(stack, (0, stack.shape[2] % 2, 0, stack.shape[1] % 2))
    pairs = even[:, ::2] + even[:, 1::2]
    return pairs[:, :, ::2] + pairs[:, :, 1::2]


def _relax(values: Tensor, places: Tensor, sides: Tensor, coarse: Tensor, factors: Sequence[float]) -> None:
    """The holes are copied to the front of one vector, red before black, so a sweep needs no scatter."""
    _, rows, columns = values.shape
    is_red = (places[:, 1] + places[:, 2]) % 2 == 0
    red = places[is_red]
    view, row, column = torch.cat([red, places[~is_red]]).unbind(1)
    at = (view * rows + row) * columns + column
    neighbours = torch.stack(
        [
            at - (column > 0).long(),
            at + (column < sides[view, 1] - 1).long(),
            at - columns * (row > 0).long(),
            at + columns * (row < sides[view, 0] - 1).long(),
        ]
    )
    slots = torch.arange(len(at), len(at) + values.numel(), device=values.device)
    slots[at] = torch.arange(len(at), device=values.device)
    vector = torch.cat([coarse[view, row // 2, column // 2], values.view(-1)])
    spans = slice(0, len(red)), slice(len(red), len(at))
    colours = [(vector[span], slots.take(neighbours[:, span])) for span in spans]
    for factor in factors:
        for own, around in colours:
            own.lerp_(vector.take(around).mean(0), factor)
    values.view(-1)[at] = vector[: len(at)]
