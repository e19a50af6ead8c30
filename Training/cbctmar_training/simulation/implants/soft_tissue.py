"""Devices that lie in soft tissue. Each builder draws its sizes and returns a solid about a site."""

import numpy as np
from numpy.random import Generator

from ..solids import Solid, box, cylinder, rod, tube, union
from .sites import BoneSite


def clips(rng: Generator, site: BoneSite, size: float) -> Solid:
    """Surgical clips: wires folded double."""
    parts = []
    for _ in range(rng.integers(1, 6)):
        length, radius = size * rng.uniform(4, 10), max(size * rng.uniform(0.25, 0.5), 0.25)
        clip = tube([(radius, 0, length / 2), (0, 0, -length / 2), (-radius, 0, length / 2)], radius)
        parts.append(clip.aimed(rng.normal(0, (7, 7, 3)), rng.normal(size=3)))
    return union(parts)


def coil(rng: Generator, site: BoneSite, size: float) -> Solid:
    """A wire wound into a ball, as in an aneurysm."""
    radius = size * rng.uniform(2, 6)
    points = rng.normal(size=(rng.integers(15, 36), 3))
    points *= radius * rng.uniform(0.6, 1, (len(points), 1)) / np.linalg.norm(points, axis=1, keepdims=True)
    return tube(points, rng.uniform(0.25, 0.45))


def seeds(rng: Generator, site: BoneSite, size: float) -> Solid:
    """Brachytherapy seeds, 4.5 by 0.8 mm, left along parallel needles."""
    parts = []
    for needle in size * rng.uniform(-20, 20, (rng.integers(3, 15), 2)):
        for z in 10 * np.arange(-1, 2) + rng.uniform(-5, 5):
            seed = rod((0, 0, -1.85), (0, 0, 1.85), 0.4)
            parts.append(seed.aimed((*needle + rng.normal(0, 1, 2), z), rng.normal((0, 0, 1), 0.2)))
    return union(parts)


def lead(rng: Generator, site: BoneSite, size: float) -> Solid:
    """A winding lead that ends in an electrode at the site, often with its pulse generator."""
    heading = rng.normal(size=3) + np.cumsum(rng.normal(0, 0.45, (10, 3)), axis=0)
    path = np.cumsum(9 * heading / np.linalg.norm(heading, axis=1, keepdims=True), axis=0)
    path -= path[0]
    parts = [
        tube(path, size * rng.uniform(0.35, 0.8)),
        rod(path[0], path[1] / 2, size * rng.uniform(0.8, 1.3)),
    ]
    if rng.random() < 0.4:
        half = size * np.array([20, 17, 3.5])
        can = box(0, half, rounding=0.85 * half[2]) - box((8, 0, 0), half - (9, 1.5, 0.6), rounding=1.0)
        parts.append(can.aimed(path[-1], (*rng.normal(size=2), 0.2)))
    return union(parts)


def port(rng: Generator, site: BoneSite, size: float) -> Solid:
    """An injection port: a cup on a flange, with a spout."""
    radius, height, wall = size * rng.uniform(7, 10), size * rng.uniform(8, 12), rng.uniform(1.2, 2.5)
    cup = cylinder(radius, 0, height) - cylinder(radius - wall, wall, height + 1)
    spout = rod((radius, 0, 2), (radius + 9, 0, 2), 1.1)
    return union([cup, cylinder(1.4 * radius, 0, wall), spout]).aimed((0, 0, 0), (1, 0, 0))
