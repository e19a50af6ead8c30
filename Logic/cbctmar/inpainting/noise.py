"""Giving a smooth fill the noise of its surroundings."""

import numpy as np
from scipy import ndimage

from ..boxes import bounding_box
from ..runtime.progress import run_threaded

_AROUND = 16


def add_matching_noise(filled: np.ndarray, trace: np.ndarray) -> None:
    """Add white noise inside the trace, in place, the same on every run.

    Its level is measured around the trace and grows with the attenuation, as photon noise does.
    """

    def add(index: int) -> None:
        if box := bounding_box(trace[index], _AROUND):
            view, holes = filled[index][box], trace[index][box]
            gain = np.exp(np.minimum(ndimage.uniform_filter(view, 3), 12) / 2)
            clear = ~ndimage.binary_dilation(holes)
            if clear.any():
                # A five-point Laplacian has 20 times the variance, and its median shrugs off edges.
                level = np.median(np.abs(ndimage.laplace(view) / gain)[clear]) / (0.6745 * np.sqrt(20))
                view[holes] += level * gain[holes] * np.random.default_rng(index).standard_normal(holes.sum())

    run_threaded(add, range(len(filled)))
