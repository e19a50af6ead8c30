"""Scanning a volume with and without metal, and reconstructing the difference."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from cbctmar.grid import Grid
from cbctmar.methods import Projector, make_projector
from cbctmar.tomography.fdk import fdk

from ..paths import window_of
from ..phantom import MetalPart
from ..physics import ENERGIES_KEV, cross_sections
from ..spectrum import spectrum
from ..tissue import CORTEX_HU, split_tissue
from .fan import FanProjector
from .protocol import Protocol

_BINS = 10
_RAY_MM = 0.8
"""A thick slice is crossed by rays about this far apart, since metal that half fills it casts streaks."""


class VirtualScan:
    """A volume in HU under a protocol. Views are in mm of water, and results in water's attenuation."""

    def __init__(self, hu: np.ndarray, grid: Grid, protocol: Protocol, rng: Generator) -> None:
        self._grid, self._protocol, self._rng = grid, protocol, rng
        self._geometry = geometry = protocol.geometry(grid)
        self._projector: Projector = FanProjector() if protocol.beam == "fan" else make_projector("cpu")
        photons = spectrum(kv=protocol.kv, aluminium_mm=4, copper_mm=protocol.copper_mm) * ENERGIES_KEV
        # Bins of equal energy would lump together the few hard photons that get through metal.
        marks = np.cumsum(np.sqrt(photons))
        self._bins = (np.minimum(marks / marks[-1] * _BINS, _BINS - 1).astype(int) == np.c_[:_BINS]) * photons
        self._weights = (self._bins.sum(axis=1) / photons.sum()).astype(np.float32)

        water, bone = split_tissue(hu)
        water += (1 - protocol.bone_hardening) * (1 + CORTEX_HU / 1000) * bone
        tissues = {"water": water, "bone": protocol.bone_hardening * bone}
        tissues = {name: amount for name, amount in tissues.items() if name == "water" or amount.any()}
        self._mu = np.stack([self._attenuation(name) for name in tissues])
        self._tissue_mm = np.stack([self._projected(amount) for amount in tissues.values()], -1)
        self._signal = np.stack([np.exp(view @ -self._mu) @ self._weights for view in self._tissue_mm])

        depth = -np.log(self._signal[::4, :, :: max(geometry.shape[1] // 64, 1)])
        typical = float(np.exp(-np.mean(depth[depth >= 0.5 * np.quantile(depth, 0.98)])))
        self._scatter = np.float32(protocol.scatter * typical)
        # A ramp filter with an ordinary window turns the variance of the views into about this much.
        variance = len(geometry) * (protocol.noise_hu / 1000 * 0.02 * geometry.pixel[0]) ** 2 / 0.25
        self._photons = np.float32(max(1 / variance, 60) / typical)
        thickness = np.concatenate([[-20], np.linspace(0, 40, 200) ** 2])
        self._curve = -np.log(np.exp(np.outer(thickness, -self._mu[0])) @ self._weights), thickness
        self._mean_mu = -np.log(typical) / np.interp(-np.log(typical), *self._curve)

    def plain(self) -> np.ndarray:
        """The volume as this scanner would show it, with its noise, hardening and aliasing."""
        signal = self._blurred(self._signal) + self._scatter
        signal += np.sqrt(signal / self._photons) * self._rng.standard_normal(signal.shape, np.float32)
        return self._reconstructed(self._read(signal))

    def with_metal(self, metal: Sequence[MetalPart], box: tuple[slice, ...]) -> tuple[np.ndarray, np.ndarray]:
        """All that the metal adds to the volume; and within `box`, its share of each voxel as blurred."""
        shadow, path_mm = self._shadow(metal)
        shadow = self._blurred(shadow)
        behind = shadow > 1e-4
        before = self._signal[behind] + self._scatter
        after = before - self._signal[behind] * shadow[behind].clip(max=1)
        # The volume has its own noise, so only the variance that the metal adds is drawn.
        variance = after * (1 - after / before) / self._photons
        after += np.sqrt(variance) * self._rng.standard_normal(after.shape, np.float32)
        change = np.zeros_like(shadow)
        change[behind] = self._read(after) - self._read(before)
        if self._protocol.windmill and change.shape[1] > 1:
            turns = np.radians(self._geometry.angles_deg)[:, None] * self._rng.integers(2, 24)
            swing = self._protocol.windmill * np.sin(
                turns + self._rng.uniform(0, 3) * np.r_[: change.shape[1]]
            )
            change += np.gradient(change, axis=1) * swing[..., None].astype(np.float32)
        return self._reconstructed(change), self._reconstructed(self._blurred(path_mm), box)

    def _attenuation(self, material: str) -> np.ndarray:
        total = self._bins @ cross_sections(material).sum(axis=1)
        return (total / np.maximum(self._bins.sum(axis=1), 1e-30)).astype(np.float32)

    def _projected(self, amount: np.ndarray) -> np.ndarray:
        """The patient goes on beyond the first and last slices, where a cone's rays pass."""
        grid = self._grid
        extra = self._geometry.shape[0] - grid.size[2]
        longer = replace(grid, size=(*grid.size[:2], grid.size[2] + 2 * extra))
        return self._projector.forward(np.pad(amount, ((extra,), (0,), (0,)), "edge"), longer, self._geometry)

    def _shadow(self, metal: Sequence[MetalPart]) -> tuple[np.ndarray, np.ndarray]:
        """The share of each pixel's signal that the metal takes, and the mean path through it."""
        geometry, (rows, columns) = self._geometry, self._geometry.shape
        rays = int(np.clip(round(geometry.pixel[1] / _RAY_MM), 1, 4)), 2
        time = np.linspace(0, 2 * np.pi, len(geometry))
        sway = np.sin(self._rng.uniform(0.5, 3) * time + self._rng.uniform(0, 7)) / geometry.pixel[0]
        fine = replace(
            geometry.shifted(columns=self._protocol.motion_mm / 2 * sway),
            u=geometry.u / rays[1],
            v=geometry.v / rays[0],
            shape=(rows * rays[0], columns * rays[1]),
        )
        materials = sorted({part.material for part in metal})
        mu = np.stack([self._attenuation(name) - self._mu[0] for name in materials])
        windows = []
        for part in metal:
            corners, window = window_of(part.grid, fine)
            if self._protocol.beam == "fan":
                corners[:, 0] = 0
                window = fine.cropped(rows=(0, fine.shape[0]), columns=(0, window.shape[1]))
                window = window.shifted(columns=corners[:, 1])
            if 0 not in window.shape:
                paths = self._projector.forward(part.fraction, part.grid, window)
                windows.append((materials.index(part.material), corners, paths))

        shadow, path_mm = np.zeros((2, *self._signal.shape), np.float32)
        for view in range(len(geometry)):
            lengths = np.zeros((len(materials), *fine.shape), np.float32)
            for material, corners, paths in windows:
                (top, left), (height, width) = corners[view], paths.shape[1:]
                lengths[material, top : top + height, left : left + width] += paths[view]
            row, column = np.nonzero(lengths.any(axis=0))
            crossed, pixels = lengths[:, row, column].T, row // rays[0] * columns + column // rays[1]
            alone = np.exp(self._tissue_mm[view].reshape(rows * columns, -1)[pixels] @ -self._mu)
            taken = (alone * -np.expm1(crossed @ -mu)) @ self._weights / (alone @ self._weights)
            for image, values in ((shadow, taken), (path_mm, crossed.sum(axis=1))):
                image[view].flat = np.bincount(pixels, values, rows * columns) / (rays[0] * rays[1])
        return shadow, path_mm

    def _blurred(self, views: np.ndarray) -> np.ndarray:
        return ndimage.gaussian_filter1d(views, self._protocol.blur, truncate=3)

    def _read(self, signal: np.ndarray) -> np.ndarray:
        """The mm of water that the scanner takes a signal for."""
        floor = np.float32(self._protocol.floor) / self._photons
        depth = -np.log((signal + np.hypot(signal, floor)) / (2 + 2 * self._scatter) + floor / 10)
        depth = np.interp(depth, *self._curve) if self._protocol.linearised else depth / self._mean_mu
        return depth.astype(np.float32)

    def _reconstructed(self, views: np.ndarray, box: tuple[slice, ...] = (slice(None),) * 3) -> np.ndarray:
        protocol, grid = self._protocol, self._grid.cropped(box)
        if side := protocol.slice_blur:
            views = ndimage.correlate1d(views, [side, 1 - 2 * side, side], axis=1, mode="nearest")
        if protocol.sharpness:
            views = views + np.float32(protocol.sharpness) * (views - ndimage.gaussian_filter1d(views, 1.0))
        return fdk(views, self._geometry, grid, self._projector, window=protocol.window, masked=False)
