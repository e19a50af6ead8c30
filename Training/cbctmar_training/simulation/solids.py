"""Shapes as signed distances in mm, negative inside, and the ways to combine them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

_NEAR_MM = 2.0
"""Further than this from its box, a member of a union is not asked for its distance."""


@dataclass(frozen=True, eq=False)
class Solid:
    """`distance` takes float32 points (3, n). The solid lies between the corners `low` and `high`.

    Away from the surface the distance may be too small, but never much too large.
    """

    distance: Callable[[np.ndarray], np.ndarray]
    low: ArrayLike
    high: ArrayLike

    def __sub__(self, other: Solid) -> Solid:
        hole = union([other])
        return Solid(lambda p: np.maximum(self.distance(p), -hole.distance(p)), self.low, self.high)

    def __and__(self, other: Solid) -> Solid:
        low, high = np.maximum(self.low, other.low), np.minimum(self.high, other.high)
        return Solid(lambda p: np.maximum(self.distance(p), other.distance(p)), low, high)

    def grown(self, mm: float) -> Solid:
        """The surface moved outwards, or inwards by a negative amount."""
        return Solid(lambda p: self.distance(p) - mm, np.subtract(self.low, mm), np.add(self.high, mm))

    def placed(self, at: ArrayLike, rotation: ArrayLike | None = None) -> Solid:
        """The solid turned about the origin by a 3 x 3 matrix, then moved so that the origin is `at`."""
        turn = np.asarray(np.eye(3) if rotation is None else rotation, np.float32)
        shift = _column(at)
        corners = turn @ np.array(list(product(*np.stack([self.low, self.high], axis=1)))).T + shift
        return Solid(lambda p: self.distance(turn.T @ (p - shift)), corners.min(axis=1), corners.max(axis=1))

    def aimed(self, at: ArrayLike, direction: ArrayLike) -> Solid:
        """The solid with its origin `at` a point and its +z along `direction`."""
        return self.placed(at, frame_along(direction))


def union(solids: Sequence[Solid], *, blend: float = 0.0) -> Solid:
    """All the solids together, their seams rounded over `blend` mm."""
    boxes = [(_column(solid.low), _column(solid.high)) for solid in solids]

    def distance(points: np.ndarray) -> np.ndarray:
        nearest = np.full(points.shape[1], 1e4, np.float32)
        for solid, (low, high) in zip(solids, boxes, strict=True):
            own = np.maximum(low - points, points - high).max(axis=0)
            near = np.flatnonzero(own < _NEAR_MM + 2 * blend)
            own[near] = solid.distance(points.take(near, axis=1))
            seam = np.maximum(blend - np.abs(nearest - own), 0) ** 2 / (4 * blend) if blend else 0
            nearest = np.minimum(nearest, own) - seam
        return nearest

    lows, highs = np.array(boxes)[..., 0].transpose(1, 0, 2)
    return Solid(distance, lows.min(axis=0) - blend / 2, highs.max(axis=0) + blend / 2)


def ellipsoid(center: ArrayLike, radii: ArrayLike) -> Solid:
    """An ellipsoid with its axes along x, y and z; a ball if given one radius."""
    middle, scale = _column(center), _column(radii)

    def distance(points: np.ndarray) -> np.ndarray:
        scaled = (points - middle) / scale + 1e-6
        size = _length(scaled)
        return size * (size - 1) / _length(scaled / scale)

    return Solid(distance, (middle - scale)[:, 0], (middle + scale)[:, 0])


def box(center: ArrayLike, half: ArrayLike, *, rounding: float = 0.0) -> Solid:
    """A box of half-widths `half`, its edges rounded to a radius."""
    middle, reach = _column(center), _column(half)

    def distance(points: np.ndarray) -> np.ndarray:
        beyond = np.abs(points - middle) - (reach - np.float32(rounding))
        return _length(np.maximum(beyond, 0)) + np.minimum(beyond.max(axis=0), 0) - rounding

    return Solid(distance, (middle - reach)[:, 0], (middle + reach)[:, 0])


def rod(start: ArrayLike, end: ArrayLike, radius: float, end_radius: float | None = None) -> Solid:
    """A rod with round ends, tapering if given a second radius."""
    first, step = _column(start), _column(end) - _column(start)
    change = 0.0 if end_radius is None else float(end_radius - radius)
    share = step[:, 0] / max(float(np.sum(step**2)), 1e-9)

    def distance(points: np.ndarray) -> np.ndarray:
        offset = points - first
        along = np.clip(share @ offset, 0, 1)
        return _length(offset - step * along) - (float(radius) + change * along)

    widest = radius + max(change, 0)
    return Solid(distance, np.minimum(start, end) - widest, np.maximum(start, end) + widest)


def tube(points: ArrayLike, radii: ArrayLike) -> Solid:
    """Rods through (n, 3) points, with one radius or one for each point."""
    path = np.asarray(points)
    size = np.broadcast_to(radii, len(path))
    return union([rod(path[i], path[i + 1], size[i], size[i + 1]) for i in range(len(path) - 1)])


def cylinder(radius: float, start: float, stop: float) -> Solid:
    """A flat-ended cylinder about the z axis."""

    def distance(points: np.ndarray) -> np.ndarray:
        ends = np.maximum(float(start) - points[2], points[2] - float(stop))
        return np.maximum(_length(points[:2]) - float(radius), ends)

    return Solid(distance, (-radius, -radius, start), (radius, radius, stop))


def thread(*, core: float, crest: float, pitch: float, start: float, stop: float) -> Solid:
    """A helical thread about the z axis between two radii, tapering to a tip at `stop`."""
    core, depth, pitch, start, stop = map(float, (core, crest - core, pitch, start, stop))
    flank = float(np.hypot(1, 2.5 * depth / pitch))

    def distance(points: np.ndarray) -> np.ndarray:
        x, y, z = points
        turns = z / pitch - np.arctan2(y, x) / (2 * np.pi)
        tooth = np.maximum(1 - 2.5 * np.abs(turns - np.rint(turns)), 0)
        radial = _length(points[:2])
        side = (radial - core - depth * tooth) / flank
        tip = (radial - 0.5 * core - (stop - z)) * 0.707
        return np.maximum(np.maximum(side, tip), np.maximum(start - z, z - stop))

    return Solid(distance, (-crest, -crest, start), (crest, crest, stop))


def frame_along(direction: ArrayLike, outward: ArrayLike | None = None) -> np.ndarray:
    """A rotation that takes +z to `direction`, and +x as near to `outward` as it can."""
    z = np.divide(direction, np.linalg.norm(direction))
    y = np.cross(z, np.eye(3)[np.argmin(np.abs(z))] if outward is None else np.asarray(outward))
    y /= np.linalg.norm(y)
    return np.stack([np.cross(y, z), y, z], axis=1)


def _column(values: ArrayLike) -> np.ndarray:
    return np.broadcast_to(np.asarray(values, np.float32), 3)[:, None]


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->j", vectors, vectors))
