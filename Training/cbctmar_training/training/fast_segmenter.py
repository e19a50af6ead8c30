"""The task and the recipe of the shipped segmentation network."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cbctmar.errors import InputError
from cbctmar.networks.fast_unet import GREY_PEAK
from cbctmar.networks.runtime import device_of, inference
from cbctmar.networks.weights import Blueprint, load_network

from ..simulation.backdrop import Backdrop
from ..simulation.dataset import Entry
from ..simulation.radiographs import is_held_out, radiograph_files, read_radiograph
from ..simulation.sample import Sample
from .composites import Composer, Crop, SimulatedView
from .settings import Settings
from .task import Recipe, Sources
from .views import read_stacks, split_entries

CROP = 320
"""Pixels a side: enough for a stretch of nail and the bone round it."""
METAL, UNKNOWN = 1, 2
"""The labels other than 0. What is unknown does not count in the loss."""
VALIDATION_CROPS = 192
FEWEST_MISTAKES = 50


def recipe(name: str) -> Recipe:
    settings = Settings(
        steps=20000,
        batch_size=6,
        learning_rate=2e-3,
        schedule="linear",
        warmup_steps=100,
        optimizer="muon",
        weight_decay=0.08,
        clip_norm=1.0,
        epoch_steps=1000,
    )
    blueprint = Blueprint(
        "fast-unet",
        {
            "widths": [32, 48, 96, 128, 128],
            "head": 48,
            "head_block": 4,
            "replicate_from": 3,
            "averaged": True,
            "leaning": 0.7,
        },
    )
    return Recipe(blueprint=blueprint, settings=settings, task=FastSegmenterTask)


class FastSegmenterTask:
    def __init__(self, sources: Sources) -> None:
        files = [file for folder in sources.radiographs for file in radiograph_files(folder)]
        files = [file for file in files if not is_held_out(file)]
        if not files and not sources.training:
            raise InputError("This preset needs a data set from `cbctmar simulate`, radiographs, or both.")
        training, validation = split_entries(sources) if sources.training else ([], [])
        radiographs = [_backdrop(file) for number, file in enumerate(files) if number % 16 != 15]
        if sources.start_from:
            network = load_network(sources.start_from, role="segmenter")
            radiographs = [_with_mistakes(radiograph, network) for radiograph in radiographs]
        self.training = Composer(radiographs, _views(training))
        self.validation = Composer([_backdrop(file) for file in files[15::16]], _views(validation))

    def example(self, rng: np.random.Generator) -> Sequence[Tensor]:
        return _tensors(self.training.crop(rng, CROP))

    def varied(self, batch: Sequence[Tensor], rng: np.random.Generator) -> Sequence[Tensor]:
        """Flips, and for each crop another gain and curve and a little more noise."""
        views, labels, pixel_mm = batch
        if axes := [axis for axis in (2, 3) if rng.random() < 0.5]:
            views, labels = views.flip(axes), labels.flip(axes)
        if rng.random() < 0.5:
            views, labels = views.mT.contiguous(), labels.mT.contiguous()
        gain, bend, grain, noisy = torch.rand((4, len(views), 1, 1, 1), device=views.device)
        views = views.float() * (0.3 * gain - 0.15).exp()
        views *= views.clamp(0, 6).mul_(0.05 * bend - 0.025).add_(1)
        noise = torch.randn_like(views)
        return [views.addcmul_(noise, 0.025 * grain**2 * (noisy < 0.3)), labels, pixel_mm]

    def loss(self, network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
        """Cross-entropy, and each crop's soft Dice so that a thin wire counts as much as a prosthesis."""
        views, labels, pixel_mm = batch
        logits = network(views.float(), pixel_mm).float()
        trace, counts = (labels == METAL).float(), (labels != UNKNOWN).float()
        entropy = F.binary_cross_entropy_with_logits(logits, trace, counts)
        found = logits.sigmoid() * counts
        overlap, total = (found * trace).sum((1, 2, 3)), found.sum((1, 2, 3)) + trace.sum((1, 2, 3))
        return 4 * entropy + ((total - 2 * overlap) / (total + 150)).mean()

    def validate(self, network: nn.Module) -> float:
        device = device_of(network)
        losses = [
            self.loss(network, [part.to(device) for part in batch]) for batch in self._validation_batches
        ]
        return torch.stack(losses).mean().item()

    @cached_property
    def _validation_batches(self) -> list[list[Tensor]]:
        crops = [
            _tensors(self.validation.crop(np.random.default_rng(n), CROP)) for n in range(VALIDATION_CROPS)
        ]
        # Under autocast, torch.stack refuses float16.
        parts = (torch.from_numpy(np.stack(part)).split(16) for part in zip(*crops, strict=True))
        return [list(batch) for batch in zip(*parts, strict=True)]


def _backdrop(file: Path) -> Backdrop:
    radiograph = read_radiograph(file)
    return Backdrop(
        radiograph.image, radiograph.pixel_mm, radiograph.foreign if radiograph.foreign.any() else None
    )


def _with_mistakes(radiograph: Backdrop, network: nn.Module) -> Backdrop:
    """The radiograph with the hard negatives that `network` finds in it."""
    with inference(network) as device:
        view = torch.tensor(GREY_PEAK * radiograph.image[None, None], device=device)
        mistakes = (network.metal_logits(view)[0, 0] > 0).cpu().numpy()  # type: ignore[operator]
    if radiograph.foreign is not None:
        mistakes &= ~radiograph.foreign
    return replace(radiograph, mistakes=mistakes) if mistakes.sum() >= FEWEST_MISTAKES else radiograph


def _views(entries: Sequence[Entry]) -> list[SimulatedView]:
    def stacks(sample: Sample) -> np.ndarray:
        return np.stack([sample.corrupted, sample.path_mm, sample.truth], axis=1)

    views = []
    for scan in read_stacks(entries, stacks) if entries else []:
        pixel, blades = scan.pixel_at_axis, any(scan.notes.get("scanner", {}).get("collimator", ()))
        views += [
            SimulatedView(view, Backdrop(path, pixel), Backdrop(truth, pixel), blades)
            for view, path, truth in scan.views
        ]
    return views


def _tensors(crop: Crop) -> list[Tensor]:
    """Three bytes a pixel, so that a large pool fits."""
    labels = np.where(crop.counts, crop.trace.view(np.uint8), np.uint8(UNKNOWN))
    view = torch.from_numpy(np.ascontiguousarray(crop.view[None])).half()
    return [view, torch.from_numpy(np.ascontiguousarray(labels[None])), torch.tensor(float(crop.pixel_mm))]
