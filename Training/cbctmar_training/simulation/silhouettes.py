"""Exact path lengths through simple solids, drawn straight onto a detector with parallel rays."""

from dataclasses import dataclass, replace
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
    bone_mm: float = 10.0
    """The radius of the bone that runs there."""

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
        return replace(self, row=row, column=column, angle=self.angle + turn)


def _root(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(values, 0))


def _cut(half_depth: np.ndarray, along: np.ndarray, length: float, tilt: float) -> np.ndarray:
    """The path through a prism with flat ends, whose axis leaves the detector's plane by `tilt` radians."""
    cos, sin = float(np.cos(tilt)), max(float(np.sin(tilt)), 1e-3)
    middle, reach, end = along * (sin / cos + cos / sin), half_depth / cos, length / 2 / sin
    return np.maximum(np.minimum(reach, end - middle) - np.maximum(-reach, -end - middle), 0)


def ellipsoid(pose: Pose, radius: float, elongation: float = 1.0) -> np.ndarray:
    along, across = pose.axes
    return 2 * _root(float(radius) ** 2 - (along / elongation) ** 2 - across**2)


def rod(pose: Pose, radius: float, length: float, *, tilt: float = 0.0, bore: float = 0.0) -> np.ndarray:
    """A cylinder. `bore` is the hollow share of its radius."""
    along, across = pose.axes
    path = _cut(_root(radius**2 - across**2), along, length, tilt)
    return path - _cut(_root((radius * bore) ** 2 - across**2), along, length, tilt) if bore else path


def slab(pose: Pose, width: float, length: float, thickness: float) -> np.ndarray:
    """A bar with round corners."""
    along, across = pose.axes
    ends = np.maximum(np.abs(along) - (length - width) / 2, 0) ** 2
    return (ends**2 + (across**2) ** 2 < (width / 2) ** 4) * np.float32(thickness)


def random_solid(rng: np.random.Generator, pose: Pose) -> np.ndarray:
    """The path in mm through a bead, a rod or a block of an implant's size, along one ray a pixel."""
    thinnest = max(0.25, 0.55 * pose.pixel_mm)
    tilt = float(np.arcsin(rng.random())) * 0.98 * (rng.random() < 0.6)
    match rng.choice(5, p=[0.33, 0.05, 0.33, 0.17, 0.12]):
        case 0:
            elongation = rng.uniform(1, 2) if rng.random() < 0.4 else 1.0
            return ellipsoid(pose, log_uniform(rng, 1.6 * thinnest, 7), elongation)
        case 1:
            return ellipsoid(pose, rng.uniform(7, 28), rng.uniform(1, 1.3))
        case 2:
            bore = rng.uniform(0.2, 0.6) * (rng.random() < 0.25)
            return rod(pose, log_uniform(rng, 1, 8), log_uniform(rng, 6, 300), tilt=tilt, bore=bore)
        case 3:
            return rod(pose, log_uniform(rng, thinnest, 1.4), log_uniform(rng, 10, 200))
        case _:
            width = log_uniform(rng, 3, 45)
            return slab(pose, width, width * log_uniform(rng, 1, 5), log_uniform(rng, 1.5, 30))


def random_body(rng: np.random.Generator, pose: Pose) -> np.ndarray:
    """Line integrals of a metal-free phantom: plastic or water, with cavities, bones and teeth."""
    water, radius = rng.uniform(0.016, 0.028), log_uniform(rng, 15, 130)
    radius = max(radius, pose.pixel_mm * pose.shape[0] / 6)
    centre = pose.moved(rng.normal(0, radius / 2), rng.normal(0, radius / 2), rng.uniform(0, np.pi))
    match rng.integers(5):
        case 0 | 1:
            view = water * ellipsoid(centre, radius, rng.uniform(1, 2))
        case 2 | 3:
            view = water * rod(centre, radius, radius * log_uniform(rng, 1, 8), tilt=rng.uniform(0, 0.15))
        case _:
            view = water * slab(centre, 2 * radius, radius * rng.uniform(2, 5), radius * rng.uniform(0.3, 2))
    inside = np.minimum(view * 4, 1)
    if rng.random() < 0.3:  # Printed plastic is a lattice of thin walls.
        phase = centre.axes[rng.integers(2)] / log_uniform(rng, 1.5, 12)
        walls = np.abs(phase - np.rint(phase)) < rng.uniform(0.08, 0.3)
        view *= 1 - np.float32(log_uniform(rng, 0.03, 0.4)) * ~walls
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
