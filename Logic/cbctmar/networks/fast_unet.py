"""The shipped segmentation network: a U-Net on 4 x 4 blocks of pixels, with a light head for exact edges."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

BLOCK = 4
FAINTEST_PEAK = 2.5
"""A view whose peak is lower is scaled up to this."""
HIGHEST_PEAK = 64.0
"""No line integral is higher, so such a view holds grey levels."""
GREY_PEAK = 4.0
"""What the brightest grey level becomes."""
OPAQUE = 12.0
"""The network does not tell higher line integrals apart."""
PIXEL_RANGE_MM = (0.04, 3.0)
"""Pixel sizes outside this range count as unknown."""


def standardised(views: Tensor) -> tuple[Tensor, Tensor]:
    """Views (n, 1, rows, columns) in the range of line integrals, and the gain (n,) that each was given.

    Ordinary line integrals pass unchanged, since their size says much about the material.
    """
    coarse = F.avg_pool2d(views, [min(BLOCK, n) for n in views.shape[2:]]).flatten(1)
    low, high = coarse.amin(1), coarse.amax(1)
    grey = high > HIGHEST_PEAK
    floor = torch.where(grey | (low < 0), low, 0.0)
    span = (high - floor).clamp(min=0.25)
    gain = torch.where(grey, GREY_PEAK / span, (FAINTEST_PEAK / span).clamp(min=1))
    return (views - floor.view(-1, 1, 1, 1)).mul_(gain.view(-1, 1, 1, 1)), gain


def _conv(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, size, stride, padding=(size - 1) // 2)
    nn.init.kaiming_normal_(conv.weight, a=0.5)
    return conv


def _steadied(x: Tensor, depth: int) -> Tensor:
    """Deep features, normalised pixel by pixel. Left alone they grow until training shuts them off."""
    return F.layer_norm(x.permute(0, 2, 3, 1), x.shape[1:2]).permute(0, 3, 1, 2) if depth >= 2 else x


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = _conv(width, width)
        self.conv.weight.data *= 0.5

    def forward(self, x: Tensor) -> Tensor:
        return x + F.relu_(self.conv(x))


class FastUnet(nn.Module):
    """`widths` are the channels at 1/4, 1/8 and so on of the view's size, and `head` those at 1/2.

    Nothing is normalised across pixels, so a crop is treated just as the same part of a whole view.
    """

    def __init__(self, widths: Sequence[int] = (32, 64, 96, 128), head: int = 16) -> None:
        super().__init__()
        self.multiple = BLOCK * 2 ** (len(widths) - 1)
        self.fine = _conv(4, head)
        self.stem = _conv(head, widths[0], 2, 2)
        self.level = _conv(4, widths[0], 1)
        self.down = nn.ModuleList(_conv(a, b, 3, 2) for a, b in pairwise(widths))
        self.encode = nn.ModuleList(_Residual(width) for width in widths)
        self.middle = nn.Sequential(_Residual(widths[-1]), _Residual(widths[-1]))
        self.up = nn.ModuleList(_conv(b, a, 1) for a, b in pairwise(widths))
        self.decode = nn.ModuleList(_conv(width, width) for width in widths[:-1])
        self.to_head = _conv(widths[0], head, 1)
        self.head = _conv(head, head)
        self.out = _conv(head, 4)
        self.out.weight.data *= 0.1

    def forward(self, views: Tensor, pixel_mm: Tensor) -> Tensor:
        """Logits for standardised views whose sides divide by `multiple`.

        `pixel_mm` (n,) is the pixel size at the object times the view's gain, or 0 where it is unknown.
        """
        detail, level = _features(views, pixel_mm)
        fine = F.relu_(self.fine(detail))
        x = self.encode[0](F.relu_(self.stem(fine) + self.level(level)))
        skips = []
        for depth, (down, encode) in enumerate(zip(self.down, self.encode[1:], strict=True), 1):
            skips.append(x)
            x = _steadied(encode(_steadied(F.relu_(down(x)), depth)), depth)
        for block in self.middle:
            x = _steadied(block(x), len(skips))
        for up, decode in zip(self.up[::-1], self.decode[::-1], strict=True):
            x = F.relu_(decode(F.interpolate(up(x), scale_factor=2) + skips.pop()))
            x = _steadied(x, len(skips))
        x = F.relu_(F.interpolate(self.to_head(x), scale_factor=2) + fine)
        x = self.out(F.relu_(self.head(x)))
        return F.pixel_shuffle(x.contiguous(), 2)

    def metal_logits(self, views: Tensor, pixel_mm: float | None = None) -> Tensor:
        """Logits, positive on metal, for line integrals or grey levels (n, 1, rows, columns) of any size."""
        rows, columns = views.shape[2:]
        views, gain = standardised(views)
        padded = F.pad(views, (0, -columns % self.multiple, 0, -rows % self.multiple), mode="replicate")
        return self(padded, gain * (pixel_mm or 0.0))[..., :rows, :columns]


@torch.no_grad()
def _features(views: Tensor, pixel_mm: Tensor) -> tuple[Tensor, Tensor]:
    """Fine detail at half size and the local level at a quarter.

    They are parted in float32, because bfloat16 would round a thin wire away behind thick anatomy.
    """
    with torch.autocast(views.device.type, enabled=False):
        views = views.clamp(-1, OPAQUE)
        level = F.avg_pool2d(views, BLOCK)
        smooth = _box(level)
        detail = (views - F.interpolate(smooth, scale_factor=BLOCK, mode="bilinear")).mul_(12)
        detail *= detail.abs().add_(1).rsqrt_()
        known = (pixel_mm >= PIXEL_RANGE_MM[0]) & (pixel_mm <= PIXEL_RANGE_MM[1])
        size = torch.where(known, pixel_mm.log() - math.log(0.4), 0.0)
        flags = torch.stack([known.float(), size], 1)[:, :, None, None].expand(-1, -1, *level.shape[2:])
        level = torch.cat([level / 2 - 1, torch.asinh(level * 2) - 1.5, flags], 1)
        last = torch.channels_last
        return F.pixel_unshuffle(detail, 2).contiguous(memory_format=last), level.contiguous(
            memory_format=last
        )


def _box(images: Tensor) -> Tensor:
    """The 3 x 3 mean."""
    images = F.pad(images, (1, 1, 1, 1), mode="replicate")
    images = images[..., :-2] + images[..., 1:-1] + images[..., 2:]
    return (images[..., :-2, :] + images[..., 1:-1, :] + images[..., 2:, :]) / 9
