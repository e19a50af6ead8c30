"""Smooth local sums over the pixels of a trace, across rows, columns and views."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional


class LocalSums:
    """Cells of `size` in a stack of `shape`. `pixels` is [pixel, (view, row, column)]."""

    def __init__(self, pixels: Tensor, shape: Sequence[int], size: Sequence[int]) -> None:
        self._counts = [-(-length // side) for length, side in zip(shape, size, strict=True)]
        view, row, column = (pixels[:, axis] // side for axis, side in enumerate(size))
        self._numbers = (view * self._counts[1] + row) * self._counts[2] + column
        places = [(pixels[:, axis] + 0.5) * (2 / size[axis] / self._counts[axis]) - 1 for axis in (2, 1, 0)]
        self._places = torch.stack(places, dim=1)[None, None, None]

    def sums(self, values: Tensor, step: int = 1) -> Tensor:
        """[kind, every `step`th pixel] to [kind, view, row, column]. Neighbouring cells count half."""
        sums = values.new_zeros(len(values), math.prod(self._counts))
        sums = sums.index_add_(1, self._numbers[::step], values).unflatten(1, self._counts)
        for axis in (1, 2, 3):
            own = sums.movedim(axis, 0)
            spread = own.clone()
            spread[1:].add_(own[:-1], alpha=0.5)
            spread[:-1].add_(own[1:], alpha=0.5)
            sums = spread.movedim(0, axis)
        return sums

    def at_pixels(self, cells: Tensor) -> Tensor:
        """[kind, view, row, column] to [kind, pixel], by linear interpolation."""
        sampled = functional.grid_sample(
            cells[None], self._places, padding_mode="border", align_corners=False
        )
        return sampled[0, :, 0, 0]
