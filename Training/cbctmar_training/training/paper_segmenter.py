"""The training of Agrawal et al. 2023, sections II-A, II-E and II-F."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from cbctmar.networks.paper_unet import PaperUnet, scaled_by_maximum
from cbctmar.networks.runtime import device_of
from cbctmar.networks.weights import Blueprint

from ..simulation.sample import Sample
from .augmentation import augmented
from .settings import Settings
from .task import Recipe, Sources
from .views import read_stacks, split_entries, spread

SEEDS = (2060, 12060, 22060)
VALIDATION_VIEWS = 48

# Sizes are fractions of the paper's 940 x 748 view, so that they suit any detector.
CROP = (512 / 748, 512 / 940)
LEAST_METAL = 100 / (940 * 748)

# An epoch is the paper's 3,450 views and 9,305 crops. It states no largest number of epochs.
EPOCH_STEPS = (3450 + 9305) // 4
SETTINGS = Settings(
    steps=100 * EPOCH_STEPS,
    epoch_steps=EPOCH_STEPS,
    batch_size=4,
    learning_rate=1e-4,
    schedule="logarithmic",
    patience=5,
    seed=SEEDS[0],
)

STRATEGIES = {"paper-unet-full": "full", "paper-unet-crops": "crops", "paper-unet": "full+crops"}


def recipe(name: str) -> Recipe:
    task = partial(SegmentationTask, strategy=STRATEGIES[name])
    return Recipe(blueprint=Blueprint("paper-unet"), settings=SETTINGS, task=task)


class SegmentationTask:
    """Trains on `full` views, random `crops`, or `full+crops`: the views and their quarters with metal."""

    def __init__(self, sources: Sources, *, strategy: str) -> None:
        self.strategy = strategy
        scans, held_out = (read_stacks(entries, _labelled) for entries in split_entries(sources))
        self.held_out = [scan.views[index] for scan, index in spread(held_out, VALIDATION_VIEWS)]
        self.pairs = [pair for scan in scans for pair in scan.views]
        if strategy == "full+crops":
            self.pairs += [quarter for pair in self.pairs for quarter in quarters_with_metal(pair)]

    def example(self, rng: np.random.Generator) -> Sequence[Tensor]:
        pair = self.pairs[rng.integers(len(self.pairs))]
        if self.strategy == "crops":
            size = np.ceil(np.multiply(pair.shape[1:], CROP) - 1e-6).astype(int)
            top, left = rng.integers(pair.shape[1:] - size + 1)
            pair = pair[:, top : top + size[0], left : left + size[1]]
        view, label = torch.tensor(pair)
        return augmented(torch.stack([scaled_by_maximum(view), label]), rng).split(1)

    def loss(self, network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
        views, labels = batch
        return binary_cross_entropy_with_logits(cast(PaperUnet, network).logits(views).float(), labels)

    def validate(self, network: nn.Module) -> float:
        """The loss on whole views."""
        pairs = (torch.tensor(pair[:, None, None], device=device_of(network)) for pair in self.held_out)
        return float(np.mean([self.loss(network, (scaled_by_maximum(x), y)).item() for x, y in pairs]))


def quarters_with_metal(pair: np.ndarray) -> list[np.ndarray]:
    rows, columns = pair.shape[1] // 2, pair.shape[2] // 2
    quarters = (pair[:, r : r + rows, c : c + columns] for r, c in product((0, rows), (0, columns)))
    return [quarter for quarter in quarters if quarter[1].sum() >= LEAST_METAL * pair[1].size - 1e-6]


def _labelled(sample: Sample) -> np.ndarray:
    return np.stack([sample.corrupted, sample.trace], axis=1)
