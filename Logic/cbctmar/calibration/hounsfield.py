"""Water's attenuation, and Hounsfield units."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..arrays import as_numpy, on_gpu
from ..grid import Grid
from ..methods import Projector
from ..runtime.progress import run_threaded
from ..scan import Scan
from ..tomography.fdk import fdk
from ..tomography.field_of_view import Coverage
from ..tomography.truncation import Body
from ..tomography.upright import squared_up
from .bridging import bridge_metal

# Water's attenuation per mm by photon energy in keV (NIST, Hubbell and Seltzer).
_ENERGIES = (15, 20, 30, 40, 50, 60, 80, 100, 150, 200)
_WATER = (0.1673, 0.08096, 0.03756, 0.02683, 0.02269, 0.02059, 0.01837, 0.01707, 0.01505, 0.01370)
ASSUMED_WATER = 0.02
_KV_TOLERANCE = 0.35  # Filtration and scatter move water this far from what the voltage suggests.
_LOWEST, _HIGHEST = 0.008, 0.12  # Per mm: water in a hard beam with much scatter, and at 17 keV.
_LUNG = 0.013  # Per mm. What is thinner than this is never preferred to something commoner.
_BONE_OVER_WATER = 2.2  # At least, up to 120 kV. Water is under twice as dense as fat or any plastic.
_SHARP = 4  # A peak as sharp as this has not been smeared by streaks.
_BIN = 0.005  # Of the logarithm of the attenuation.


def water_attenuation(scan: Scan, projector: Projector) -> float:
    """Water's attenuation per mm: the scan's own, or an estimate."""
    return estimate_water(scan, projector)[0]


def usual_water(scan: Scan) -> float:
    """Water's attenuation per mm with no look at the views: the scan's own, or a rough one from its kV."""
    if scan.mu_water is not None or scan.kv is None:
        return scan.mu_water or ASSUMED_WATER
    mean_energy = 5.6 * np.sqrt(scan.kv) + 0.03 * scan.kv  # of a filtered beam inside a limb, roughly
    return float(np.exp(np.interp(np.log(mean_energy), np.log(_ENERGIES), np.log(_WATER))))


def estimate_water(scan: Scan, projector: Projector, body: Body | None = None) -> tuple[float, str]:
    """Water's attenuation per mm, and where it came from.

    The soft-tissue peak takes in the filtration and the scatter, so it wins unless the kV rules it out.
    """
    if scan.mu_water is not None:
        return scan.mu_water, "given"
    expected = None if scan.kv is None else usual_water(scan)
    if (peak := _soft_tissue_peak(scan, projector, expected, body)) is not None:
        return peak, "soft-tissue peak"
    return (ASSUMED_WATER, "assumed") if expected is None else (expected, "kV")


def _soft_tissue_peak(
    scan: Scan, projector: Projector, expected: float | None, body: Body | None
) -> float | None:
    """From a coarse reconstruction. Metal's streaks smear the peak, so it is also made without the metal."""
    geometry = scan.usable_geometry()
    coverage = Coverage.of(geometry)
    views = np.argsort(coverage.angles)[:: max(len(geometry) // 120, 1)]
    skip = max(min(max(geometry.shape) // 192, min(geometry.shape) // 8), 1)
    sparse = geometry[views].binned(skip, skip)
    samples = scan.views[:, *scan.usable_box][:, skip // 2 :: skip, skip // 2 :: skip][views]
    samples, sparse = squared_up(as_numpy(samples)[:, : sparse.shape[0], : sparse.shape[1]], sparse)
    samples = np.ascontiguousarray(samples)
    bottom, top = coverage.heights()
    voxel = coverage.radius / 48
    grid = Grid.of(
        size=(96, 96, 32), voxel=(voxel, voxel, (top - bottom) / 48), center=(0, 0, (bottom + top) / 2)
    )
    reconstructed = partial(fdk, samples, sparse, grid, projector, window="hann", body=body)
    plain = _water_peak(reconstructed(), voxel, expected)
    if plain.sharpness < _SHARP and bridge_metal(samples, sparse.pixel[0] * np.mean(sparse.sod / sparse.sdd)):
        bridged = _water_peak(reconstructed(), voxel, expected)
        # Where metal fills most of a view, bridging leaves a haze that is thinner than any tissue.
        if bridged.sharpness > plain.sharpness and (bridged.mu or 0) > _LUNG:
            return bridged.mu
    return plain.mu


class _Peak(NamedTuple):
    """`sharpness` is its height over the histogram's a tenth to either side."""

    mu: float | None = None
    sharpness: float = 0.0


def _water_peak(volume: np.ndarray, voxel: float, expected: float | None) -> _Peak:
    """The tallest peak that can be water's, and is neither bone's nor fat's."""
    logs = np.log(volume[volume > _LOWEST / 2])
    counts, edges = np.histogram(logs, np.arange(np.log(_LOWEST / 2), 0, _BIN))
    smooth = np.convolve(counts, np.hanning(13), "same")
    bumps = 1 + np.flatnonzero((smooth[1:-1] > smooth[:-2]) & (smooth[1:-1] >= smooth[2:]))
    bumps = bumps[edges[bumps] > np.log(_LOWEST)]
    # A bump on the flank of something else, such as the air's noise, is no peak.
    peaks = np.array([at for at in bumps if smooth[at] == smooth[at - 30 : at + 31].max()], int)
    if np.count_nonzero(logs > np.log(_LOWEST)) < 200 or not len(peaks):
        return _Peak()

    def beside(at: np.ndarray, bins: int) -> np.ndarray:
        return np.maximum(smooth.take(at - bins, mode="clip"), smooth.take(at + bins, mode="clip")) + 1

    mu, heights = np.exp(edges[peaks]), smooth[peaks]
    if expected is None:
        area = (volume[volume.sum(axis=(1, 2)).argmax(), ..., None] > mu / 2).sum(axis=(0, 1)) * voxel**2
        plausible = mu < _hardened(2 * np.sqrt(area / np.pi))
    else:
        plausible = np.abs(mu / expected - 1) < _KV_TOLERANCE
    # A material of its own stands well above the mixtures at edges, which lie a fifth to either side.
    distinct = plausible & (heights > 2 * beside(peaks, 45)) & (heights > 0.01 * heights.max())
    tallest = heights.argmax()
    softer = distinct & (mu > _LUNG) & (mu < mu[tallest] / _BONE_OVER_WATER)
    others = softer if plausible[tallest] else distinct
    if others.any():
        tallest = np.flatnonzero(others)[heights[others].argmax()]
    elif not plausible[tallest]:
        return _Peak()
    # Muscle lies up to a fifth above fat.
    chosen = bumps[(smooth[bumps] > 0.5 * heights[tallest]) & (bumps < peaks[tallest] + 40)].max()
    water = float(np.exp(np.median(logs[np.abs(logs - edges[chosen]) < 0.025])))
    return _Peak(water, float(heights[tallest] / beside(peaks[tallest], 20)))


def _hardened(thickness_mm: np.ndarray) -> np.ndarray:
    """The most that water can attenuate in an object so thick, which only the harder photons cross.

    It is a generous bound: 22 keV for a mouse, and 31 keV from 100 mm on.
    """
    return (_HIGHEST * (np.maximum(thickness_mm, 5) / 5) ** -0.4).clip(min=0.036)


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
