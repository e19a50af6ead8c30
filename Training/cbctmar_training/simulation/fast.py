"""The fast mode's photons: what each pixel expects from its path lengths, and a random draw of that.

An expectation is [3, row, column]: the number of photons, and the sums of their energies and of their
squared energies in keV. Expectations add, so primary and scatter are drawn together.
"""

import math

import numpy as np

from cbctmar.runtime.jit import kernel

from .paths import MetalPaths
from .physics import ENERGIES_KEV, physics_table

_NODES = 96
_MOST_WATER_MM = 900.0
_MOST_BONE_MM = 300.0
_FEW_PHOTONS = 20.0


class Beam:
    """A spectrum's passage through matter."""

    def __init__(self, spectrum: np.ndarray) -> None:
        used = spectrum > 1e-7
        self._mu = np.ascontiguousarray(physics_table().mu[used].T)
        self._moments = (spectrum[used] * ENERGIES_KEV[used] ** np.arange(3)[:, None]).astype(np.float32)
        # Tissue alone is looked up, on nodes that crowd where the beam hardens fastest.
        nodes = np.linspace(0, 1, _NODES + 1)[:, None] ** 2
        water = np.exp(-nodes * _MOST_WATER_MM * self._mu[0])
        bone = np.exp(-nodes * _MOST_BONE_MM * self._mu[1])
        count, energy, squared = (water * self._moments[:, None]) @ bone.T
        self._table = np.stack([np.log(count), energy / count, squared / count], axis=2).astype(np.float32)

    def through_tissue(self, water_mm: np.ndarray, bone_mm: np.ndarray) -> np.ndarray:
        """The expectation for one photon a pixel."""
        expected = np.empty((3, *water_mm.shape), np.float32)
        _look_up(water_mm.ravel(), bone_mm.ravel(), self._table, expected.reshape(3, -1))
        np.exp(expected[0], out=expected[0])
        expected[1:] *= expected[0]
        return expected

    def with_metal(
        self, tissue: np.ndarray, water_mm: np.ndarray, bone_mm: np.ndarray, paths: MetalPaths
    ) -> np.ndarray:
        """A copy of the expectation `tissue`, changed where rays cross metal."""
        expected = tissue.copy()
        left = np.stack([water_mm[paths.window], bone_mm[paths.window]]) - paths.displaced_mm
        mu = self._mu[[0, 1, *paths.materials]]
        top, first = (side.start for side in paths.window)
        _sum_spectrum(np.maximum(left, 0), paths.metal_mm, mu, self._moments, top, first, expected)
        return expected

    def bone_per_water(self, water_mm: float, bone_mm: float) -> float:
        """How many mm of water attenuate like one more of bone, behind these lengths."""
        energy = self._moments[1] * np.exp(-np.array([water_mm, bone_mm]) @ self._mu[:2])
        return float(self._mu[1] @ energy / (self._mu[0] @ energy))


@kernel
def _look_up(water_mm: np.ndarray, bone_mm: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    zero, most = np.float32(0), np.float32(_NODES**2 - 1)
    for pixel in range(len(water_mm)):
        water = min(max(water_mm[pixel] * np.float32(_NODES**2 / _MOST_WATER_MM), zero), most)
        bone = min(max(bone_mm[pixel] * np.float32(_NODES**2 / _MOST_BONE_MM), zero), most)
        i, j = np.int32(math.sqrt(water)), np.int32(math.sqrt(bone))
        a = (water - np.float32(i * i)) / np.float32(2 * i + 1)
        b = (bone - np.float32(j * j)) / np.float32(2 * j + 1)
        for k in range(3):
            near = table[i, j, k] + b * (table[i, j + 1, k] - table[i, j, k])
            far = table[i + 1, j, k] + b * (table[i + 1, j + 1, k] - table[i + 1, j, k])
            out[k, pixel] = near + a * (far - near)


@kernel
def _transmission(depth: np.float32) -> np.float32:
    """exp(-depth) as a polynomial to the 32nd power, which vectorises where the library's call does not."""
    x = min(depth, np.float32(32)) * np.float32(-1 / 32)
    y = np.float32(1 / 24) + x * (np.float32(1 / 120) + x * np.float32(1 / 720))
    y = np.float32(1) + x * (np.float32(1) + x * (np.float32(1 / 2) + x * (np.float32(1 / 6) + x * y)))
    for _ in range(5):
        y *= y
    return y


@kernel
def _sum_spectrum(
    tissue_mm: np.ndarray,
    metal_mm: np.ndarray,
    mu: np.ndarray,
    moments: np.ndarray,
    top: int,
    first: int,
    out: np.ndarray,
) -> None:
    rays = metal_mm.shape[1] // tissue_mm.shape[1]
    depth = np.empty(mu.shape[1], np.float32)
    for row in range(tissue_mm.shape[1]):
        for column in range(tissue_mm.shape[2]):
            metal = np.float32(0)
            for k in range(len(metal_mm)):
                for i in range(row * rays, (row + 1) * rays):
                    for j in range(column * rays, (column + 1) * rays):
                        metal += metal_mm[k, i, j]
            if metal < 1e-4:
                continue
            water, bone = tissue_mm[0, row, column], tissue_mm[1, row, column]
            count = energy = squared = np.float32(0)
            for i in range(row * rays, (row + 1) * rays):
                for j in range(column * rays, (column + 1) * rays):
                    for e in range(len(depth)):
                        depth[e] = water * mu[0, e] + bone * mu[1, e]
                    for k in range(len(metal_mm)):
                        length = max(metal_mm[k, i, j], np.float32(0))
                        for e in range(len(depth)):
                            depth[e] += length * mu[2 + k, e]
                    for e in range(len(depth)):
                        passed = _transmission(depth[e])
                        count += passed * moments[0, e]
                        energy += passed * moments[1, e]
                        squared += passed * moments[2, e]
            out[0, top + row, first + column] = count / rays**2
            out[1, top + row, first + column] = energy / rays**2
            out[2, top + row, first + column] = squared / rays**2


def draw_energy(expected: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """The keV in each pixel: a Poisson number of photons, each with its own energy.

    `normals` is [2, row, column] of standard normal numbers. The same ones give the same noise.
    """
    energy = np.empty(expected.shape[1:], np.float32)
    _draw(expected.reshape(3, -1), normals.reshape(2, -1), energy.ravel())
    return energy


@kernel
def _draw(expected: np.ndarray, normals: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):  # The Poisson quantile by its Cornish-Fisher series, in a loop that vectorises.
        mean, z = expected[0, i], normals[0, i]
        out[i] = max(mean + math.sqrt(mean) * z + (z * z - np.float32(1)) * np.float32(1 / 6), np.float32(0))
    for i in range(len(out)):
        if expected[0, i] < _FEW_PHOTONS:
            out[i] = _poisson_quantile(expected[0, i], 0.5 * math.erfc(-normals[0, i] / math.sqrt(2)))
    for i in range(len(out)):
        per_photon = np.float32(1) / max(expected[0, i], np.float32(1e-20))
        kev = expected[1, i] * per_photon
        variance = max(expected[2, i] * per_photon - kev * kev, np.float32(0))
        out[i] = max(out[i] * kev + math.sqrt(out[i] * variance) * normals[1, i], np.float32(0))


@kernel
def _poisson_quantile(mean: float, level: float) -> int:
    count, chance = 0, math.exp(-np.float64(mean))
    while level > chance and count < 4 * _FEW_PHOTONS:
        level -= chance
        count += 1
        chance *= mean / count
    return count
