"""Dental work. Each builder draws its sizes and returns a solid in the frame of a `Tooth`."""

from numpy.random import Generator

from ..anatomy.teeth import Tooth
from ..solids import Solid, cylinder, ellipsoid, rod, thread, union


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
