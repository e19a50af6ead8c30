"""The trabecular pattern that thick-slice CT and smooth solids lack."""

import numpy as np
from scipy import ndimage

from cbctmar.grid import Grid
from cbctmar.runtime.jit import kernel


def add_trabeculae(rng: np.random.Generator, hu: np.ndarray, grid: Grid) -> None:
    """Break cancellous bone (100 to 900 HU) into struts and marrow of the same mean, in place."""
    strut_mm = rng.uniform(0.3, 0.6) * rng.permutation([1.0, rng.uniform(1, 1.5), rng.uniform(1.3, 2.5)])
    sigma = strut_mm / grid.spacing[::-1]

    def tile(size: int) -> np.ndarray:
        noise = ndimage.gaussian_filter(rng.standard_normal((size,) * 3, np.float32), sigma, mode="wrap")
        noise -= ndimage.gaussian_filter(noise, 1.5 * sigma, mode="wrap")
        return noise / (noise.std() * np.float32(np.sqrt(2)))

    # Coarse voxels average the struts away. Two tiles of coprime sizes do not repeat within a volume.
    contrast = rng.uniform(0.45, 0.9) * min(1.0, 0.5 / grid.spacing[0])
    _modulate(hu, tile(37), tile(43), contrast)


@kernel
def _modulate(hu: np.ndarray, first: np.ndarray, second: np.ndarray, contrast: float) -> None:
    m, n = len(first), len(second)
    for k in range(hu.shape[0]):
        for j in range(hu.shape[1]):
            for i in range(hu.shape[2]):
                value = hu[k, j, i]
                if value > 90:
                    noise = first[k % m, j % m, i % m] + second[k % n, j % n, i % n]
                    spread = max(
                        min(2 * (value - 90), 0.6 * value + 50, 0.7 * (950 - value)), min(value - 90, 35)
                    )
                    hu[k, j, i] = value + contrast * spread * min(max(noise, -1.8), 1.8)
