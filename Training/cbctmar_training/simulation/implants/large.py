"""Large constructs. Each builder draws its sizes and returns a solid in the frame of a `BoneSite`."""

import numpy as np
from numpy.random import Generator

from ..solids import Solid, box, cylinder, ellipsoid, rod, tube, union
from .orthopaedic import bone_screw
from .sites import BoneSite


def pedicle_screws(rng: Generator, site: BoneSite, size: float) -> Solid:
    """Pairs of screws that meet in the vertebral bodies at the site, under two rods on its x side."""
    diameter, length = size * rng.uniform(5, 6.5), size * rng.uniform(36, 46)
    apart, behind = size * rng.uniform(15, 22), length - 8
    count = rng.integers(2, 5)
    levels = rng.uniform(22, 32) * (np.arange(count) - count // 2)
    parts = []
    for side in (-1, 1):
        heads = np.array([(behind + rng.normal(0, 1.5), side * apart, z) for z in levels])
        for head in heads:
            inwards = (-1, -side * rng.uniform(0.1, 0.35), rng.normal(0, 0.1))
            tulip = cylinder(1.05 * diameter, -2 * diameter, 0) - cylinder(0.35 * diameter, -15, -9)
            parts.append(union([bone_screw(diameter=diameter, length=length), tulip]).aimed(head, inwards))
        line = heads + np.array([diameter, side * 0.2 * diameter, 0])
        line[[0, -1], 2] += (-10, 10)
        parts.append(tube(line, rng.uniform(2.4, 3.1)))
    return union(parts)


def hip(rng: Generator, site: BoneSite, size: float) -> Solid:
    """A solid head at the site, most often in a cup, on a stem that runs down its x side."""
    radius = size * rng.uniform(14, 24)
    shoulder = np.array([30, 0, -28]) * size
    stem = tube([shoulder, shoulder + np.array([6, 0, -35]), shoulder + np.array([8, 0, -110])], [10, 7, 4])
    parts = [ellipsoid(0, radius), rod((0, 0, 0), shoulder, 6 * size, 7.5 * size), stem]
    if rng.random() < 0.7:
        inner = radius + rng.uniform(0.5, 7)
        cup = (ellipsoid(0, inner + rng.uniform(2.5, 5)) - ellipsoid(0, inner)) & cylinder(40, 0, 40)
        parts.append(cup.aimed((0, 0, 0), (-1, rng.normal(0, 0.3), 1.1)))
    return union(parts)


def two_hips(rng: Generator, site: BoneSite, size: float) -> Solid:
    """One hip at the site, and the other across the pelvis from it, against its x."""
    other = hip(rng, site, size).placed((-size * rng.uniform(140, 180), 0, 0), np.diag([-1, 1, 1]))
    return union([hip(rng, site, size), other])


def blocks(rng: Generator, site: BoneSite, size: float) -> Solid:
    """Balls, bars and boxes of any size, as in a test object."""
    parts = []
    for _ in range(rng.integers(1, 4)):
        half = size * np.exp(rng.uniform(0, 2.7)) * rng.uniform(0.6, 1.4, 3)
        shapes = ellipsoid(0, half[0]), cylinder(half[0] / 2, -40, 40), box(0, half, rounding=half.min() / 2)
        parts.append(shapes[rng.integers(3)].aimed(rng.normal(0, (16, 16, 3)), rng.normal((0, 0, 1), 0.5)))
    return union(parts)
