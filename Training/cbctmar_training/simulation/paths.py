"""How much of each material every ray crosses, by the engine's projector."""

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from cbctmar.boxes import bounding_box
from cbctmar.geometry import Geometry
from cbctmar.grid import Grid
from cbctmar.methods import Projector

from .phantom import MetalPart, Phantom
from .physics import MATERIALS
from .tissue import BONE_FROM_HU, split_tissue
from .voxels import binned_part

DISPLACEMENT_VOXEL_MM = 1.2


class MetalPaths(NamedTuple):
    """What the implants change in one window of one view."""

    window: tuple[slice, slice]
    materials: list[int]
    """Their places in `MATERIALS`."""
    metal_mm: np.ndarray
    """[material, row, column], with several rays a pixel along both directions."""
    displaced_mm: np.ndarray
    """[water or bone, row, column]."""


@dataclass(frozen=True)
class _Shadow:
    """One part in a window of fixed size that follows it from view to view."""

    material: int
    corners: np.ndarray
    metal_mm: np.ndarray
    displaced_per_mm: np.ndarray


@dataclass(frozen=True)
class Paths:
    """The path lengths in a run of views. `water_mm` and `bone_mm` are those without the metal."""

    water_mm: np.ndarray
    bone_mm: np.ndarray
    rays: int
    shadows: list[_Shadow]

    def metal(self, view: int) -> MetalPaths | None:
        """The implants in one view, or None if there are none."""
        if not self.shadows:
            return None
        starts = np.array([shadow.corners[view] for shadow in self.shadows])
        stops = starts + [shadow.displaced_per_mm.shape[2:] for shadow in self.shadows]
        low, high, rays = starts.min(axis=0), stops.max(axis=0), self.rays
        materials = sorted({shadow.material for shadow in self.shadows})
        metal = np.zeros((len(materials), *(high - low) * rays), np.float32)
        displaced = np.zeros((2, *high - low), np.float32)
        for shadow, (top, left), (bottom, right) in zip(self.shadows, starts - low, stops - low, strict=True):
            own = shadow.metal_mm[view]
            metal[
                materials.index(shadow.material), top * rays : bottom * rays, left * rays : right * rays
            ] += own
            displaced[:, top:bottom, left:right] += pixel_means(own, rays) * shadow.displaced_per_mm[:, view]
        return MetalPaths((slice(low[0], high[0]), slice(low[1], high[1])), materials, metal, displaced)


class RayTracer:
    """A phantom, split into materials once and then projected."""

    def __init__(self, phantom: Phantom, pixel_at_axis: float, projector: Projector) -> None:
        self._projector = projector
        self._grid = phantom.grid
        self._water, bone = split_tissue(phantom.hu)
        box = bounding_box(phantom.hu > BONE_FROM_HU, margin=1)
        self._bone = box and (np.ascontiguousarray(bone[box]), phantom.grid.cropped(box))
        # Intensities are averaged over a pixel that metal half covers, not path lengths. That makes streaks.
        finest = min((min(part.grid.spacing) for part in phantom.metal), default=np.inf)
        self._rays = 2 if pixel_at_axis > 1.25 * finest else 1
        self._parts = [binned_part(part, pixel_at_axis / self._rays) for part in phantom.metal]
        self.coarse_parts = tuple(binned_part(part, DISPLACEMENT_VOXEL_MM) for part in self._parts)
        self._displaced = [_displaced_tissue(part, phantom) for part in self.coarse_parts]

    def paths(self, geometry: Geometry) -> Paths:
        """The path lengths in these views."""
        forward = self._projector.forward
        water = forward(self._water, self._grid, geometry)
        bone = forward(*self._bone, geometry) if self._bone else np.zeros_like(water)
        shadows = []
        for part, coarse, displaced in zip(self._parts, self.coarse_parts, self._displaced, strict=True):
            corners, window = window_of(part.grid, geometry)
            if 0 in window.shape:
                continue
            rays = self._rays
            shape = window.shape[0] * rays, window.shape[1] * rays
            fine = replace(window, u=window.u / rays, v=window.v / rays, shape=shape)
            amounts = np.stack([forward(tissue, coarse.grid, window) for tissue in displaced])
            amounts /= np.maximum(forward(coarse.fraction, coarse.grid, window), 1e-6)
            metal = forward(part.fraction, part.grid, fine)
            shadows.append(_Shadow(MATERIALS.index(part.material), corners, metal, amounts))
        return Paths(water, bone, self._rays, shadows)


def pixel_means(values: np.ndarray, rays: int) -> np.ndarray:
    """The mean over each pixel's `rays` x `rays` values."""
    return np.mean([values[i::rays, j::rays] for i, j in product(range(rays), repeat=2)], axis=0)


def _displaced_tissue(part: MetalPart, phantom: Phantom) -> list[np.ndarray]:
    """The water and the bone whose place the part takes, on the part's grid."""
    inside = np.nonzero(part.fraction)
    points = part.grid.origin + np.stack(inside[::-1], axis=1) * part.grid.spacing
    indices = ((points - phantom.grid.origin) / phantom.grid.spacing).T[::-1]
    hu = ndimage.map_coordinates(phantom.hu, indices, np.float32, order=1, cval=-1000)
    volumes = np.zeros((2, *part.grid.shape), np.float32)
    for volume, amount in zip(volumes, split_tissue(hu), strict=True):
        volume[inside] = amount * part.fraction[inside]
    return list(volumes)


def window_of(grid: Grid, geometry: Geometry) -> tuple[np.ndarray, Geometry]:
    """The first (row, column) in each view, and the geometry, of a window that holds the grid's shadow."""
    shadow = geometry.project(list(product(*np.transpose(grid.bounds))))
    low = np.clip(np.floor(shadow.min(axis=1)) - 1, 0, geometry.shape).astype(int)
    high = np.clip(np.ceil(shadow.max(axis=1)) + 2, 0, geometry.shape).astype(int)
    size = (high - low).max(axis=0)
    corners = np.minimum(low, geometry.shape - size)
    window = geometry.cropped(rows=(0, size[0]), columns=(0, size[1]))
    return corners, window.shifted(rows=corners[:, 0], columns=corners[:, 1])
