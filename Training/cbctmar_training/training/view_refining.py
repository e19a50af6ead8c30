"""Training `ViewRefiner` on what the installed prior leaves undone."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from cbctmar.inpainting.prior_search import PriorSearch
from cbctmar.inpainting.view_filler import ViewFiller, shipped_first_guess
from cbctmar.methods import Inpainter, make_projector
from cbctmar.networks.runtime import device_of
from cbctmar.networks.weights import Blueprint, load_network

from ..simulation.sample import Sample
from .derived import derived, fingerprint, varied_trace
from .task import Recipe, Sources
from .volume_cleaning import SETTINGS

_SIDE = 56
_CROPS_A_SCAN = 250


def recipe(name: str) -> Recipe:
    settings = replace(SETTINGS, steps=8000, batch_size=12, learning_rate=3e-3)
    return Recipe(blueprint=Blueprint("view-refiner"), settings=settings, task=ViewRefining)


def _crops(
    guesser: Inpainter, cleaner: nn.Module, sample: Sample, rng: np.random.Generator
) -> np.ndarray | None:
    """[crop, the network's 15 inputs and the truth, row, column]."""
    search = PriorSearch(sample.scan(), varied_trace(sample, rng), make_projector(), guesser)
    if min(search.geometry.shape) < _SIDE:
        return None
    search.improve(cleaner)
    crops, neighbourhoods = [], search.neighbourhoods()
    for choice in rng.integers(len(neighbourhoods), size=_CROPS_A_SCAN):
        views = neighbourhoods[choice][1]
        corner = rng.choice(np.argwhere(search.trace[views[1]])) - rng.integers(12, _SIDE - 12, 2)
        corner = np.clip(corner, 0, np.subtract(search.geometry.shape, _SIDE))
        box = tuple(slice(start, start + _SIDE) for start in corner)
        inputs = search.neighbourhood(box, views).reshape(15, _SIDE, _SIDE)
        crops.append(np.concatenate([inputs, sample.truth[views[1], *box][None]]))
    return np.stack(crops)


class ViewRefining:
    def __init__(self, sources: Sources) -> None:
        cleaner = load_network("prior", role="volume cleaner")
        self._scans, validation = derived(
            sources,
            partial(_crops, ViewFiller(shipped_first_guess(), None), cleaner),
            f"views-{fingerprint(cleaner)}",
        )
        self._held_out = torch.from_numpy(np.concatenate([crops[:24] for crops in validation])).float()

    def example(self, rng: np.random.Generator) -> Sequence[Tensor]:
        crop = torch.tensor(self._scans[rng.integers(len(self._scans))][rng.integers(_CROPS_A_SCAN)]).float()
        crop = crop.flip([axis for axis in (1, 2) if rng.random() < 0.5])
        if rng.random() < 0.5:  # the other direction of rotation
            crop = torch.cat([crop[10:15], crop[5:10], crop[:5], crop[15:]])
        return (crop.transpose(1, 2) if rng.random() < 0.3 else crop,)

    def loss(self, network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
        """The absolute error in the trace, with each crop weighed so that thin metal counts too."""
        (crops,) = batch
        trace = crops[:, 8]
        error = (network(crops[:, :15].unflatten(1, (3, 5))) - crops[:, 15]).abs() * trace
        return (error.mean((1, 2)) / trace.mean((1, 2)).sqrt()).mean()

    def validate(self, network: nn.Module) -> float:
        batches = self._held_out.to(device_of(network)).split(24)
        return float(np.mean([self.loss(network, [batch]).item() for batch in batches]))
