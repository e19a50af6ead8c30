"""Dental work. Each builder draws its sizes and returns a solid in the frame of a `Tooth`."""

import numpy as np
from numpy.random import Generator

from ..anatomy.teeth import Tooth
from ..solids import Solid, box, cylinder, ellipsoid, rod, thread, tube, union

_ARCH_RADIUS_MM = 30.0


def filling(rng: Generator, tooth: Tooth, size: float) -> Solid:
    """A cavity opened from the biting surface, now and then down one side."""
    radii = size * rng.uniform(0.5, 0.75, 3) * (tooth.width / 2, tooth.depth / 2, 0.65 * tooth.height)
    cavities = [ellipsoid((0, 0, 0.85 * tooth.height), radii)]
    if rng.random() < 0.5:
        side = rng.choice([-0.38, 0.38]) * tooth.width
        cavities.append(ellipsoid((side, 0, 0.6 * tooth.height), (1.8, radii[1], 0.4 * tooth.height)))
    return union(cavities) & tooth.crown


def crown(rng: Generator, tooth: Tooth, size: float) -> Solid:
    shell = tooth.crown.grown(0.1) - tooth.crown.grown(-size * rng.uniform(0.6, 1.2))
    return shell & cylinder(20, 0.6, 20)


def post(rng: Generator, tooth: Tooth, size: float) -> Solid:
    """A tapered post in the root canal, under a core."""
    pin = rod((0, 0, 2), (0, 0, -tooth.root * rng.uniform(0.5, 0.75)), 0.95 * size, 0.5 * size)
    return union([pin, ellipsoid((0, 0, 0.4 * tooth.height), (0.25 * tooth.width, 0.25 * tooth.depth, 2.5))])


def fixture(rng: Generator, tooth: Tooth, size: float) -> Solid:
    """A threaded implant in place of the root, with its abutment."""
    crest = size * rng.uniform(1.7, 2.4)
    screw = thread(core=crest - 0.35, crest=crest, pitch=0.8, start=0, stop=rng.uniform(8, 13))
    return union([screw.aimed(0, (0, 0, -1)), rod((0, 0, 0), (0, 0, 0.55 * tooth.height), crest * 0.9, 1.3)])


def bridge(rng: Generator, tooth: Tooth, size: float) -> Solid:
    """Two crowns that carry a solid false tooth in this one's place."""
    pontic = tooth.crown.grown(-rng.uniform(0.2, 1.2))
    sides = [_along_arch(tooth, side * tooth.width) for side in (-1, 1)]
    bar = tube(
        [np.add(at, (0, 0, tooth.height / 2)) for at in (sides[0] / 1.6, (0, 0, 0), sides[1] / 1.6)], 1.5
    )
    return union([pontic, bar, *(crown(rng, tooth, size).placed(at) for at in sides)])


def braces(rng: Generator, tooth: Tooth, size: float) -> Solid:
    """Brackets on this tooth and its neighbours, joined by an arch wire."""
    reach = rng.integers(2, 5)
    front = np.array([0, -_tongue(tooth) * (tooth.depth / 2 + 0.8), tooth.height / 2])
    places = [_along_arch(tooth, 7.5 * step) + front for step in range(-reach, reach + 1)]
    brackets = [box(at, size * np.array([1.6, 0.8, 1.5]), rounding=0.3) for at in places]
    return union([tube(places, 0.3), *brackets])


def _along_arch(tooth: Tooth, mm: float) -> np.ndarray:
    """The point so far along a dental arch that curves towards the tongue."""
    turn = mm / _ARCH_RADIUS_MM
    return _ARCH_RADIUS_MM * np.array([np.sin(turn), _tongue(tooth) * (1 - np.cos(turn)), 0])


def _tongue(tooth: Tooth) -> int:
    """The side along y on which the tongue lies: it differs between the lower and the upper jaw."""
    return 1 if tooth.frame[2, 2] > 0 else -1
