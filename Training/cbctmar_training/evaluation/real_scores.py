"""Scores of a correction that need no truth. Volumes are float32 [z, y, x] in HU."""

import math

import numpy as np
from scipy import ndimage

from .metrics import SOFT_TISSUE_HU, TISSUE_FROM_HU, edges_of, mean_of, quotient

AWAY_MM = 20.0
_STREAK_RING_MM = 4.0, 60.0
_PEAK_HU = 1000


def real_scores(before: np.ndarray, after: np.ndarray, metal_distance_mm: np.ndarray) -> dict[str, float]:
    return {
        "edges_vs_flat": edges_vs_flat(before, after, metal_distance_mm),
        "streaks_left": streaks_left(before, after, metal_distance_mm),
    }


def edges_vs_flat(before: np.ndarray, after: np.ndarray, metal_distance_mm: np.ndarray) -> float:
    """The change on anatomy's edges over that in the flat tissue beside them, far from the metal.

    Streaks run across both alike, so removing them gives about 1. An edge must be there before and after.
    """
    sharp = edges_of(before), edges_of(after)
    away, edges = metal_distance_mm > AWAY_MM, sharp[0] & sharp[1]
    beside = ndimage.maximum_filter(edges, (1, 9, 9)) & ~ndimage.maximum_filter(edges, (1, 3, 3))
    change = np.abs(after - before)
    return quotient(mean_of(change[edges & away]), mean_of(change[beside & away & (after > TISSUE_FROM_HU)]))


def streaks_left(before: np.ndarray, after: np.ndarray, metal_distance_mm: np.ndarray) -> float:
    """The roughness of the soft tissue round the metal, after over before. It includes noise and anatomy."""
    levels = (metal_distance_mm == 0).any(axis=(1, 2))
    before, after, distance = before[levels], after[levels], metal_distance_mm[levels]
    usual = [ndimage.median_filter(volume, (1, 15, 15)) for volume in (before, after)]
    soft = ndimage.minimum_filter(np.abs(usual[0]) < SOFT_TISSUE_HU, (1, 7, 7))
    ring = soft & (_STREAK_RING_MM[0] < distance) & (distance < _STREAK_RING_MM[1])
    return quotient(mean_of(np.abs(after - usual[1])[ring]), mean_of(np.abs(before - usual[0])[ring]))


def lowest_peak_kept(before: np.ndarray, after: np.ndarray, metal: np.ndarray) -> float:
    """The least share of its peak that any cross-section above 1000 HU keeps, of all that holds metal."""
    bright, in_slice = before > _PEAK_HU, np.pad(np.ones((1, 3, 3)), ((1,), (0,), (0,)))
    things = ndimage.label(bright, np.ones((3, 3, 3)))[0]
    sections, count = ndimage.label(bright & np.isin(things, things[metal]), in_slice)
    if not count:
        return math.nan
    old, new = (ndimage.maximum(volume, sections, np.arange(count) + 1) for volume in (before, after))
    return float(np.min(np.divide(new, old)))
