"""Finding metal by its brightness and by the streaks that it casts, inside the volume and just outside."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional

from ..boxes import bounding_box
from ..networks.streaks import MULTIPLE
from ..progress import Progress
from .batches import each_batch
from .reach import slices_in_reach
from .slices import Slices, overlap, window_around

BRIGHT = 3.0
"""Times water: 2000 HU. Metal reaches this somewhere, or else the top of a scale that ends sooner."""
SURE = 4.0
"""The logit that some bright voxel of an object must reach. Its outline is then where the logit is 0."""
SURE_OUTSIDE = 4.0
"""The same for metal that is known by its streaks alone."""
_CONTEXT = 64
"""Pixels round the bright voxels in which their streaks are looked at."""
_OUTSIDE_PIXEL_MM, _OUTSIDE_STEP_MM = 0.9, 3.0
"""Metal outside is sought in slices binned towards this pixel, this far apart, to `MULTIPLE` pixels out."""


@dataclass(frozen=True, eq=False)
class Unseen:
    """Places from which streaks come, though the volume shows no metal there: (z, y, x) indices [n, 3].

    Each stands for a square of `side` pixels from that corner on.
    """

    corners: np.ndarray
    side: int = 1


def bright_level(slices: Slices) -> float:
    """In the volume's own values."""
    return min(float(slices.grey.in_grey(BRIGHT)), slices.ceiling)


def find_metal(slices: Slices, finder: nn.Module, metal: np.ndarray, progress: Progress) -> None:
    """Mark in `metal`, 8-bit zeros, every object that is sure to be metal: whole, and without its halo."""
    level = bright_level(slices)

    def judge(levels: Sequence[int], run: nn.Module) -> None:
        first, stop = max(levels[0] - 1, 0), levels[-1] + 2
        bright = (slices.values[first:stop] >= level).any(axis=0) & slices.field
        window = window_around(bounding_box(bright) or (), _CONTEXT, 2 * MULTIPLE)
        window = window_around(overlap(window, bright.shape)[0])
        inside, place = overlap(window, bright.shape)
        logits = run(slices.planes(levels, window))[:, 0, *place].numpy()
        for z, logit in zip(levels, logits, strict=True):
            marked = (logit > 0) & slices.known(z)[inside]
            metal[z][inside] = marked * np.where((logit > SURE) & (slices.values[z][inside] >= level), 2, 1)

    # An implant's last cross-section may be too thin to be bright.
    levels = np.flatnonzero(ndimage.maximum_filter1d(slices.tops >= level, 3))
    each_batch(judge, finder, levels, slices.field.size, progress)
    if box := bounding_box(metal):
        labels, count = ndimage.label(metal[box], np.ones((3, 3, 3)))
        metal[box] = (np.bincount(labels[metal[box] == 2], minlength=count + 1) > 0)[labels]


def find_unseen(slices: Slices, finder: nn.Module, metal: np.ndarray, progress: Progress) -> Unseen:
    """Where streaks meet in the padding round a slice, or in a slice near the volume's ends."""
    depth, height, width = metal.shape
    factor = max(min(int(_OUTSIDE_PIXEL_MM / max(slices.spacing[1:]) + 0.3), min(height, width) // 96), 1)
    window = window_around((slice(0, height), slice(0, width)), MULTIPLE * factor, MULTIPLE * factor)
    inside, place = overlap(window, (height, width))
    reach, corners = slices_in_reach(slices.spacing[0]), [np.empty((0, 3), int)]

    def judge(levels: Sequence[int], run: nn.Module) -> None:
        planes = _binned(slices.planes(levels, window), factor)
        for z, known, logit in zip(levels, planes[:, 3].numpy(), run(planes)[:, 1].numpy(), strict=True):
            if not (logit > SURE_OUTSIDE).any():
                continue
            labels, _ = ndimage.label(logit > 0)
            seen = np.zeros(tuple(map(len, window)), bool)
            seen[place] = metal[max(z - reach, 0) : z + reach + 1].max(axis=0)[inside]
            explained = np.isin(labels, labels[*(np.argwhere(seen) // factor).T])
            beyond = (known == 0) | (min(z, depth - 1 - z) < reach)
            sure = labels[(logit > SURE_OUTSIDE) & beyond & ~explained]
            points = np.argwhere(np.isin(labels, sure) & beyond) * factor + [side.start for side in window]
            corners.append(np.insert(points, 0, z, axis=1))

    count = min(round(depth * slices.spacing[0] / _OUTSIDE_STEP_MM) + 1, depth)
    levels = np.linspace(0, depth - 1, count).round().astype(int)
    each_batch(judge, finder, levels, len(window[0]) * len(window[1]), progress)
    return Unseen(np.concatenate(corners), factor)


def _binned(planes: Tensor, factor: int) -> Tensor:
    """A binned pixel holds data, or is clipped, only if all its parts are."""
    planes = functional.avg_pool2d(planes, factor)
    planes[:, 3:] = (planes[:, 3:] * 1.001).trunc()
    return planes * planes[:, 3:4]
