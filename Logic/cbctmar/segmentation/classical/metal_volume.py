"""Finding metal in a volume."""

import numpy as np
from scipy import ndimage

from ...boxes import bounding_box


def grow_metal(hu: np.ndarray, seed_hu: float, grow_hu: float) -> np.ndarray:
    """The voxels above `grow_hu` that are connected to one above `seed_hu`."""
    metal = hu > grow_hu
    if box := bounding_box(metal):
        labels, count = ndimage.label(metal[box], np.ones((3, 3, 3)))
        seeded = np.zeros(count + 1, bool)
        seeded[labels[hu[box] > seed_hu]] = True
        metal[box] = seeded[labels]
    return metal
