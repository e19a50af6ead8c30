"""The task of Fan et al. 2023: fill the trace of one view."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from cbctmar.inpainting.tiles import padded
from cbctmar.inpainting.view_filler import ViewFiller, shipped_first_guess
from cbctmar.networks.view_inpainter import ViewInpainter

from .critic import PatchCritic, least_squares, masked_mean
from .masked_views import MaskedViews
from .task import Sources

SHIFT = 1 / 16
"""The share of its side by which `varied` may move a tile."""


class InpaintingTask:
    """The loss is the mean absolute error in the trace against the noise-free truth."""

    def __init__(self, sources: Sources, *, tile: int, pixel_mm: float, residual: bool) -> None:
        self.tile, self.pixel_mm = tile, pixel_mm
        self.views = MaskedViews(sources)
        self.first_guess = shipped_first_guess().cpu() if residual else None

    def example(self, rng: np.random.Generator) -> Sequence[Tensor]:
        """One tile: the roughly filled view, the truth and the trace."""
        view, truth, trace = self.views.draw(rng, self.pixel_mm, moved=0.4)
        if self.first_guess:
            self.first_guess.improve(view[None], trace[None])
        views, mask = padded(
            torch.tensor(np.stack([view, truth])[None]), torch.tensor(trace[None, None]), self.tile
        )
        corner = rng.choice(np.argwhere(trace)) - rng.integers(self.tile // 4, 3 * self.tile // 4, 2)
        top, left = np.clip(corner, 0, np.subtract(mask.shape[2:], self.tile))
        place = np.s_[0, :, top : top + self.tile, left : left + self.tile]
        return [image.clone() for image in (*views[place].split(1), mask[place])]

    def varied(self, batch: Sequence[Tensor], rng: np.random.Generator) -> Sequence[Tensor]:
        """Flip, shift and scale each tile, so that a pool's tiles never meet the same patches twice."""
        count, last, device = len(batch[0]), self.tile - 1, batch[0].device
        reach = round(SHIFT * self.tile)
        lines = torch.arange(self.tile, device=device)
        lines = torch.where(torch.rand(2, count, 1, device=device) < 0.5, lines, last - lines)
        lines = lines + torch.randint(-reach, reach + 1, (2, count, 1), device=device)
        inside = lines.clamp(0, last)
        places = (inside[0, :, :, None] * self.tile + inside[1, :, None]).flatten(1)
        views, truth, mask = (part.flatten(1).gather(1, places).view(part.shape) for part in batch)
        # As when a view is smaller than a tile, its edge is repeated and holds no trace.
        rows, columns = inside == lines
        gain = torch.empty(count, 1, 1, 1, device=device).uniform_(0.85, 1.15)
        return gain * views, gain * truth, mask & rows[:, None, :, None] & columns[:, None, None]

    def loss(self, network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
        views, truth, mask = batch
        return _mean_absolute_error(network(views, mask), truth, mask)

    def make_critic(self) -> nn.Module:
        return PatchCritic(self.tile // 8)

    def adversarial_losses(
        self, network: nn.Module, critic: nn.Module, batch: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        views, truth, mask = batch
        filled = network(views, mask)
        # Real and fake share their noisy surroundings, so only the fill can tell them apart.
        fake, real = critic(filled), critic(torch.where(mask, truth, views))
        judging = (least_squares(fake, 0, mask) + least_squares(real, 1, mask)) / 2
        return _mean_absolute_error(filled, truth, mask), least_squares(fake, 1, mask), judging

    def validate(self, network: nn.Module) -> float:
        return self.views.error_of(ViewFiller.around(cast(ViewInpainter, network)))


def _mean_absolute_error(filled: Tensor, truth: Tensor, mask: Tensor) -> Tensor:
    return masked_mean((filled - truth).abs(), mask)
