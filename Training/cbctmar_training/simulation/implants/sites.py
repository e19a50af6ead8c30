"""Where an implant goes: a stretch of bone, or a tooth."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from cbctmar.grid import Grid

from ..solids import frame_along

STATIONS_MM = np.linspace(-80, 80, 33)
_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_STEPS_MM = np.arange(0, 40, 0.5)
_BONE_HU = 140


@dataclass(frozen=True, eq=False)
class BoneSite:
    """A frame in a bone: its z runs along the bone and its x points to the side that the surgeon opens.

    `radii` is the distance to the bone's surface at each of `STATIONS_MM` and 24 angles from x.
    `skin_mm` is the distance to the skin along x.
    """

    center: np.ndarray
    frame: np.ndarray
    radii: np.ndarray
    skin_mm: float

    @classmethod
    def shaft(cls, *, radius: float, frame: np.ndarray, center: ArrayLike = (0.0, 0.0, 0.0)) -> BoneSite:
        """An ideal round shaft."""
        return cls(np.asarray(center), frame, np.full((len(STATIONS_MM), len(_ANGLES)), radius), radius + 20)

    def radius(self, z: float = 0.0, angle: float = 0.0) -> float:
        """The distance from the axis to the surface at a station, at an angle in radians from x."""
        around = [np.interp(z, STATIONS_MM, column) for column in self.radii.T]
        return float(np.interp(angle, _ANGLES, around, period=2 * np.pi))

    def surface(self, z: float, angle: float, lift: float = 0.0) -> np.ndarray:
        """The point `lift` mm above that surface, in the site's frame."""
        radius = self.radius(z, angle) + lift
        return np.array([radius * np.cos(angle), radius * np.sin(angle), z])

    @property
    def girth(self) -> float:
        """The bone's mean radius at the centre."""
        return float(self.radii[len(STATIONS_MM) // 2].mean())


class Skeleton:
    """The bones of a volume on a coarse grid, their marrow filled in."""

    def __init__(self, hu: np.ndarray, grid: Grid) -> None:
        step = max(round(1.5 / grid.spacing[0]), 1)
        self._origin, self._voxel = grid.origin, np.multiply(grid.spacing, step)
        coarse = hu[::step, ::step, ::step]
        # Capping the values before smoothing keeps dense cortex from spreading into the flesh.
        cancellous = ndimage.uniform_filter(np.minimum(coarse, 2 * _BONE_HU), (1, 3, 3)) > _BONE_HU
        bone = cancellous | (coarse > 2 * _BONE_HU)
        filled = _enclosed(bone, round(45 / self._voxel[0])) & (coarse > -400)
        self._bone = ndimage.uniform_filter(filled.astype(np.float32), 3)
        self._body = (coarse > -500).astype(np.float32)
        # Without any bone, implants go into whatever tissue there is.
        inside = self._bone > 0.6 if (self._bone > 0.6).any() else coarse >= min(coarse.max(), -500)
        self._points = np.argwhere(inside)[:, ::-1] * self._voxel + self._origin

    def site(self, rng: np.random.Generator, *, near: ArrayLike, within: float = 20.0) -> BoneSite:
        """A random site among the bone that lies no more than `within` mm beyond that nearest a point."""
        away = np.linalg.norm(self._points - near, axis=1)
        center = rng.choice(self._points[away <= away.min() + within])
        axis = np.array([0.0, 0.0, 1.0])
        for reach in (14.0, 18.0, 18.0):
            center = self._points[np.linalg.norm(self._points - center, axis=1) <= reach].mean(axis=0)
        center = self._points[np.linalg.norm(self._points - center, axis=1).argmin()]
        frame = frame_along(axis, (*rng.normal(size=2), 0.0))
        for _ in range(2):
            center, axis = self._centre_line(center, frame)
            frame = frame_along(axis, frame[:, 0])
        radii = self._radii(center, frame, STATIONS_MM)
        for outwards in (radii[len(radii) // 2 :], radii[len(radii) // 2 :: -1]):
            for station in np.flatnonzero(outwards[1:].mean(axis=1) < 2):
                outwards[station + 1] = outwards[station]
        radii = ndimage.gaussian_filter(np.maximum(radii, 2.5), (1.0, 0.6), mode=("nearest", "wrap"))
        flesh = self._sample(self._body, center + np.arange(150)[:, None] * frame[:, 0]) > 0.5
        return BoneSite(center, frame, radii, float(np.argmin(np.append(flesh, False))))

    def _centre_line(self, center: np.ndarray, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        stations = np.linspace(-20, 20, 9)
        radii = self._radii(center, frame, stations)
        seen = radii.mean(axis=1) > 2
        if seen.sum() < 3:
            return center, frame[:, 2]
        middles = 2 * radii @ np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1) / len(_ANGLES)
        slope, offset = np.polyfit(stations[seen], middles[seen], 1)
        return center + frame @ np.append(offset, 0), frame @ np.append(slope, 1)

    def _radii(self, center: np.ndarray, frame: np.ndarray, stations: np.ndarray) -> np.ndarray:
        rays = np.cos(_ANGLES)[:, None] * frame[:, 0] + np.sin(_ANGLES)[:, None] * frame[:, 1]
        starts = center + stations[:, None] * frame[:, 2]
        inside = self._sample(self._bone, starts[:, None, None] + rays[:, None] * _STEPS_MM[:, None]) > 0.5
        return np.cumprod(inside, axis=2).sum(axis=2) * _STEPS_MM[1]

    def _sample(self, volume: np.ndarray, points: np.ndarray) -> np.ndarray:
        index = np.moveaxis((points - self._origin) / self._voxel, -1, 0)[::-1]
        return ndimage.map_coordinates(volume, index, order=1)


def _enclosed(bone: np.ndarray, reach: int) -> np.ndarray:
    """Bone, and voxels that have bone within `reach` voxels in seven of their slice's eight directions."""
    _, rows, columns = bone.shape
    padded = np.pad(bone, ((0, 0), (reach, reach), (reach, reach)))
    sides = np.zeros(bone.shape, np.uint8)
    for down, right in set(product((-1, 0, 1), repeat=2)) - {(0, 0)}:
        seen = bone.copy()
        for step in range(1, round(reach / np.hypot(down, right)) + 1):
            seen |= padded[:, reach + down * step :, reach + right * step :][:, :rows, :columns]
        sides += seen
    return sides >= 7
