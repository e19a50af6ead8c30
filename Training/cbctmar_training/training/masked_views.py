"""Views with a trace to fill: the data of the single-view inpainters and of their first guess."""

import numpy as np
from scipy import ndimage

from cbctmar.inpainting.interpolation import interpolate
from cbctmar.inpainting.view_filler import ViewFiller, binned, binning
from cbctmar.segmentation.margin import with_margin

from ..simulation.sample import Sample
from .task import Sources
from .views import read_stacks, split_entries, spread

CORRUPTED, TWIN, TRUTH, TRACE = range(4)
VALIDATION_VIEWS = 120
VIEWS_A_SCAN = 60
"""As in the paper. More views of one scan differ too little to be worth their room."""


class MaskedViews:
    def __init__(self, sources: Sources) -> None:
        self._scans, held_out = (read_stacks(entries, _with_metal) for entries in split_entries(sources))
        self._held_out = list(spread(held_out, VALIDATION_VIEWS))

    def draw(
        self, rng: np.random.Generator, pixel_mm: float, *, moved: float = 0.0
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """An augmented view with its trace interpolated, its truth, and the trace, at about `pixel_mm`.

        `moved` is the chance that the trace slides over the metal-free twin, to hide something new.
        """
        scan = self._scans[rng.integers(len(self._scans))]
        view, truth, trace = _augmented(scan.views, rng, is_moved=moved > 0 and rng.random() < moved)
        factor = binning(pixel_mm * np.exp(rng.uniform(-0.25, 0.25)), scan.pixel_at_axis)
        (view, truth), (trace,) = binned(
            np.stack([interpolate(view[None], trace[None])[0], truth]), trace[None], factor
        )
        return view, truth, trace

    def error_of(self, filler: ViewFiller) -> float:
        """The mean absolute error in the held-out traces, over that of interpolation."""
        errors = []
        for scan, index in self._held_out:
            stacks = scan.views[index, :, None]
            view, trace = stacks[CORRUPTED], stacks[TRACE] > 0
            hole = with_margin(trace, 1)
            fills = filler.filled(view, hole, scan.pixel_at_axis), interpolate(view, hole)
            errors.append([np.abs(filled - stacks[TRUTH])[trace].mean() for filled in fills])
        return float(np.divide(*np.sum(errors, axis=0)))


def _with_metal(sample: Sample) -> np.ndarray:
    views = np.flatnonzero(sample.trace.any(axis=(1, 2)))
    views = views[:: 1 + max(len(views) - 1, 0) // VIEWS_A_SCAN]
    return np.stack([x[views] for x in (sample.corrupted, sample.twin, sample.truth, sample.trace)], axis=1)


def _augmented(scan: np.ndarray, rng: np.random.Generator, *, is_moved: bool) -> tuple[np.ndarray, ...]:
    """A random view, its truth and its trace, after the paper's dilation or erosion, noise and flips.

    The values are also scaled, and one view in three gains the trace of another.
    """
    stacks = scan[rng.integers(len(scan))]
    view, truth, trace = stacks[CORRUPTED], stacks[TRUTH], stacks[TRACE] > 0
    if is_moved:  # Mostly along the limb, so that it stays on the bone.
        view, trace = stacks[TWIN], _slid(trace, (0.25, 0.05), rng)
    chance = rng.random()
    if chance < 0.6:
        trace = with_margin(trace[None], int(rng.choice([1, 1, 1, 2, 3])))[0]
    elif chance < 0.7 and (eroded := ndimage.binary_erosion(trace)).any():
        view, trace = stacks[TWIN], eroded  # The metal would show round the smaller trace.
    if rng.random() < 1 / 3:
        crowded = trace | _slid(scan[rng.integers(len(scan)), TRACE] > 0, (0.3, 0.12), rng)
        trace = crowded if crowded.mean() < 0.3 else trace
    if rng.random() < 0.2:
        view = view + rng.uniform(0, 0.03) * rng.standard_normal(view.shape, np.float32)
    gain = float(np.exp(rng.uniform(-0.2, 0.2)))
    flips = tuple(np.flatnonzero(rng.random(2) < 0.5).tolist())
    return tuple(np.flip(image, flips).copy() for image in (gain * view, gain * truth, trace))


def _slid(trace: np.ndarray, spreads: tuple[float, float], rng: np.random.Generator) -> np.ndarray:
    return np.roll(trace, (rng.normal(0, spreads) * trace.shape).astype(int), (0, 1))
