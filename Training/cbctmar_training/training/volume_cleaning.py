"""Training a `VolumeCleaner` on patches of reconstructed scans."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cbctmar.arrays import as_numpy
from cbctmar.networks.runtime import device_of
from cbctmar.networks.weights import Blueprint

from ..simulation.sample import Sample
from .derived import derived
from .patches import STRIDE, Patches
from .searches import Searched
from .settings import Settings
from .task import Recipe, Sources

_PATCH = (32, 64, 64)
_OPAQUE = 3.4
"""Times water. An uncorrected voxel above this is metal or its halo, and shows no lesion."""
SETTINGS = Settings(
    steps=9000, batch_size=2, learning_rate=1.5e-3, optimizer="muon", schedule="linear", warmup_steps=100,
    weight_decay=0.02, clip_norm=1.0, epoch_steps=1000,
)  # fmt: skip


def prior(name: str) -> Recipe:
    return Recipe(blueprint=Blueprint("volume-cleaner"), settings=SETTINGS, task=VolumeCleaning)


def _prior_volumes(sample: Sample, rng: np.random.Generator) -> np.ndarray:
    """[the target, the hidden share, the uncorrected volume, two corrections]."""
    scan = Searched(sample, rng)
    return as_numpy(torch.stack([scan.search.reconstructed(scan.truth), *scan.search.first_volumes()[::-1]]))


def error_along_rays(error: Tensor, hidden: Tensor) -> Tensor:
    """For each patch. Errors count where rays through metal pass, and as far as they add up along them."""

    def size(values: Tensor, noise: float) -> Tensor:
        return (values.square() + noise**2).sqrt().flatten(1).mean(1) - noise

    error = error * (0.12 + hidden) * 2
    lines = [error.unflatten(axis, (-1, 32)).mean(axis + 1) for axis in (2, 3)]
    blocks = functional.avg_pool2d(error, 4)
    return size(error, 0.2) + size(blocks, 0.05) + size(lines[0], 0.01) + size(lines[1], 0.01)


class VolumeCleaning:
    def __init__(self, sources: Sources) -> None:
        training, validation = derived(sources, _prior_volumes, "first-volumes")
        self._scans = [Patches(stack, patch_chances(*stack[:2]), _PATCH) for stack in training]
        rng = np.random.default_rng(0)
        self._held_out = [
            _inputs_and_target(Patches(stack, patch_chances(*stack[:2]), _PATCH), rng)
            for stack in validation * 4
        ]

    def example(self, rng: np.random.Generator) -> Sequence[Tensor]:
        patch = _inputs_and_target(self._scans[rng.integers(len(self._scans))], rng)
        if rng.random() < 0.4:
            _add_lesions(patch, rng)
        patch[[0, 1, 2, 4]] *= rng.uniform(0.88, 1.12)  # water's attenuation is only an estimate
        return (patch,)

    def loss(self, network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
        (patches,) = batch
        return error_along_rays(network(patches[:, :4]) - patches[:, 4], patches[:, 3].clamp(0, 1)).mean()

    def validate(self, network: nn.Module) -> float:
        device = device_of(network)
        return float(
            np.mean([self.loss(network, [patch[None].to(device)]).item() for patch in self._held_out])
        )


def patch_chances(target: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    """Patches lie in the body, and most often near the metal."""
    target, hidden = (volume[::STRIDE, ::STRIDE, ::STRIDE].astype(np.float64) for volume in (target, hidden))
    return (np.clip(hidden, 0, 1) ** 1.5 + 0.003) * np.where(target > 0.4, 1, 0.1)


def _inputs_and_target(scan: Patches, rng: np.random.Generator) -> Tensor:
    return scan.draw([-1, 3, 2, 1, 0], rng)


def _add_lesions(patch: Tensor, rng: np.random.Generator) -> None:
    """Cut a thin gap and a few hollows into the bone, so that the network learns not to heal them.

    The corrections show a lesion only as far as some views saw it; the uncorrected volume shows it
    wherever the beam got through.
    """
    _, _, uncorrected, hidden, target = patch
    places = (hidden[::2, ::2, ::2] * (target[::2, ::2, ::2] > 1.15)).flatten() ** 2
    if not places.any():
        return
    axes = [torch.arange(side).reshape(-1, *[1] * (2 - axis)) for axis, side in enumerate(target.shape)]
    centres = 2 * np.transpose(
        np.unravel_index(torch.multinomial(places, 4, True), np.array(target.shape) // 2)
    )
    outside = torch.tensor(np.inf)
    for centre in centres[1:] + rng.normal(0, 3, (3, 3)):
        squared = sum((x - at) ** 2 for x, at in zip(axes, centre, strict=True))
        outside = outside.minimum(torch.as_tensor(squared).sqrt() - rng.uniform(2, 6))
    normal = rng.normal(size=3)
    across = sum(
        (x - at) * n for x, at, n in zip(axes, centres[0], normal / np.linalg.norm(normal), strict=True)
    )
    outside = torch.minimum(outside, torch.as_tensor(across).abs() - rng.uniform(0.5, 1.6))
    change = (1.03 - target).clamp(max=0) * (0.5 - outside / 1.5).clamp(0, 1)
    seen = 1 - hidden.clamp(0, 1)
    patch[:2] += change * seen
    uncorrected += change * (1 - rng.uniform(0, 0.6) * (1 - seen)) * (uncorrected < _OPAQUE)
    target += change
