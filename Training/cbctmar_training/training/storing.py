"""Slices as scanners and viewers store them: rescaled, noisy, clipped, windowed and cropped.

Everything is drawn on the batch's device without waiting for it, so that it can be part of a recorded step.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor


class Stored(NamedTuple):
    """`planes` are the networks' input. The rest are [batch, y, x] or broadcast to it, on the same scale."""

    planes: Tensor
    truth: Tensor
    streaks: Tensor
    """Before clipping."""
    floor: Tensor
    ceiling: Tensor
    strength: Tensor
    """The factor by which the simulated streaks were weakened."""


class Dice:
    """Random numbers [batch, 1, 1], one for each example."""

    def __init__(self, like: Tensor) -> None:
        self._like = like

    def between(self, low: float = 0.0, high: float = 1.0) -> Tensor:
        return low + (high - low) * torch.rand(len(self._like), 1, 1, device=self._like.device)

    def spread(self, low: float, high: float) -> Tensor:
        """Even on a logarithmic scale."""
        return self.between(math.log(low), math.log(high)).exp()

    def chance(self, share: float) -> Tensor:
        return self.between() < share


def stored(truth: Tensor, streaks: Tensor) -> Stored:
    """Both are three neighbouring slices [3, batch, y, x] in units of water's attenuation."""
    dice = Dice(truth[0])
    strength = torch.where(dice.chance(0.6), 1, dice.spread(0.12, 1.3))
    gain, offset = (torch.where(dice.chance(0.5), 0, dice.between(-size, size)) for size in (0.15, 0.1))
    truth = (truth + _noise(truth, dice) + _shading(truth, dice) - 1) * (1 + gain) + 1 + offset
    streaks = streaks * strength * (1 + gain)

    floor = torch.where(dice.chance(0.75), dice.between(-0.03, 0.01), -dice.spread(0.5, 8))
    ceiling = torch.where(dice.chance(0.75), dice.between(3.4, 4.6), dice.spread(4, 40))
    ceiling = torch.where(dice.chance(0.15), 40, ceiling)
    # A window keeps 256 levels. Unless they are still HU, its lowest is then taken for air, and its commonest
    # for water, though that may be fat.
    is_window = dice.chance(0.17)
    width = dice.spread(0.3, 3.6)
    bottom = (1 - width * dice.between(0.15, 0.55)).clamp(min=0)
    floor, ceiling = torch.where(is_window, bottom, floor), torch.where(is_window, bottom + width, ceiling)
    air = bottom * (is_window & dice.chance(0.8))
    scale = 1 / ((1 - air - 0.12 * (is_window & dice.chance(0.25))).clamp(min=0.04))
    truth, floor, ceiling = ((each - air) * scale for each in (truth, floor, ceiling))
    streaks, level = streaks * scale, torch.where(is_window, width / 255, 0.001) * scale

    slices = (((truth + streaks) / level).round() * level).clamp(floor, ceiling)
    known = _field(truth[0], dice) * (_hull((slices > floor).any(0)) | dice.chance(0.6))
    clipped = (slices[1] >= ceiling).float() - (slices[1] <= floor).float()
    planes = torch.stack([*slices, torch.ones_like(clipped), clipped], 1) * known[:, None]
    return Stored(planes, truth[1].clamp(floor, ceiling), streaks[1], floor, ceiling, strength)


def _noise(like: Tensor, dice: Dice) -> Tensor:
    """The noise of filtered back-projection, for half of the examples."""
    side = like.shape[-1]
    down, across = torch.fft.fftfreq(side, device=like.device), torch.fft.rfftfreq(side, device=like.device)
    frequency = torch.hypot(down[:, None], across)
    response = frequency.sqrt() * torch.exp(-((frequency / dice.spread(0.12, 0.7)) ** 2))
    response = response / response.square().mean((1, 2), keepdim=True).sqrt()
    noise = torch.fft.irfft2(torch.fft.rfft2(torch.randn_like(like)) * response, like.shape[-2:])
    return noise * dice.spread(0.003, 0.06) * dice.chance(0.5)


def _shading(truth: Tensor, dice: Dice) -> Tensor:
    """Now and then, the bright rim that truncation leaves, and rings."""
    x = torch.linspace(-1, 1, truth.shape[-1], device=truth.device)
    radius = torch.hypot(x, x[:, None])
    rim = radius.clamp(max=1) ** dice.spread(2, 20) * dice.between(-0.15, 0.6) * dice.chance(0.12)
    rings = torch.randn_like(truth[..., 0, :])[..., (radius * len(x) / 3).long()] * dice.spread(0.003, 0.03)
    return truth.clamp(0, 1) * (rim + rings * dice.chance(0.08))


def _field(like: Tensor, dice: Dice) -> Tensor:
    """Where there are data: everywhere, in a circle or in a rectangle. Metal may then lie outside."""
    x = torch.linspace(-1, 1, like.shape[-1], device=like.device)
    y = x[:, None]
    kind = dice.between()
    circle = torch.hypot(x - dice.between(-0.1, 0.1), y) < dice.between(0.65, 1.25).clamp(max=1)
    left, right, top, bottom = (dice.between(0.3, 1.25) for _ in range(4))
    rectangle = (-left < x) & (x < right) & (-top < y) & (y < bottom)
    return torch.where(kind < 0.3, circle, rectangle | (kind > 0.7)).float()


def _hull(mask: Tensor) -> Tensor:
    """All that lies between a mask's pixels along a row or a column. Clipped air beyond it is padding."""
    row, column = ((mask.cumsum(axis) > 0) & (mask.flip(axis).cumsum(axis).flip(axis) > 0) for axis in (2, 1))
    return row | column
