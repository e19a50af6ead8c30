"""Subtracting the streaks from the slices within reach of their sources."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from ..boxes import bounding_box
from ..resampling import coarser
from ..runtime.limits import check_memory
from ..runtime.progress import Progress, thread_count
from .batches import each_batch
from .reach import spread
from .search import Unseen
from .slices import Slices, Window, overlap, window_around

_NOT_AIR, _BLOCK = 0.5, 6
"""The patient is where most of a block of pixels is above half of water. Streaks in the air are thinner."""
_FADE_PIXELS = 8
_BYTES_A_PIXEL = 900
"""Of one slice, for each thread."""


def remove_streaks(
    slices: Slices,
    estimator: nn.Module,
    metal: np.ndarray,
    grades: np.ndarray,
    unseen: Unseen,
    out: np.ndarray,
    progress: Progress,
) -> None:
    """Write the corrected slices into `out`, a copy of the volume.

    Metal and padding keep their values. A voxel that has a grade might be metal, and is never darkened.
    """
    window = _window_for(slices, metal, unseen)
    shape = len(window[0]), len(window[1])
    check_memory(
        shape[0] * shape[1] * (len(metal) + _BYTES_A_PIXEL * thread_count()),
        "crop the volume to the region of interest",
    )
    inside, place = overlap(window, slices.field.shape)
    sources = spread(_sources(metal, unseen, window), slices.spacing[0])
    scale = _fade(inside, slices.field.shape) * np.float32(slices.grey.water - slices.grey.air)

    def correct(levels: Sequence[int], run: nn.Module) -> None:
        own = np.zeros((len(levels), *shape), np.float32)
        own[:, *place] = metal[levels][:, *inside]
        near = sources[levels] / np.float32(255)
        artifacts = run(slices.planes(levels, window), torch.from_numpy(own), torch.from_numpy(near))
        for z, artifact in zip(levels, artifacts[:, *place].numpy(), strict=True):
            np.minimum(artifact, 0, out=artifact, where=grades[z][inside] > 0)
            new = np.clip(slices.values[z][inside] - scale * artifact, slices.floor, slices.ceiling)
            new = np.rint(new) if out.dtype.kind in "iu" else new
            np.copyto(out[z][inside], new, where=artifact != 0, casting="unsafe")

    each_batch(correct, estimator, np.flatnonzero(sources.any(axis=(1, 2))), shape[0] * shape[1], progress)


def _window_for(slices: Slices, metal: np.ndarray, unseen: Unseen) -> Window:
    """The patient, the metal and the unseen sources, with a little air. The air beyond is left as it is."""
    wanted = metal.max(axis=0) > 0
    reached = spread(metal.max(axis=(1, 2))[:, None] > 0, slices.spacing[0])[:, 0]
    for z in np.union1d(np.flatnonzero(reached), unseen.corners[:, 0]).tolist():
        solid = (slices.values[z] > slices.grey.in_grey(_NOT_AIR)) & slices.known(z)
        blocks = coarser(solid, (_BLOCK, _BLOCK)) > 0.5
        wanted[::_BLOCK, ::_BLOCK][: len(blocks), : blocks.shape[1]] |= blocks
    box = bounding_box(wanted, 2 * _FADE_PIXELS + _BLOCK) or (slice(0, 1),) * 2
    spans = zip(box, unseen.corners.T[1:], strict=True)
    return window_around(
        [slice(at.min(initial=span.start), (at + unseen.side).max(initial=span.stop)) for span, at in spans]
    )


def _fade(inside: Sequence[slice], shape: Sequence[int]) -> np.ndarray:
    """The share of the change to make: it dies away where the window ends in the slice, to leave no edge."""
    shares = []
    for span, side in zip(inside, shape, strict=True):
        steps = np.arange(1, span.stop - span.start + 1, dtype=np.float32) / _FADE_PIXELS
        shares.append(np.minimum(steps + (span.start == 0), steps[::-1] + (span.stop == side)).clip(max=1))
    return np.outer(*shares)


def _sources(metal: np.ndarray, unseen: Unseen, window: Window) -> np.ndarray:
    """The metal and the unseen sources in the window, at half its size."""
    sources = np.zeros((len(metal), len(window[0]) // 2, len(window[1]) // 2), bool)
    corner = np.array([side.start for side in window])
    inside, place = overlap(window, metal.shape[1:])
    for z in np.flatnonzero(metal.any(axis=(1, 2))):
        sources[z][*(np.argwhere(metal[z][inside]) + [span.start for span in place]).T // 2] = True
    for offset in np.ndindex(unseen.side, unseen.side):
        sources[unseen.corners[:, 0], *(unseen.corners[:, 1:] + offset - corner).T // 2] = True
    return sources
