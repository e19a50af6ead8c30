"""Training `ViewRefiner` on what the installed priors leave undone."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cbctmar.arrays import as_numpy
from cbctmar.networks.runtime import device_of
from cbctmar.networks.weights import Blueprint

from ..simulation.sample import Sample
from .derived import derived
from .patches import flipped, shifted
from .searches import installed, searched, stamp
from .task import Recipe, Sources
from .volume_cleaning import SETTINGS

_CROP, _SPARE = (64, 96), 2
_CROPS_A_SCAN = 100
_STACKS, _TRACE = 7, 3


def recipe(name: str) -> Recipe:
    settings = replace(SETTINGS, steps=20_000, batch_size=12, learning_rate=2e-3)
    blueprint = Blueprint("view-refiner", {"widths": [48, 64, 80, 80], "under_metal": True})
    return Recipe(blueprint=blueprint, settings=settings, task=ViewRefining)


def _crops(sample: Sample, rng: np.random.Generator) -> np.ndarray | None:
    """[crop, the network's inputs for three views and then the truth, row, column]."""
    search, truth = searched(sample, rng)
    size = np.add(_CROP, _SPARE)
    if (search.geometry.shape < size).any():
        return None
    search.begin(installed("prior"))
    search.model_metal(installed("metal-shape"))
    search.revise(installed("prior-revision"))
    crops, trace, neighbours = [], as_numpy(search.trace), search.neighbours()
    with_metal = trace[neighbours[:, 1]].max(axis=(1, 2))
    for views in rng.choice(neighbours[with_metal], _CROPS_A_SCAN):
        corner = rng.choice(np.argwhere(trace[views[1]])) - rng.integers(12, size - 12)
        corner = np.clip(corner, 0, search.geometry.shape - size)
        box = tuple(slice(start, start + side) for start, side in zip(corner, size, strict=True))
        inputs = search.neighbourhoods(views[None], box)[0].flatten(0, 1)
        crops.append(torch.cat([inputs, truth[int(views[1])][box][None]]))
    return as_numpy(torch.stack(crops))


class ViewRefining:
    def __init__(self, sources: Sources) -> None:
        name = f"views-{stamp('prior', 'metal-shape', 'prior-revision')}"
        self._scans, validation = derived(sources, _crops, name)
        self._held_out = torch.from_numpy(np.concatenate([crops[:24] for crops in validation]))

    def example(self, rng: np.random.Generator) -> Sequence[Tensor]:
        return (torch.tensor(self._scans[rng.integers(len(self._scans))][rng.integers(_CROPS_A_SCAN)]),)

    def varied(self, batch: Sequence[Tensor], rng: np.random.Generator) -> Sequence[Tensor]:
        crops = flipped(shifted(batch[0], _CROP, rng), (2, 3), rng)
        before, view, after, truth = crops.split(_STACKS, dim=1)
        turning = (before, view, after) if rng.random() < 0.5 else (after, view, before)
        return (torch.cat([*turning, truth], dim=1).float(),)

    def loss(self, network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
        """The absolute error in the trace, and its fine part along the rows, which the ramp filter stresses.

        Each crop is weighed so that thin metal counts too.
        """
        (crops,) = batch
        trace = crops[:, _STACKS + _TRACE]
        error = (network(crops[:, :-1].unflatten(1, (3, _STACKS))) - crops[:, -1]) * trace
        sizes = error.abs() + (error - functional.avg_pool1d(error, 9, 1, 4)).abs()
        return (sizes.mean((1, 2)) / trace.mean((1, 2)).clamp(min=0.01).sqrt()).mean()

    def validate(self, network: nn.Module) -> float:
        batches = self._held_out[..., : _CROP[0], : _CROP[1]].to(device_of(network)).split(24)
        return torch.stack([self.loss(network, [batch.float()]) for batch in batches]).mean().item()
