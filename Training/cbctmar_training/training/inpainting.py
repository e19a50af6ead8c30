"""The task of Fan et al. 2023: fill the trace of one view."""

from collections.abc import Sequence
from functools import lru_cache
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from cbctmar.inpainting.tiles import padded
from cbctmar.inpainting.view_filler import ViewFiller, shipped_first_guess
from cbctmar.networks.view_inpainter import ViewInpainter

from .critic import PatchCritic, least_squares
from .masked_views import MaskedViews
from .task import Sources

KEPT_TILES = 3000


class InpaintingTask:
    """The loss is the mean absolute error in the trace against the noise-free truth.

    With a `pool`, examples are flips of that many tiles, so that several runs share the work of making them.
    """

    def __init__(
        self, sources: Sources, *, tile: int, pixel_mm: float, residual: bool, pool: int | None = None
    ) -> None:
        self.tile, self.pixel_mm, self.pool = tile, pixel_mm, pool
        self.views = MaskedViews(sources)
        self.first_guess = shipped_first_guess() if residual else None
        self._pooled = lru_cache(KEPT_TILES)(lambda number: self._tile(np.random.default_rng([1, number])))

    def example(self, rng: np.random.Generator) -> Sequence[Tensor]:
        """One tile: the roughly filled view, the truth and the trace."""
        if self.pool is None:
            return self._tile(rng)
        flips = (1 + np.flatnonzero(rng.random(2) < 0.5)).tolist()
        return [image.flip(flips) for image in self._pooled(int(rng.integers(self.pool)))]

    def _tile(self, rng: np.random.Generator) -> list[Tensor]:
        view, truth, trace = self.views.draw(rng, self.pixel_mm)
        if self.first_guess:
            self.first_guess.improve(view, trace)
        views, mask = padded(
            torch.tensor(np.stack([view, truth])[None]), torch.tensor(trace[None, None]), self.tile
        )
        corner = rng.choice(np.argwhere(trace)) - rng.integers(self.tile // 4, 3 * self.tile // 4, 2)
        top, left = np.clip(corner, 0, np.subtract(mask.shape[2:], self.tile))
        place = np.s_[0, :, top : top + self.tile, left : left + self.tile]
        return [image.clone() for image in (*views[place].split(1), mask[place])]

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
    return (((filled - truth).abs() * mask).sum((1, 2, 3)) / mask.sum((1, 2, 3))).mean()
