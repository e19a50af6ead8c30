"""How far from its own slice metal casts streaks."""

import math

import numpy as np

REACH_MM = 10.0
"""A cone beam's rays slant, so streaks appear this far along the axis from their metal. The rest is left."""


def slices_in_reach(slice_mm: float) -> int:
    """On each side. A thick slice always spills into its neighbours."""
    return max(math.ceil(REACH_MM / slice_mm) - 1, 1)


def neighbour_step(slice_mm: float) -> int:
    """The networks see two more slices beside each, so many away: thin neighbours differ too little."""
    return max(round(0.5 / slice_mm), 1)


def spread(metal: np.ndarray, slice_mm: float) -> np.ndarray:
    """For a mask [z, y, x], bytes that are 255 on it and fall evenly along z, to 0 just out of reach."""
    near, drop = metal * np.uint8(255), np.uint8(math.ceil(255 / (slices_in_reach(slice_mm) + 1)))
    for run in (near, near[::-1]):
        for z in range(1, len(run)):
            np.maximum(run[z], np.maximum(run[z - 1], drop) - drop, out=run[z])
    return near
