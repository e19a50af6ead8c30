"""Training the networks of `correct-volume` on slabs that are simulated as the training goes on."""

from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from cbctmar.networks.runtime import device_of
from cbctmar.networks.weights import Blueprint
from cbctmar.volume_only.reach import neighbour_step, spread

from ..simulation.anatomy.ct import Ct
from ..simulation.hybrid.slabs import random_slab
from .forked_workers import Groups, made_ahead
from .metal_free import metal_free_volumes
from .processes import Processes
from .reservoir import renewed
from .settings import Settings
from .task import Recipe, Sources
from .volume_losses import losses

SETTINGS = Settings(
    steps=80_000, batch_size=4, learning_rate=2e-3, optimizer="muon", schedule="linear", warmup_steps=200,
    weight_decay=0.03, clip_norm=1.0, epoch_steps=4000,
)  # fmt: skip
SIDES = (256, 256, 384, 256, 256, 384, 256, 512)
"""The widths of successive slabs, and of successive batches."""
VALIDATION_SLABS = 24
_PIXELS_AN_EXAMPLE = 512**2
_SLICES_A_SLAB = 12
_LENIENCY_HALF_LIFE = 1500
"""Steps. A new network that is at once held to faint streaks learns only to do nothing."""


def recipe(name: str) -> Recipe:
    return Recipe(blueprint=Blueprint("volume-corrector"), settings=SETTINGS, task=VolumeCorrecting)


class VolumeCorrecting:
    """Its data are metal-free volumes. With none, all its anatomy is procedural.

    An example is [slice, 8, y, x]: three slices of the truth, three of streaks, the metal and its reach.
    """

    def __init__(self, sources: Sources) -> None:
        self._leniency = 0.0 if sources.start_from else 1.0
        self._make, make = (partial(_slices, cts) for cts in metal_free_volumes(sources))

        def lot(number: int) -> Groups:
            return [[make(np.random.default_rng([number, 0]), SIDES[0])]]

        lots = made_ahead(lot, range(VALIDATION_SLABS), sources.workers or 1, torch.device("cpu"))
        self._held_out = [groups[0][0] for groups in lots]

    def example(self, rng: np.random.Generator) -> Sequence[Tensor]:
        return (self._make(rng, SIDES[0]),)

    def batches(
        self, settings: Settings, processes: Processes, first_step: int
    ) -> Generator[Groups, None, None]:
        share = len(range(processes.rank, settings.batch_size, processes.count))
        with closing(renewed(self._make, SIDES, settings, processes, first_step)) as draws:
            for step, draw in enumerate(draws, first_step):
                rng, side = (
                    np.random.default_rng([settings.seed, step, processes.rank]),
                    SIDES[step % len(SIDES)],
                )
                batch = draw(side, share * round(_PIXELS_AN_EXAMPLE / side**2), rng)
                batch = batch.flip([axis for axis in (-1, -2) if rng.random() < 0.5])
                batch = (batch.mT if rng.random() < 0.5 else batch).unflatten(0, (share, -1))
                leniency = self._leniency * 0.5 ** (step / _LENIENCY_HALF_LIFE)
                yield [[batch, torch.full((share,), leniency, device=batch.device)]]

    def loss(self, network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
        parts = losses(network, batch[0].flatten(0, 1), batch[1][0] if len(batch) > 1 else 0.0)
        return torch.stack(list(parts.values())).mean(1).sum()

    def validate(self, network: nn.Module) -> float:
        device = device_of(network)
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(0)
            return float(
                np.mean([self.loss(network, [lot[None].to(device)]).item() for lot in self._held_out])
            )


def _slices(cts: Sequence[Ct], rng: np.random.Generator, side: int) -> Tensor:
    """Some slices of a new slab: mostly those with metal or, where there is none, with what looks like it."""
    anatomy, added, grid = random_slab(rng, cts, side)
    near = spread(added.metal, grid.spacing[2]) / np.float32(255)
    chances = 1 + 3 * added.metal.any(axis=(1, 2)) + 2 * (anatomy > 3).any(axis=(1, 2))
    chosen = rng.choice(len(anatomy), _SLICES_A_SLAB, replace=False, p=chances / chances.sum())
    step = neighbour_step(grid.spacing[2]) * rng.choice([-1, 1, -2, 2, 0], p=[0.4, 0.4, 0.08, 0.08, 0.04])
    trios = np.clip(chosen[:, None] + step * np.arange(-1, 2), 0, len(anatomy) - 1)
    parts = (
        (anatomy + added.implant)[trios],
        added.streaks[trios],
        added.metal[chosen, None],
        near[chosen, None],
    )
    return torch.from_numpy(np.concatenate(parts, axis=1).clip(-100, 100).astype(np.float16))
