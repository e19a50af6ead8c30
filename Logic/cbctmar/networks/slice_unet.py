"""A 2D U-Net of plain convolutions, for slices by the hundred on a CPU."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from .folded_unet import unfold

_LEAK = 0.1


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        # Channels that add up to zero cannot all fall silent, as most otherwise do early in training.
        weight, bias = (each - each.mean(0) for each in self.first.parameters())
        inner = functional.leaky_relu_(functional.conv2d(x, weight, bias, padding=1), _LEAK)
        return x.add(self.second(inner), alpha=0.5)


class SliceUnet(nn.Module):
    """Works on blocks of `block` pixels a side. The sides must be multiples of `multiple`.

    It takes `inputs` channels of pixels and `context` channels of blocks.
    """

    def __init__(
        self, *, inputs: int, outputs: int, widths: Sequence[int], block: int = 2, context: int = 0
    ) -> None:
        super().__init__()
        self.block, self.multiple = block, block * 2 ** (len(widths) - 1)
        self.stem = nn.Conv2d(inputs, widths[0], block + 2, block, 1)
        self.join = nn.Conv2d(context, widths[0], 1) if context else None
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 2, 2) for fine, coarse in pairwise(widths))
        self.encode = nn.ModuleList(_Residual(width) for width in widths[1:])
        self.up = nn.ModuleList(nn.Conv2d(coarse, 4 * fine, 1) for fine, coarse in pairwise(widths))
        self.decode = nn.ModuleList(_Residual(width) for width in widths)
        self.overall = nn.Conv2d(widths[-1], widths[-1], 1)
        self.head = nn.Conv2d(widths[0], outputs * block**2, 1)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
                nn.init.zeros_(layer.bias)
        nn.init.zeros_(self.head.weight)

    def forward(self, pixels: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The float32 outputs [batch, output, y, x], zero before training, and the last features."""
        x = self.stem(pixels)
        if self.join is not None:
            x = x + self.join(context)
        levels = [functional.leaky_relu_(x, _LEAK)]
        for down, encode in zip(self.down, self.encode, strict=True):
            levels.append(encode(down(levels[-1])))
        x = levels.pop()
        # How strong the streaks are is a matter of the whole slice.
        x = self.decode[-1](x + self.overall(x.abs().mean((2, 3), keepdim=True)))
        for level in reversed(range(len(levels))):
            x = self.decode[level](levels[level] + unfold(self.up[level](x)))
        return functional.pixel_shuffle(self.head(x).contiguous(), self.block).float(), x


def channels(*images: Tensor) -> Tensor:
    """Images [batch, y, x] as one tensor with its channels stored last."""
    return torch.stack(images, 1).flatten(2).mT.contiguous().mT.unflatten(2, images[0].shape[1:])


def grown(images: Tensor, pixels: int) -> Tensor:
    """The largest value within so many pixels along both axes, for images that are not negative."""
    images = functional.pad(images, [pixels] * 4)
    for axis in (-1, -2):
        width = 1
        while step := min(width, 2 * pixels + 1 - width):
            length = images.shape[axis] - step
            images = torch.maximum(images.narrow(axis, 0, length), images.narrow(axis, step, length))
            width += step
    return images


def softened(x: Tensor, scale: float) -> Tensor:
    """Linear near zero, and bounded by 3 for the huge values that metal gives."""
    return x / torch.add(1 / scale, x.abs(), alpha=1 / 3)
