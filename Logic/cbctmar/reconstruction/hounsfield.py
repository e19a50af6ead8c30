"""Water's attenuation, and Hounsfield units."""

from typing import Any

import numpy as np

from ..arrays import as_numpy, on_gpu
from ..grid import Grid
from ..methods import Projector
from ..progress import run_threaded
from ..scan import Scan
from .fdk import fdk
from .field_of_view import Coverage

# Water's attenuation per mm by photon energy in keV (NIST, Hubbell and Seltzer).
_ENERGIES = (15, 20, 30, 40, 50, 60, 80, 100, 150, 200)
_WATER = (0.1673, 0.08096, 0.03756, 0.02683, 0.02269, 0.02059, 0.01837, 0.01707, 0.01505, 0.01370)
_PLAUSIBLE = (0.008, 0.12)
_ASSUMED = 0.02


def water_attenuation(scan: Scan, projector: Projector) -> float:
    """Water's attenuation per mm: the scan's own, or an estimate."""
    return estimate_water(scan, projector)[0]


def estimate_water(scan: Scan, projector: Projector) -> tuple[float, str]:
    """Water's attenuation per mm, and where it came from.

    The soft-tissue peak takes in the filtration and the scatter, so it wins unless the kV rules it out.
    """
    if scan.mu_water is not None:
        return scan.mu_water, "given"
    peak = _soft_tissue_peak(scan, projector)
    if scan.kv is not None:
        mean_energy = 5.6 * np.sqrt(scan.kv) + 0.03 * scan.kv  # of a filtered beam inside a limb, roughly
        expected = float(np.exp(np.interp(np.log(mean_energy), np.log(_ENERGIES), np.log(_WATER))))
        if peak is None or not 0.65 < peak / expected < 1.35:
            return expected, "kV"
    return (_ASSUMED, "assumed") if peak is None else (peak, "soft-tissue peak")


def _soft_tissue_peak(scan: Scan, projector: Projector) -> float | None:
    """The commonest attenuation in a coarse reconstruction or, if that may be fat, the peak just above."""
    geometry = scan.require_geometry()
    coverage = Coverage.of(geometry)
    views = np.argsort(coverage.angles)[:: max(len(geometry) // 120, 1)]
    skip = max(min(max(geometry.shape) // 192, min(geometry.shape) // 8), 1)
    sparse = geometry[views].binned(skip, skip)
    samples = scan.views[:, skip // 2 :: skip, skip // 2 :: skip][views]
    bottom, top = coverage.heights()
    voxel = coverage.radius / 48
    grid = Grid.of(
        size=(96, 96, 32), voxel=(voxel, voxel, (top - bottom) / 48), center=(0, 0, (bottom + top) / 2)
    )
    samples = samples[:, : sparse.shape[0], : sparse.shape[1]]
    values = as_numpy(fdk(samples, sparse, grid, projector, window="hann"))
    logs = np.log(values[values > _PLAUSIBLE[0]])
    counts, edges = np.histogram(logs, np.arange(np.log(_PLAUSIBLE[0]), np.log(_PLAUSIBLE[1]), 0.005))
    smooth = np.convolve(counts, np.hanning(13), "same")
    peaks = 1 + np.flatnonzero((smooth[1:-1] > smooth[:-2]) & (smooth[1:-1] >= smooth[2:]))
    peaks = peaks[peaks > 12]  # the lowest bins hold the tail of the air's noise
    if len(logs) < 200 or not len(peaks):
        return None
    tallest = peaks[smooth[peaks].argmax()]
    chosen = peaks[(smooth[peaks] > 0.5 * smooth[tallest]) & (peaks < tallest + 40)].max()
    return float(np.exp(np.median(logs[np.abs(logs - edges[chosen]) < 0.025])))


def to_hu(mu: Any, mu_water: float) -> Any:
    """Turn a volume of attenuations into HU in place, and return it."""

    def convert(plane: Any) -> None:
        plane *= 1000 / mu_water
        plane -= 1000

    if on_gpu(mu):
        convert(mu)
    else:
        run_threaded(convert, np.array_split(mu, max(min(mu.size >> 18, len(mu)), 1)))
    return mu
