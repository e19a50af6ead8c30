"""The shipped segmentation network: a U-Net on 4 x 4 blocks of pixels."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, cast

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


def _conv(inputs: int, outputs: int, size: int = 3, stride: int = 1, *, replicate: bool = False) -> nn.Conv2d:
    mode: Literal["replicate", "zeros"] = "replicate" if replicate else "zeros"
    conv = nn.Conv2d(inputs, outputs, size, stride, padding=(size - 1) // 2, padding_mode=mode)
    nn.init.kaiming_normal_(conv.weight, a=0.5)
    return conv


def _steadied(x: Tensor, depth: int) -> Tensor:
    """Deep features, normalised pixel by pixel. Left alone they grow until training shuts them off."""
    if depth < 2:
        return x
    with torch.autocast(x.device.type, enabled=False):  # On a GPU it would turn to float32.
        return F.layer_norm(x.permute(0, 2, 3, 1), x.shape[1:2]).permute(0, 3, 1, 2)


def _joined(fine: Tensor, coarse: Tensor) -> Tensor:
    """`fine` plus `coarse` at its size."""
    if coarse.shape != fine.shape:
        with torch.autocast(fine.device.type, enabled=False):  # On a GPU it would turn to float32.
            coarse = F.interpolate(coarse, scale_factor=2)
    return coarse.add_(fine)


def _to_blocks(images: Tensor, side: int) -> Tensor:
    """`pixel_unshuffle` of one channel, straight into channels-last memory."""
    count, _, rows, columns = images.shape
    blocks = images.reshape(count, rows // side, side, columns // side, side).transpose(2, 3)
    return blocks.flatten(3).permute(0, 3, 1, 2)


def _from_blocks(blocks: Tensor, side: int) -> Tensor:
    count, _, rows, columns = blocks.shape
    images = blocks.permute(0, 2, 3, 1).unflatten(3, (side, side)).transpose(2, 3)
    return images.reshape(count, 1, rows * side, columns * side)


class _Residual(nn.Module):
    def __init__(self, width: int, *, replicate: bool = False) -> None:
        super().__init__()
        self.conv = _conv(width, width, replicate=replicate)
        self.conv.weight.data *= 0.5

    def forward(self, x: Tensor) -> Tensor:
        return x + F.relu_(self.conv(x))


class FastUnet(nn.Module):
    """`widths` are the channels at 1/4, 1/8 and so on of the view's size, and `head` those that draw edges.

    The head works on blocks of `head_block` pixels a side: 2, or 4, which moves far less memory. From the
    level `replicate_from` on, edges are padded with themselves. Zeros would tell those levels where in a
    training crop they are, and the middle of a large view would then be new to them. `averaged` asks the
    segmenter to average several looks at a view, where that is cheap, and `leaning` to add so much to the
    logits of measured views, where a miss costs more than a pixel too many.

    Nothing is normalised across pixels, so a crop is treated just as the same part of a whole view.
    """

    def __init__(
        self,
        widths: Sequence[int] = (32, 64, 96, 128),
        head: int = 16,
        head_block: int = 2,
        replicate_from: int | None = None,
        averaged: bool = False,
        leaning: float = 0.0,
    ) -> None:
        super().__init__()
        if head_block not in (2, BLOCK):
            raise ValueError(f"The head's blocks are 2 or {BLOCK} pixels a side, not {head_block}.")
        self.multiple, self.head_block = BLOCK * 2 ** (len(widths) - 1), head_block
        self.averaged, self.leaning = averaged, leaning
        halved = head_block < BLOCK
        edges = [replicate_from is not None and depth >= replicate_from for depth in range(len(widths))]
        self.fine = _conv(head_block**2, head)
        self.stem = _conv(head, widths[0], 2, 2) if halved else _conv(head, widths[0], 1)
        self.level = _conv(4, widths[0], 1)
        self.down = nn.ModuleList(
            _conv(a, b, 3, 2, replicate=edge) for (a, b), edge in zip(pairwise(widths), edges, strict=False)
        )
        self.encode = nn.ModuleList(
            _Residual(width, replicate=edges[depth]) if depth or halved else nn.Identity()
            for depth, width in enumerate(widths)
        )
        self.middle = nn.Sequential(*(_Residual(widths[-1], replicate=edges[-1]) for _ in range(2)))
        self.up = nn.ModuleList(_conv(b, a, 1) for a, b in pairwise(widths))
        self.decode = nn.ModuleList(
            _conv(width, width, replicate=edge) for width, edge in zip(widths[:-1], edges, strict=False)
        )
        self.to_head = _conv(widths[0], head, 1)
        self.head = _conv(head, head, 3 if halved else 1)
        self.out = _conv(head, head_block**2)
        self.out.weight.data *= 0.1
        nn.init.constant_(cast(Tensor, self.out.bias), -3.0)  # Metal is rare.

    def forward(self, views: Tensor, pixel_mm: Tensor) -> Tensor:
        """Logits for standardised views whose sides divide by `multiple`.

        `pixel_mm` (n,) is the pixel size at the object times the view's gain, or 0 where it is unknown.
        """
        detail, level = _features(views, pixel_mm)
        fine = F.relu_(self.fine(_to_blocks(detail, self.head_block)))
        x = self.encode[0](F.relu_(self.stem(fine).add_(self.level(level))))
        skips = []
        for depth, (down, encode) in enumerate(zip(self.down, self.encode[1:], strict=True), 1):
            skips.append(x)
            x = _steadied(encode(_steadied(F.relu_(down(x)), depth)), depth)
        for block in self.middle:
            x = _steadied(block(x), len(skips))
        for up, decode in zip(self.up[::-1], self.decode[::-1], strict=True):
            x = F.relu_(decode(_joined(skips.pop(), up(x))))
            x = _steadied(x, len(skips))
        x = F.relu_(_joined(fine, self.to_head(x)))
        return _from_blocks(self.out(F.relu_(self.head(x))), self.head_block)

    def metal_logits(self, views: Tensor, pixel_mm: float | None = None) -> Tensor:
        """Logits, positive on metal, for line integrals or grey levels (n, 1, rows, columns) of any size."""
        rows, columns = views.shape[2:]
        views, gain = standardised(views)
        padded = F.pad(views, (0, -columns % self.multiple, 0, -rows % self.multiple), mode="replicate")
        return self(padded, gain * (pixel_mm or 0.0))[..., :rows, :columns]


@torch.no_grad()
def _features(views: Tensor, pixel_mm: Tensor) -> tuple[Tensor, Tensor]:
    """Fine detail at full size and the local level at a quarter.

    They are parted in float32, because bfloat16 would round a thin wire away behind thick anatomy.
    """
    with torch.autocast(views.device.type, enabled=False):
        views = views.clamp(-1, OPAQUE)
        level = F.avg_pool2d(views, BLOCK)
        smooth = _box(level)
        scratch = F.interpolate(smooth, scale_factor=BLOCK, mode="bilinear")
        detail = views.sub_(scratch).mul_(12)
        detail *= torch.abs(detail, out=scratch).add_(1).rsqrt_()
        known = (pixel_mm >= PIXEL_RANGE_MM[0]) & (pixel_mm <= PIXEL_RANGE_MM[1])
        size = torch.where(known, pixel_mm.log() - math.log(0.4), 0.0)
        flags = torch.stack([known.float(), size], 1)[:, :, None, None].expand(-1, -1, *level.shape[2:])
        level = torch.cat([level / 2 - 1, torch.asinh(level * 2) - 1.5, flags], 1)
        return detail, level.contiguous(memory_format=torch.channels_last)


def _box(images: Tensor) -> Tensor:
    """The 3 x 3 mean."""
    images = F.pad(images, (1, 1, 1, 1), mode="replicate")
    images = images[..., :-2] + images[..., 1:-1] + images[..., 2:]
    return (images[..., :-2, :] + images[..., 1:-1, :] + images[..., 2:, :]) / 9
