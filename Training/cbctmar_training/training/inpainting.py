"""The task of Fan et al. 2023: fill the trace of one view."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn

from cbctmar.inpainting.interpolation import interpolate
from cbctmar.inpainting.tiles import binning, prepared, refine
from cbctmar.networks.view_inpainter import ViewInpainter

from ..simulation.sample import Sample
from .critic import PatchCritic, least_squares
from .task import Sources
from .views import read_stacks, split_entries, spread

CORRUPTED, TWIN, TRUTH, TRACE = range(4)
VALIDATION_VIEWS = 120


class InpaintingTask:
    """The loss is the mean absolute error in the trace against the noise-free truth.

    The validation error is the same, over interpolation's. `crowding` is how many more traces, from other
    views of the scan, may join a view's own, so that a step teaches more pixels.
    """

    def __init__(
        self, sources: Sources, *, tile: int, pixel_mm: float, crowding: int, critic_channels: int
    ) -> None:
        self.tile, self.pixel_mm, self.crowding, self.critic_channels = (
            tile,
            pixel_mm,
            crowding,
            critic_channels,
        )
        self.scans, held_out = (read_stacks(entries, _with_metal) for entries in split_entries(sources))
        self.held_out = list(spread(held_out, VALIDATION_VIEWS))

    def example(self, rng: np.random.Generator) -> Sequence[Tensor]:
        """One tile: the interpolated view, the truth and the trace."""
        scan = self.scans[rng.integers(len(self.scans))]
        view, truth, trace = _augmented(scan.views, rng, self.crowding)
        filled = interpolate(view[None], trace[None])[0]
        views, mask = prepared(
            torch.from_numpy(np.stack([filled, truth]))[None],
            torch.from_numpy(trace)[None, None],
            factor=binning(self.pixel_mm, scan.pixel_at_axis, view.shape),
            tile=self.tile,
        )
        pixels = mask[0, 0].nonzero().numpy()
        corner = pixels[rng.integers(len(pixels))] - rng.integers(self.tile // 4, 3 * self.tile // 4, 2)
        top, left = np.clip(corner, 0, np.subtract(mask.shape[2:], self.tile))
        place = (..., slice(top, top + self.tile), slice(left, left + self.tile))
        return views[0, :1][place], views[0, 1:][place], mask[0][place]

    def loss(self, network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
        views, truth, mask = batch
        return _mean_absolute_error(network(views, mask), truth, mask)

    def make_critic(self) -> nn.Module:
        return PatchCritic(self.critic_channels)

    def adversarial_losses(
        self, network: nn.Module, critic: nn.Module, batch: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        views, truth, mask = batch
        filled = network(views, mask)
        # Real and fake share their noisy surroundings, so only the fill can tell them apart.
        fake, real = critic(filled), critic(torch.where(mask, truth, views))
        judging = (least_squares(fake, 0, mask) + least_squares(real, 1, mask)) / 2
        return _mean_absolute_error(filled, truth, mask), least_squares(fake, 1, mask), judging

    def validate(self, network: nn.Module) -> float:
        inpainter = cast(ViewInpainter, network)
        before = after = 0.0
        for scan, index in self.held_out:
            stacks = scan.views[index, :, None]
            trace = stacks[TRACE] > 0
            filled = interpolate(stacks[CORRUPTED].copy(), trace)
            before += np.abs(filled - stacks[TRUTH])[trace].mean()
            refine(inpainter, filled, trace, factor=binning(self.pixel_mm, scan.pixel_at_axis, trace.shape))
            after += np.abs(filled - stacks[TRUTH])[trace].mean()
        return float(after / before)


def _with_metal(sample: Sample) -> np.ndarray:
    views = sample.trace.any(axis=(1, 2))
    return np.stack([x[views] for x in (sample.corrupted, sample.twin, sample.truth, sample.trace)], axis=1)


def _augmented(scan: np.ndarray, rng: np.random.Generator, crowding: int) -> tuple[np.ndarray, ...]:
    """A random view, its truth and its trace, after the paper's dilation or erosion, noise and flips."""
    stacks = scan[rng.integers(len(scan))]
    view, truth, trace = stacks[CORRUPTED], stacks[TRUTH], stacks[TRACE] > 0
    chance = rng.random()
    if chance < 0.3:
        trace = ndimage.binary_dilation(trace, iterations=int(rng.integers(1, 4)))
    elif chance < 0.4 and (eroded := ndimage.binary_erosion(trace)).any():
        view, trace = stacks[TWIN], eroded  # The metal would show round the smaller trace.
    for _ in range(rng.integers(crowding + 1)):
        other = scan[rng.integers(len(scan)), TRACE] > 0
        shift = rng.normal(0, (0.3, 0.12)) * other.shape
        crowded = trace | np.roll(other, shift.astype(int), (0, 1))
        trace = crowded if crowded.mean() < 0.3 else trace
    if rng.random() < 0.2:
        view = view + rng.uniform(0, 0.03) * rng.standard_normal(view.shape, np.float32)
    gain = float(np.exp(rng.uniform(-0.2, 0.2)))
    flips = tuple(np.flatnonzero(rng.random(2) < 0.5))
    return tuple(np.flip(image, flips).copy() for image in (gain * view, gain * truth, trace))


def _mean_absolute_error(filled: Tensor, truth: Tensor, mask: Tensor) -> Tensor:
    return (((filled - truth).abs() * mask).sum((1, 2, 3)) / mask.sum((1, 2, 3))).mean()
