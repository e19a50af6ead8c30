"""Training the first guess on single pixels, so that each step sees a thousand different traces."""

from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from cbctmar.inpainting.view_filler import ViewFiller
from cbctmar.networks.chords import CUES, GUESSES, describe
from cbctmar.networks.first_guess import PIXEL_MM, FirstGuess
from cbctmar.networks.weights import Blueprint

from .masked_views import MaskedViews
from .settings import Settings
from .task import Recipe, Sources

POOL_VIEWS, PIXELS_A_VIEW, PIXELS_AN_EXAMPLE = 26_000, 50, 512
EASY_ERROR = 0.04
"""A view weighs 1 / (interpolation's error + this), so that the few hardest do not drown the rest."""


def recipe(name: str) -> Recipe:
    settings = Settings(
        steps=12_000,
        batch_size=2,
        learning_rate=3e-3,
        schedule="linear",
        warmup_steps=50,
        weight_decay=0.2,
        epoch_steps=6000,
    )
    return Recipe(
        blueprint=Blueprint("first-guess", {"width": 192, "depth": 3}), settings=settings, task=PixelTask
    )


class PixelTask:
    def __init__(self, sources: Sources) -> None:
        self.views = MaskedViews(sources)

    @cached_property
    def pool(self) -> Tensor:
        """A row for each pixel: its cues, its guesses, what interpolation lacks, and its weight."""
        pool = torch.empty(POOL_VIEWS, PIXELS_A_VIEW, CUES + GUESSES + 2, dtype=torch.float16)
        for number, rows in enumerate(pool):
            rng = np.random.default_rng([0, number])
            view, truth, trace = self.views.draw(rng, PIXEL_MM)
            pixels = rng.choice(np.argwhere(trace), PIXELS_A_VIEW)
            cues, guesses = describe(view, trace, pixels)
            lack = (truth - view)[tuple(pixels.T)]
            weight = np.full_like(lack, 1 / (np.abs(lack).mean() + EASY_ERROR))
            rows[:] = torch.from_numpy(np.column_stack([cues, guesses.reshape(-1, GUESSES), lack, weight]))
        return pool.flatten(0, 1)

    def example(self, rng: np.random.Generator) -> Sequence[Tensor]:
        return (
            self.pool.index_select(0, torch.from_numpy(rng.integers(len(self.pool), size=PIXELS_AN_EXAMPLE))),
        )

    def loss(self, network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
        cues, guesses, lack, weight = batch[0].float().split([CUES, GUESSES, 1, 1], dim=2)
        return ((network(cues, guesses.unflatten(2, (3, -1)))[..., None] - lack).abs() * weight).mean()

    def validate(self, network: nn.Module) -> float:
        return self.views.error_of(ViewFiller(cast(FirstGuess, network), None))
