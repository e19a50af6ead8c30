"""Finding metal by its brightness and by the streaks that it casts, inside the volume and just outside."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional

from ..boxes import bounding_box
from ..networks.streaks import MULTIPLE
from ..runtime.progress import Progress
from .batches import each_batch
from .evidence import is_proven
from .reach import slices_in_reach
from .slices import Slices, overlap, window_around

BRIGHT = 3.0
"""Times water: 2000 HU. Metal reaches this somewhere, or else the top of a scale that ends sooner."""
SURE = 1.0
"""The logit that some bright voxel of an object must reach."""
SURE_OUTSIDE = 2.5
"""The same for metal that is known by its streaks alone."""
_BRIGHT_OUTLINE = -1.5
"""The logit down to which bright voxels join an object. A little halo costs less than a hole in metal."""
_DENSE, _DOUBT = 1.8, -3.5
"""A voxel above 800 HU might be metal down to this logit, a chance of 3 %, and so is never darkened."""
_BRIGHTEST = 4.0
"""Nor is any voxel from 3000 HU up, or at the top of the scale: a halo cannot safely be cut away there."""
DOUBTFUL, LIKELY, CERTAIN = 1, 2, 3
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


def grade_voxels(slices: Slices, finder: nn.Module, progress: Progress) -> np.ndarray:
    """For each voxel, 0 or one of `DOUBTFUL`, `LIKELY` and `CERTAIN`: how much it looks like metal.

    Nothing is certain unless some slice proves that the volume holds metal.
    """
    level, grades = bright_level(slices), np.zeros(slices.values.shape, np.uint8)
    proven = threading.Event()
    brightest = min(float(slices.grey.in_grey(_BRIGHTEST)), slices.ceiling)
    dense = min(float(slices.grey.in_grey(_DENSE)), level)

    def judge(levels: Sequence[int], run: nn.Module) -> None:
        first, stop = max(levels[0] - 1, 0), levels[-1] + 2
        box = bounding_box((slices.values[first:stop] >= level).any(axis=0) & slices.field) or ()
        window = window_around(overlap(window_around(box, _CONTEXT, 2 * MULTIPLE), slices.field.shape)[0])
        inside, place = overlap(window, slices.field.shape)
        planes = slices.planes(levels, window)
        for z, logit, own in zip(levels, run(planes)[:, 0].numpy(), planes.numpy(), strict=True):
            values = np.zeros(logit.shape)
            values[place], logit = slices.values[z][inside], np.where(own[3] > 0, logit, -np.inf)
            bright = values >= level
            grade = np.select(
                [
                    bright & (logit > SURE),
                    logit > np.where(bright, _BRIGHT_OUTLINE, 0),
                    (values >= np.where(logit > _DOUBT, dense, brightest)),
                ],
                [CERTAIN, LIKELY, DOUBTFUL],
            )
            grades[z][inside] = grade[place]
            if not proven.is_set() and (certain := grade == CERTAIN).any():
                objects = ndimage.binary_propagation(certain, mask=grade >= LIKELY)
                if is_proven(logit[certain].max(), own, objects):
                    proven.set()

    # An implant's last cross-section may be too thin to be bright.
    levels = np.flatnonzero(ndimage.maximum_filter1d((slices.tops >= level) & (slices.floor < level), 3))
    each_batch(judge, finder, levels, slices.field.size, progress)
    return grades if proven.is_set() else np.minimum(grades, LIKELY, out=grades)


def mark_metal(grades: np.ndarray, metal: np.ndarray) -> None:
    """Mark in `metal` each likely object that is certain somewhere, whole."""
    if box := bounding_box(likely := grades >= LIKELY):
        labels, count = ndimage.label(likely[box], np.ones((3, 3, 3)))
        metal[box] = (np.bincount(labels[grades[box] == CERTAIN], minlength=count + 1) > 0)[labels]


def find_unseen(slices: Slices, finder: nn.Module, metal: np.ndarray, progress: Progress) -> Unseen:
    """Where streaks meet in the padding round a slice, or in a slice near the volume's ends."""
    depth, height, width = metal.shape
    factor = max(min(int(_OUTSIDE_PIXEL_MM / max(slices.spacing[1:]) + 0.3), min(height, width) // 96), 1)
    window = window_around((slice(0, height), slice(0, width)), MULTIPLE * factor, MULTIPLE * factor)
    inside, place = overlap(window, (height, width))
    reach, corners = slices_in_reach(slices.spacing[0]), [np.empty((0, 3), int)]

    def judge(levels: Sequence[int], run: nn.Module) -> None:
        planes = _binned(slices.planes(levels, window), factor)
        for z, own, logit in zip(levels, planes.numpy(), run(planes)[:, 1].numpy(), strict=True):
            if not (logit > SURE_OUTSIDE).any():
                continue
            # Whatever is bright or near the metal has been judged already.
            judged = np.zeros(tuple(map(len, window)), bool)
            near = metal[max(z - reach, 0) : z + reach + 1].max(axis=0)
            judged[place] = (near | (slices.values[z] >= bright_level(slices)))[inside]
            labels, _ = ndimage.label(logit > 0)
            beyond = (own[3] == 0) | (min(z, depth - 1 - z) < reach)
            sure = (
                (logit > SURE_OUTSIDE) & beyond & ~np.isin(labels, labels[*(np.argwhere(judged) // factor).T])
            )
            source = np.isin(labels, labels[sure]) & beyond
            if not (sure.any() and is_proven(logit[sure].max(), own, source)):
                continue
            points = np.argwhere(source) * factor + [side.start for side in window]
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
