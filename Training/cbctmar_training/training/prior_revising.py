"""Training `PriorReviser` on what the installed first prior leaves undone."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from cbctmar.networks.runtime import device_of
from cbctmar.networks.weights import Blueprint

from ..simulation.sample import Sample
from .derived import derived
from .patches import Patches, flipped, shifted
from .searches import Searched, installed, stamp
from .task import Recipe, Sources
from .volume_cleaning import SETTINGS, error_along_rays, patch_chances

_PATCH, _SPARE = (32, 96, 96), 2
_PATCHES_A_SCAN = 6
_HIDDEN, _TARGET = 5, 8


def recipe(name: str) -> Recipe:
    settings = replace(SETTINGS, steps=20_000, batch_size=2)
    return Recipe(blueprint=Blueprint("prior-reviser"), settings=settings, task=PriorRevising)


def _patches(sample: Sample, rng: np.random.Generator) -> np.ndarray:
    """[patch, the network's 8 inputs and the target, z, y, x]."""
    scan = Searched(sample, rng)
    scan.search.begin(installed().cleaner)
    inputs = scan.search.second_volumes(scan.metal())
    stack = torch.stack([*inputs, scan.search.reconstructed(scan.truth)]).clamp_(-1e4, 1e4)
    volumes = stack.half().cpu().numpy()
    depth, rows, columns = (side + _SPARE for side in _PATCH)
    patches = Patches(volumes, patch_chances(volumes[_TARGET], volumes[_HIDDEN]), (depth, rows, columns))
    return np.stack([patches.draw(list(range(len(volumes))), rng) for _ in range(_PATCHES_A_SCAN)])


class PriorRevising:
    def __init__(self, sources: Sources) -> None:
        name = f"revision-{stamp('volume cleaner', 'metal shaper')}"
        self._scans, validation = derived(sources, _patches, name)
        self._held_out = torch.from_numpy(np.concatenate([patches[:3] for patches in validation]))

    def example(self, rng: np.random.Generator) -> Sequence[Tensor]:
        return (torch.tensor(self._scans[rng.integers(len(self._scans))][rng.integers(_PATCHES_A_SCAN)]),)

    def varied(self, batch: Sequence[Tensor], rng: np.random.Generator) -> Sequence[Tensor]:
        patches = flipped(shifted(batch[0], _PATCH, rng), (2, 3, 4), rng)
        patches = (patches.transpose(3, 4) if rng.random() < 0.5 else patches).float().contiguous()
        gain = 0.88 + 0.24 * torch.rand(len(patches), 1, 1, 1, 1, device=patches.device)
        patches[:, :_HIDDEN] *= gain  # water's attenuation is only an estimate
        patches[:, _TARGET:] *= gain
        return (patches,)

    def loss(self, network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
        """Easy patches weigh more, or the few beside a prosthesis would drown those beside a screw."""
        (patches,) = batch
        before, after = (
            error_along_rays(prior - patches[:, _TARGET], patches[:, _HIDDEN].clamp(0, 1))
            for prior in (patches[:, 0], network(patches[:, :_TARGET]))
        )
        return (after / (before + 0.005) ** 0.6).mean()

    def validate(self, network: nn.Module) -> float:
        patches = self._held_out[..., : _PATCH[0], : _PATCH[1], : _PATCH[2]]
        losses = [self.loss(network, [part.to(device_of(network)).float()]) for part in patches.split(3)]
        return torch.stack(losses).mean().item()
