"""The optional last step, which trades some streaks for sharpness beside the metal."""

import numpy as np
from scipy import ndimage

from ..boxes import bounding_box
from ..grid import Grid
from ..runtime.progress import run_threaded


def split_frequencies(corrected: np.ndarray, uncorrected: np.ndarray, metal: np.ndarray, grid: Grid) -> None:
    """Near the metal, take the fine detail of each slice from the uncorrected volume (Meyer et al. 2012)."""
    detail, near = 0.6 / grid.spacing[0], 3.0 / grid.spacing[0]

    def split(z: int) -> None:
        if box := bounding_box(metal[z], round(4 * near)):
            weight = ndimage.gaussian_filter(metal[z][box].astype(np.float32), near)
            lost = uncorrected[z][box] - corrected[z][box]
            fine = lost - ndimage.gaussian_filter(lost, detail)
            corrected[z][box] += np.where(metal[z][box], 0, weight / weight.max() * fine)

    run_threaded(split, range(len(metal)))
