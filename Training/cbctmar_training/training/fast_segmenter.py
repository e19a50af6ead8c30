"""The task and the recipe of the shipped segmentation network."""

from collections.abc import Sequence
from dataclasses import replace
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

VALIDATION_CROPS = 320
FEWEST_MISTAKES = 50


def recipe(name: str) -> Recipe:
    settings = Settings(
        steps=12000,
        batch_size=14,
        learning_rate=2e-3,
        schedule="linear",
        warmup_steps=100,
        optimizer="muon",
        weight_decay=0.08,
        clip_norm=1.0,
        epoch_steps=1000,
    )
    blueprint = Blueprint("fast-unet", {"widths": [32, 64, 96, 128], "head": 16})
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
        return _tensors(self.training.crop(rng, 256 if rng.random() < 0.2 else 128))

    def loss(self, network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
        """Cross-entropy, and each crop's soft Dice so that a thin wire counts as much as a prosthesis."""
        views, trace, counts, pixel_mm = batch
        logits = network(views, pixel_mm).float()
        entropy = F.binary_cross_entropy_with_logits(logits, trace, counts)
        found, trace = logits.sigmoid() * counts, trace * counts
        overlap, total = (found * trace).sum((1, 2, 3)), (found + trace).sum((1, 2, 3))
        return 3 * entropy + ((total - 2 * overlap) / (total + 60)).mean()

    def validate(self, network: nn.Module) -> float:
        losses = []
        for first in range(0, VALIDATION_CROPS, 16):
            crops = [self.validation.crop(np.random.default_rng(n), 192) for n in range(first, first + 16)]
            batch = [
                torch.stack(part).to(device_of(network)) for part in zip(*map(_tensors, crops), strict=True)
            ]
            losses.append(self.loss(network, batch).item())
        return float(np.mean(losses))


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

    return [
        SimulatedView(corrupted, Backdrop(path, scan.pixel_at_axis), Backdrop(truth, scan.pixel_at_axis))
        for scan in (read_stacks(entries, stacks) if entries else ())
        for corrupted, path, truth in scan.views
    ]


def _tensors(crop: Crop) -> list[Tensor]:
    images = [torch.from_numpy(np.ascontiguousarray(image[None], np.float32)) for image in crop[:3]]
    return [*images, torch.tensor(float(crop.pixel_mm))]
