"""The fast mode's scatter: Monte Carlo with few photons, at few angles, on a coarse grid."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from cbctmar.geometry import Geometry
from cbctmar.runtime.jit import kernel
from cbctmar.runtime.progress import run_threaded

from .phantom import Phantom
from .transport import follow_photons
from .voxels import thinned
from .world import build_world

ANGLES = 12
VOXEL_MM = 2.5
CELLS = 16
"""Along each side of the detector. As many again lie around it, so that smoothing is fair at its edges."""
FEWEST_PHOTONS, MOST_PHOTONS = 25_000, 1_000_000
"""For each angle."""
FEWEST_PHOTONS_IN_ALL = 120_000
_HITS_TO_AVERAGE = 700
_WIDEST_SMOOTHING = 0.15
"""Of the gap between the axis and the detector. Any more would flatten the coherent scatter's peak."""


class ScatterField:
    """The scatter that each pixel expects when one photon is aimed at every pixel."""

    def __init__(
        self,
        phantom: Phantom,
        geometry: Geometry,
        spectrum: np.ndarray,
        aperture: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        world = build_world(Phantom(*thinned(phantom.hu, phantom.grid, VOXEL_MM), phantom.metal))
        chosen, self._weights = _angle_weights(geometry.angles_deg)
        rows, columns = geometry.shape
        coarse = replace(
            geometry, u=geometry.u * columns / CELLS, v=geometry.v * rows / CELLS, shape=(CELLS, CELLS)
        )
        # The effort follows the size of the job, so that the cost per pixel stays level.
        per_pixel = max(0.2 * len(geometry) / len(chosen), 1)
        photons = np.clip(per_pixel * rows * columns, FEWEST_PHOTONS, MOST_PHOTONS)
        photons = max(photons, FEWEST_PHOTONS_IN_ALL / len(chosen))
        widest_mm = _WIDEST_SMOOTHING * float(np.mean(geometry.sdd - geometry.sod))
        per_cell = photons / CELLS**2
        self._down, self._across = _upsampling(rows), _upsampling(columns).T
        centres = [((np.arange(CELLS) + 0.5) * n / CELLS).astype(int) for n in geometry.shape]
        pixels = np.repeat(
            np.arange(CELLS**2), np.rint(per_cell * aperture[np.ix_(*centres)]).astype(int).ravel()
        )
        self._fields = np.zeros((len(chosen), 2, 3, 2 * CELLS, 2 * CELLS), np.float32)
        generators = rng.spawn(len(chosen))

        def run(i: int) -> None:
            _tally(follow_photons(world, coarse[chosen[i]], spectrum, pixels, generators[i]), self._fields[i])
            self._fields[i] = _smoothed(self._fields[i], coarse.pixel, widest_mm) / per_cell

        run_threaded(run, range(len(chosen)))

    def expected(self, view: int, *, metal: bool) -> np.ndarray:
        """An expectation as `fast` describes it."""
        field = np.tensordot(self._weights[view], self._fields[:, 0 if metal else 1], 1)
        return self._down @ field @ self._across


def _angle_weights(angles_deg: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The views to simulate, and each view's weights on them."""
    if len(angles_deg) <= ANGLES:
        return np.arange(len(angles_deg)), np.eye(len(angles_deg), dtype=np.float32)
    wanted = angles_deg[0] + np.arange(ANGLES)[:, None] * 360 / ANGLES
    chosen = np.unique(np.abs((angles_deg - wanted + 180) % 360 - 180).argmin(axis=1))
    weights = [np.interp(angles_deg, angles_deg[chosen], one, period=360) for one in np.eye(len(chosen))]
    return chosen, np.array(weights, np.float32).T


def _upsampling(pixels: int) -> np.ndarray:
    """The [pixel, cell] matrix of linear interpolation."""
    position = (np.arange(pixels) + 0.5) * CELLS / pixels - 0.5 + CELLS / 2
    return np.maximum(1 - np.abs(position[:, None] - np.arange(2 * CELLS)), 0).astype(np.float32)


def _smoothed(field: np.ndarray, cell_mm: tuple[float, float], widest_mm: float) -> np.ndarray:
    """Smooth just enough for the number of hits. One factor scales all three moments, so they stay real."""
    with_metal, without = field
    on_detector = slice(CELLS // 2, -CELLS // 2)
    hits_per_mm2 = max(without[0, on_detector, on_detector].mean(), 1e-3) / np.prod(cell_mm)

    def blurred(image: np.ndarray, hits: float) -> np.ndarray:
        sigma_mm = min(np.sqrt(hits / hits_per_mm2 / (2 * np.pi)), widest_mm)
        sigma = np.clip(sigma_mm / np.array(cell_mm[::-1]), 0.7, CELLS)
        return ndimage.gaussian_filter(image, sigma, truncate=3, axes=(-2, -1))

    # Adding back what a second smoothing would take away restores the peak's height.
    smooth = blurred(without, _HITS_TO_AVERAGE)
    smooth *= np.maximum(2 - blurred(smooth[1], _HITS_TO_AVERAGE) / np.maximum(smooth[1], 1e-9), 0.5)
    # Most photons are the same in both scenes, so the metal's share is less noisy and can stay sharper.
    change = blurred(with_metal[1] - without[1], _HITS_TO_AVERAGE / 4)
    change = 2 * change - blurred(change, _HITS_TO_AVERAGE / 4)
    return np.stack([smooth * np.clip(1 + change / np.maximum(smooth[1], 1e-9), 0.05, 2), smooth])


@kernel
def _tally(fates: np.ndarray, field: np.ndarray) -> None:
    for photon in range(len(fates)):
        for scene in range(2):
            fate = fates[photon, scene]
            row, column = fate.row + CELLS // 2, fate.column + CELLS // 2
            if fate.scatterings and 0 <= row < 2 * CELLS and 0 <= column < 2 * CELLS:
                field[scene, 0, int(row), int(column)] += 1
                field[scene, 1, int(row), int(column)] += fate.kev
                field[scene, 2, int(row), int(column)] += fate.kev * fate.kev
