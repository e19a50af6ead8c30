"""A small U-Net in two or three dimensions that does all its work at half size or less."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


def fold(x: Tensor) -> Tensor:
    """Move each block of 2 a side into the channels, which are stored last."""
    batch, channels, *sides = x.shape
    n = len(sides)
    blocks = x.movedim(1, -1).reshape(batch, *(part for side in sides for part in (side // 2, 2)), channels)
    blocks = blocks.permute(0, *range(1, 2 * n, 2), *range(2, 2 * n + 1, 2), -1)
    return blocks.reshape(batch, *(side // 2 for side in sides), -1).movedim(-1, 1)


def unfold(x: Tensor) -> Tensor:
    """Undo `fold`."""
    batch, _, *sides = x.shape
    n = len(sides)
    blocks = x.movedim(1, -1).reshape(batch, *sides, *[2] * n, -1)
    blocks = blocks.permute(0, *(axis for i in range(1, n + 1) for axis in (i, i + n)), -1)
    return blocks.reshape(batch, *(2 * side for side in sides), -1).movedim(-1, 1)


class _Residual(nn.Module):
    def __init__(self, convolution: type[nn.Module], width: int) -> None:
        super().__init__()
        self.first, self.second = (convolution(width, width, 3, padding=1) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        # Centring the channels at each place keeps about half of them active, whatever the optimizer does.
        inner = self.first(x).movedim(1, -1)
        inner = functional.leaky_relu(functional.layer_norm(inner, inner.shape[-1:]), 0.1)
        return x + 0.25 * self.second(inner.movedim(-1, 1))


class FoldedUnet(nn.Module):
    """Gives one channel, which is zero before training, for inputs of any size."""

    def __init__(self, *, dimensions: int, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        convolution, cell = {2: nn.Conv2d, 3: nn.Conv3d}[dimensions], 2**dimensions
        self.multiple = 2 ** len(widths)
        self.stem = convolution(inputs * cell, widths[0], 3, padding=1)
        self.down = nn.ModuleList(convolution(fine * cell, coarse, 1) for fine, coarse in pairwise(widths))
        self.encode = nn.ModuleList(_Residual(convolution, width) for width in widths[1:])
        self.up = nn.ModuleList(convolution(coarse, fine * cell, 1) for fine, coarse in pairwise(widths))
        self.decode = nn.ModuleList(_Residual(convolution, width) for width in widths)
        self.head = convolution(widths[0], cell, 1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, channels: Sequence[Tensor]) -> Tensor:
        """`channels` are each [batch, *sides], like the float32 result."""
        sides = channels[0].shape[1:]
        padding = [amount for side in reversed(sides) for amount in (0, -side % self.multiple)]
        x = torch.stack(list(channels), dim=-1)
        if any(padding):
            x = functional.pad(x, [0, 0, *padding])
        levels = [functional.leaky_relu(self.stem(fold(x.movedim(-1, 1))), 0.2)]
        for down, encode in zip(self.down, self.encode, strict=True):
            levels.append(encode(down(fold(levels[-1]))))
        x = self.decode[-1](levels.pop())
        for level in reversed(range(len(levels))):
            x = self.decode[level](levels[level] + unfold(self.up[level](x)))
        return unfold(self.head(x))[:, 0][(slice(None), *map(slice, sides))].float()
