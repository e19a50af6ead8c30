"""Finding metal in a volume that came without its views, and whose values may be clipped."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from ..boxes import bounding_box
from ..networks.metal_shape import CLIPPED
from ..networks.slabs import run_in_slabs
from ..networks.weights import load_network

_SURELY_METAL = 8.0  # times water: 7000 HU
_LOWEST_CEILING = 2.6
_PLATEAU_VOXELS = 20
_CONTEXT = 16
_LEAST_LOGIT = -2.0  # a share of 0.12, since much of a clipped region is halo


def bright_level(volume: np.ndarray, in_water_units: Callable[[float], np.ndarray]) -> float:
    """The attenuation from which a voxel may be metal: 3000 HU, or the top of a scale that ends sooner."""
    top = np.nanmax(volume)
    ceiling = float(in_water_units(top))
    if _LOWEST_CEILING < ceiling < CLIPPED and np.count_nonzero(volume == top) >= _PLATEAU_VOXELS:
        return 0.999 * ceiling
    return CLIPPED


def judge_bright(attenuation: np.ndarray, bright: np.ndarray) -> np.ndarray:
    """The bright regions that hold metal, whole: in a clipped volume its halo cannot safely be cut away.

    Enamel, dense cortex and contrast agent can be as bright as clipped metal. A network tells them
    apart, by their shape and by the streaks around them.
    """
    metal = np.zeros_like(bright)
    if box := bounding_box(bright, _CONTEXT):
        part = attenuation[box]
        clipped = np.where(bright[box], np.float32(CLIPPED), np.clip(part, 0, CLIPPED))
        nothing = np.broadcast_to(np.float32(0), part.shape)
        logits = run_in_slabs(load_network("metal-shape", role="metal shaper"), [clipped, nothing, nothing])
        labels, count = ndimage.label(bright[box], np.ones((3, 3, 3)))
        regions, scores = labels[bright[box]], logits[bright[box]]
        sure = (scores > _LEAST_LOGIT) | (part[bright[box]] > _SURELY_METAL)
        votes, sizes = (np.bincount(regions, weights, count + 1) for weights in (sure, None))
        metal[box] = (votes > np.maximum(0.03 * sizes, 2))[labels]
    return metal
