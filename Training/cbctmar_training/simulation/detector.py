"""From the energy that reaches each pixel to a line integral."""

import numpy as np
from scipy import ndimage, special

from .physics import ENERGIES_KEV
from .scanner import Scanner

OPAQUE_PHOTONS = 0.5
"""A pixel that reads less than this many photons is taken to read this many."""


class Detector:
    """An energy-integrating panel with one draw of the scanner's faults."""

    def __init__(self, scanner: Scanner, spectrum: np.ndarray, rng: np.random.Generator) -> None:
        self._scanner = scanner
        self._photon_kev = float(spectrum @ ENERGIES_KEV)
        rows, columns = scanner.geometry.shape
        # Pixels differ one by one, and so do the amplifiers that read whole columns.
        error = 0.9 * rng.standard_normal((rows, columns), np.float32)
        error += 0.436 * rng.standard_normal(columns, np.float32)
        self._gains = np.exp(np.float32(scanner.gain) * error)
        self.aperture = _aperture(scanner, rng)
        """The share of the beam that the collimator lets through to each pixel."""

    def ideal(self, kev: np.ndarray) -> np.ndarray:
        """The view with the detector's blur and none of its other faults."""
        return self._line_integrals(self._blurred(kev), 1e-9 * self._scanner.photons)

    def read(self, kev: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """The view as measured. `normals` is a standard normal number a pixel, for the electronics."""
        noise = normals * np.float32(self._scanner.readout_noise * self._photon_kev)
        return self._line_integrals(self._blurred(kev) * self._gains + noise, OPAQUE_PHOTONS)

    def _blurred(self, kev: np.ndarray) -> np.ndarray:
        return ndimage.gaussian_filter(kev, self._scanner.blur, mode="nearest", truncate=3)

    def _line_integrals(self, kev: np.ndarray, fewest_photons: float) -> np.ndarray:
        flat_field = np.float32(self._scanner.photons * self._photon_kev)
        return np.log(flat_field / np.maximum(kev, np.float32(fewest_photons * self._photon_kev)))


def _aperture(scanner: Scanner, rng: np.random.Generator) -> np.ndarray:
    """Four blades, slightly askew, with a penumbra and a little leakage."""
    shape = scanner.geometry.shape
    aperture = np.ones(shape, np.float32)
    row, column = (axis - (n - 1) / 2 for axis, n in zip(np.indices(shape, sparse=True), shape, strict=True))
    skew, leak = rng.normal(0, 0.015), 10 ** rng.uniform(-3.5, -1.5)
    penumbra = max(rng.uniform(0.1, 1.0) / min(scanner.geometry.pixel), 0.3)
    for side, share in enumerate(scanner.collimator):
        if share:
            along = row + skew * column if side < 2 else column - skew * row
            inside = (0.5 - share) * shape[side // 2] + (-along if side % 2 else along)
            aperture *= leak + (1 - leak) * special.expit(inside / penumbra)
    return aperture
