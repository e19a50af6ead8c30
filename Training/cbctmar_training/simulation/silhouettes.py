"""Exact path lengths through simple solids, drawn straight onto a detector with parallel rays."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


@dataclass(frozen=True)
class Pose:
    """A place on a detector of `shape` pixels, each `pixel_mm` wide, and a direction there in radians."""

    shape: tuple[int, int]
    pixel_mm: float
    row: float
    column: float
    angle: float

    @cached_property
    def axes(self) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's distance in mm along the direction and across it."""
        y = (np.arange(self.shape[0], dtype=np.float32)[:, None] - float(self.row)) * self.pixel_mm
        x = (np.arange(self.shape[1], dtype=np.float32) - float(self.column)) * self.pixel_mm
        cos, sin = float(np.cos(self.angle)), float(np.sin(self.angle))
        return x * cos + y * sin, y * cos - x * sin

    def moved(self, along_mm: float = 0.0, across_mm: float = 0.0, turn: float = 0.0) -> "Pose":
        cos, sin = np.cos(self.angle) / self.pixel_mm, np.sin(self.angle) / self.pixel_mm
        row, column = (
            self.row + along_mm * sin + across_mm * cos,
            self.column + along_mm * cos - across_mm * sin,
        )
        return Pose(self.shape, self.pixel_mm, row, column, self.angle + turn)


def _root(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(values, 0))


def _cut(half_depth: np.ndarray, along: np.ndarray, length: float, tilt: float) -> np.ndarray:
    """The path through a prism with flat ends, whose axis leaves the detector's plane by `tilt` radians."""
    cos, sin = float(np.cos(tilt)), max(float(np.sin(tilt)), 1e-3)
    middle, reach, end = along * (sin / cos + cos / sin), half_depth / cos, length / 2 / sin
    return np.maximum(np.minimum(reach, end - middle) - np.maximum(-reach, -end - middle), 0)


def ellipsoid(pose: Pose, radius: float, elongation: float = 1.0) -> np.ndarray:
    along, across = pose.axes
    return 2 * _root(radius**2 - (along / elongation) ** 2 - across**2)


def rod(
    pose: Pose,
    radius: float,
    length: float,
    *,
    tilt: float = 0.0,
    bore: float = 0.0,
    bend: float = 0.0,
    taper: float = 0.0,
) -> np.ndarray:
    """A cylinder. `bore` is the hollow share of its radius and `bend` its curvature per mm.

    `taper` is the share by which its radius grows from the middle to one end.
    """
    along, across = pose.axes
    across = (across - bend / 2 * along**2) ** 2
    outer = np.maximum(radius + along * (2 * taper * radius / length), 0) ** 2
    path = _cut(_root(outer - across), along, length, tilt)
    return path - _cut(_root(outer * bore**2 - across), along, length, tilt) if bore else path


def screw(pose: Pose, radius: float, length: float) -> np.ndarray:
    """A threaded shaft with a point and a head, seen from the side."""
    along, across = pose.axes
    phase = along / (0.7 * radius) + np.sign(across) / 4
    thread = radius * (0.62 + 0.76 * np.abs(phase - np.rint(phase)))
    outline = np.clip(np.minimum(thread, (length / 2 - along) * 0.8), 0, None) * (along > -length / 2)
    return np.maximum(
        2 * _root(outline**2 - across**2), ellipsoid(pose.moved(-length / 2), 1.6 * radius, 0.6)
    )


def slab(
    pose: Pose, width: float, length: float, thickness: float, *, hole: float = 0.0, bend: float = 0.0
) -> np.ndarray:
    """A bar with round corners, and a row of holes that are `hole` of its width across."""
    along, across = pose.axes
    across = across - bend / 2 * along**2
    ends = np.maximum(np.abs(along) - (length - width) / 2, 0) ** 2
    inside = ends**2 + (across**2) ** 2 < (width / 2) ** 4
    phase = along / (1.2 * width)
    solid = ((phase - np.rint(phase)) * (1.2 * width)) ** 2 + across**2 >= (hole * width / 2) ** 2
    return (inside & solid) * np.float32(thickness)


def ring(pose: Pose, radius: float, wire_radius: float, flatness: float) -> np.ndarray:
    """A loop of wire, seen so that its short axis is `flatness` of its long one."""
    along, across = pose.axes
    level = np.sqrt(along**2 + (across / flatness) ** 2) + 1e-6
    slope = np.sqrt(along**2 + (across / flatness**2) ** 2) / level + 1e-6
    return 2 * _root(wire_radius**2 - ((level - radius) / slope) ** 2)


def random_metal(rng: np.random.Generator, pose: Pose) -> np.ndarray:
    """The path in mm through something of an implant's shape and size."""
    thinnest = max(0.25, 0.55 * pose.pixel_mm)
    tilt = float(np.arcsin(rng.random())) * 0.98 * (rng.random() < 0.6)
    match rng.choice(8, p=[0.15, 0.2, 0.15, 0.08, 0.22, 0.04, 0.1, 0.06]):
        case 0:
            elongation = rng.uniform(1, 2) if rng.random() < 0.4 else 1.0
            return ellipsoid(pose, log_uniform(rng, 1.6 * thinnest, 7), elongation)
        case 1:
            bore = rng.uniform(0.2, 0.6) * (rng.random() < 0.25)
            return rod(pose, log_uniform(rng, 1, 8), log_uniform(rng, 6, 300), tilt=tilt, bore=bore)
        case 2:
            bend = rng.normal(0, 0.02) * (rng.random() < 0.3)
            return rod(pose, log_uniform(rng, thinnest, 1.4), log_uniform(rng, 10, 200), bend=bend)
        case 3:
            return screw(pose, log_uniform(rng, 1, 4), rng.uniform(12, 80))
        case 4:
            return _fixation(rng, pose)
        case 5:
            return ring(pose, rng.uniform(6, 30), log_uniform(rng, thinnest, 1.5), rng.uniform(0.2, 1))
        case 6:
            radius, length = rng.uniform(4, 10), rng.uniform(50, 160)
            pose = pose.moved(-length / 2 * rng.random())
            stem = rod(pose, radius, length, taper=rng.uniform(0, 0.6), bend=rng.normal(0, 0.004))
            head = ellipsoid(pose.moved(length / 2, rng.normal(0, 6)), rng.uniform(10, 28))
            return np.maximum(stem, head)
        case _:
            width = log_uniform(rng, 3, 45)
            return slab(pose, width, width * log_uniform(rng, 1, 5), log_uniform(rng, 1.5, 30))


def _fixation(rng: np.random.Generator, pose: Pose) -> np.ndarray:
    """A plate, face on or edge on, or a nail, and the screws through it."""
    length, bend, radius = rng.uniform(50, 260), rng.normal(0, 0.001), rng.uniform(1.1, 2.6)
    reach, offset = rng.uniform(14, 45), 0.5
    match rng.integers(3):
        case 0:
            hole = rng.uniform(0.3, 0.5)
            path = slab(pose, rng.uniform(7, 18), length, rng.uniform(1.5, 5), hole=hole, bend=bend)
            reach *= rng.uniform(0.1, 0.7)
        case 1:
            path = slab(pose, rng.uniform(2, 7), length, rng.uniform(5, 14), bend=bend)
        case _:
            path = rod(pose, rng.uniform(3.5, 7), length, bore=rng.uniform(0, 0.55), bend=bend)
            offset = 0.1
    step = rng.uniform(10, 22)
    for place in (rng.choice(np.arange(-3, 4), rng.integers(1, 5), replace=False) * step).tolist():
        if abs(place) < length / 2:
            at = pose.moved(place, bend / 2 * place**2, rng.normal(np.pi / 2, 0.15)).moved(offset * reach)
            path = np.maximum(path, screw(at, radius, reach))
    return path


def random_body(rng: np.random.Generator, pose: Pose) -> np.ndarray:
    """Line integrals of a metal-free phantom: plastic or water, with cavities, bones and teeth."""
    water, radius = rng.uniform(0.016, 0.028), log_uniform(rng, 15, 130)
    centre = pose.moved(rng.normal(0, radius / 2), rng.normal(0, radius / 2), rng.uniform(0, np.pi))
    match rng.integers(5):
        case 0 | 1:
            view = water * ellipsoid(centre, radius, rng.uniform(1, 2))
        case 2 | 3:
            view = water * rod(centre, radius, radius * log_uniform(rng, 1, 8), tilt=rng.uniform(0, 0.15))
        case _:
            view = water * slab(centre, 2 * radius, radius * rng.uniform(2, 5), radius * rng.uniform(0.3, 2))
    inside = np.minimum(view * 4, 1)
    spread = min(radius / 2, pose.pixel_mm * pose.shape[0] / 3)
    for _ in range(rng.integers(5)):
        at = pose.moved(rng.normal(0, spread), rng.normal(0, spread), rng.uniform(0, np.pi))
        size, excess = log_uniform(rng, 2, min(22, radius / 2)), water * rng.uniform(-1, 2)
        tilt = float(np.arcsin(rng.random())) * 0.9 * (rng.random() < 0.4)
        match rng.integers(4):
            case 0:
                insert = excess * ellipsoid(at, size, rng.uniform(1, 2))
            case 1:
                insert = excess * rod(at, size, min(size * log_uniform(rng, 2, 30), 2 * radius), tilt=tilt)
            case 2:
                cortex = water * rng.uniform(1, 2.4)
                insert = cortex * rod(at, max(size, 4), 300, tilt=tilt / 2, bore=rng.uniform(0.4, 0.9))
            case _:
                step = rng.uniform(2, 9)
                teeth = [ellipsoid(at.moved(0, step * n), rng.uniform(3, 5), 2.2) for n in range(-2, 3)]
                insert = water * rng.uniform(1, 2.8) * np.sum(teeth, axis=0)
        view += insert * inside
    return np.maximum(view, 0)
