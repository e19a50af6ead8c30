"""Training `MetalShape`. Its label is the reconstruction of the metal's path lengths."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cbctmar.boxes import bounding_box
from cbctmar.inpainting.interpolation import interpolate
from cbctmar.metal.tuning import HULL
from cbctmar.methods import make_projector
from cbctmar.networks.runtime import device_of
from cbctmar.networks.weights import Blueprint
from cbctmar.segmentation.margin import with_margin
from cbctmar.tomography.field_of_view import default_grid
from cbctmar.tomography.operator import Operator

from ..simulation.sample import Sample
from .derived import derived
from .patches import STRIDE, Patches
from .task import Recipe, Sources
from .volume_cleaning import SETTINGS

_PATCH = (40, 56, 56)
"""Large enough for a hip's head, whose inside looks like a crown's."""


def recipe(name: str) -> Recipe:
    settings = replace(SETTINGS, steps=4000, batch_size=2, learning_rate=2e-3)
    return Recipe(blueprint=Blueprint("metal-shape"), settings=settings, task=MetalShaping)


def _volumes(sample: Sample, rng: np.random.Generator) -> np.ndarray | None:
    """[uncorrected, corrected, hidden share, metal share, metal-free twin] around the metal."""
    geometry, projector = sample.geometry, make_projector()
    # A found trace is a little wider or thinner than the true one.
    trace = sample.path_mm > rng.choice([0.02, 0.1, 0.1, 0.5])
    trace = with_margin(trace, int(rng.random() < 0.25))
    grid = default_grid(geometry, geometry.pixel_at_axis * rng.uniform(0.9, 1.6))
    hidden = Operator(geometry, grid, projector).hidden(trace)
    if not (box := bounding_box(hidden > HULL, 12)):
        return None
    operator, filled = (
        Operator(geometry, grid.cropped(box), projector),
        interpolate(sample.corrupted, with_margin(trace, 1)),
    )
    before, after, metal, twin = (
        operator.fdk(views) for views in (sample.corrupted, filled, sample.path_mm, sample.twin)
    )
    hidden, water = hidden[box], sample.mu_water
    return np.stack(
        [before / water, after / water, hidden, np.clip(1.25 * metal - 0.125, 0, 1), twin / water]
    )


class MetalShaping:
    def __init__(self, sources: Sources) -> None:
        self._scans, validation = (
            [Patches(stack, _chances(stack), _PATCH) for stack in part]
            for part in derived(sources, _volumes, "metal-volumes")
        )
        rng = np.random.default_rng(0)
        self._held_out = torch.stack([_varied(scan, rng) for scan in validation * 8])

    def example(self, rng: np.random.Generator) -> Sequence[Tensor]:
        return (_varied(self._scans[rng.integers(len(self._scans))], rng),)

    def loss(self, network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
        """Cross-entropy, with each block weighed so that a thin wire counts beside a prosthesis."""
        (blocks,) = batch
        errors = functional.binary_cross_entropy_with_logits(
            network(blocks[:, :3]), blocks[:, 3], reduction="none"
        )
        return (errors.mean((1, 2, 3)) / (blocks[:, 3].mean((1, 2, 3)) + 0.01).sqrt()).mean()

    def validate(self, network: nn.Module) -> float:
        batches = self._held_out.to(device_of(network)).split(8)
        return float(np.mean([self.loss(network, [batch]).item() for batch in batches]))


def _chances(stack: np.ndarray) -> np.ndarray:
    _, _, hidden, metal, twin = stack[:, ::STRIDE, ::STRIDE, ::STRIDE].astype(np.float64)
    return metal + 0.1 * (hidden > 0.5) + 0.03 * (twin > 2.2) + 1e-4


def _varied(scan: Patches, rng: np.random.Generator) -> Tensor:
    """[the network's three inputs, the label], as one of the kinds of input that it meets."""
    block = scan.draw([0, 1, 2, 3, 4], rng, thickness=int(rng.choice([1] * 9 + [2])))
    block[[0, 1, 4]] *= rng.uniform(0.85, 1.2)
    before, after, hidden, metal, twin = block
    after = torch.lerp(after, twin, rng.uniform(0, 0.3))  # a kinder fill
    if rng.random() < 0.06:  # a trace with no metal behind it
        return torch.stack([twin, after, hidden, 0 * metal])
    ideal = twin + metal * np.exp(rng.uniform(np.log(3), np.log(60)))  # no hardening, no scatter
    before = torch.lerp(before, ideal, float(rng.choice([0, 0, 0, rng.random(), rng.random(), 1])))
    return torch.stack([before, after, hidden, metal])
