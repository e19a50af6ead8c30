"""Fine anatomy that a correction must not erase, and bright things that it must not take for metal."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from cbctmar.grid import Grid

from ..solids import ellipsoid, rod, tube, union
from .canvas import smooth_noise, stencil
from .teeth import Tooth

_AIR_HU = -900


def add_details(rng: Generator, hu: np.ndarray, grid: Grid, teeth: Sequence[Tooth] = ()) -> None:
    """Give the teeth their natural form and, each by chance, add the other things of this module."""
    add_natural_teeth(rng, hu, grid, teeth)
    before = hu.copy()
    for add, chance in ((add_air_cells, 0.2), (add_lung, 0.08), (add_iodine, 0.15), (add_cement, 0.15)):
        if rng.random() < chance:
            add(rng, hu, grid)
    np.copyto(hu, before, where=before < _AIR_HU)


def add_natural_teeth(rng: Generator, hu: np.ndarray, grid: Grid, teeth: Sequence[Tooth]) -> None:
    """Cusps, enamel that thins towards the neck, a pulp chamber, and some fillings that are not metal."""
    enamel, dentin = rng.uniform(2200, 5000), rng.uniform(1300, 2100)
    thickest, treated = rng.uniform(1.0, 2.4), rng.choice([0, 0.1, 0.3])
    for tooth in teeth:
        pose = tooth.center, tooth.frame
        crown = stencil(hu, grid, tooth.crown.grown(0.9).placed(*pose), detail=0.6)
        if crown.window.size:
            crown.fill(np.minimum(crown.window, 40), below=0.6)
            axes = zip(crown.grid.axes(), tooth.center, tooth.frame[:, 2], strict=True)
            rise = sum(np.float32((at - neck) * along) for at, neck, along in axes) / tooth.height
            cusps = smooth_noise(rng, crown.grid, 3.0)
            surface = 0.9 + (0.1 + 0.5 * np.clip(2 * rise - 1, 0, 1)) * cusps
            crown.fill(enamel * rng.uniform(0.9, 1.0) * (1 + 0.03 * cusps), below=surface)
            crown.fill(dentin, below=surface + np.clip(1.6 * rise, 0, 1) * thickest)
        stencil(hu, grid, tooth.roots().placed(*pose), detail=0.7).fill(dentin)
        chamber = ellipsoid((0, 0, 0.5), rng.uniform(0.1, 0.22) * np.array([tooth.width, tooth.depth, 14]))
        pulp = union([chamber, tooth.roots(girth=rng.uniform(0.15, 0.35))])
        is_filled = rng.random() < treated
        stencil(hu, grid, pulp.placed(*pose), detail=0.5).fill(rng.uniform(2500, 5000) if is_filled else 60)
        if rng.random() < treated:
            composite = (
                ellipsoid((rng.normal(), 0, 0.8 * tooth.height), rng.uniform(1.5, 3.5, 3)) & tooth.crown
            )
            stencil(hu, grid, composite.placed(*pose), detail=0.5).fill(rng.uniform(2000, 4500))


def add_air_cells(rng: Generator, hu: np.ndarray, grid: Grid) -> None:
    """A knob of dense bone full of air cells, like the mastoid."""
    knob = stencil(hu, grid, ellipsoid(somewhere(rng, hu, grid, 200), rng.uniform(7, 18, 3)))
    if knob.window.size:
        knob.fill(rng.uniform(1200, 2600))
        septa = np.abs(smooth_noise(rng, knob.grid, rng.uniform(2.5, 6))) - rng.uniform(0.15, 0.5)
        knob.fill(np.interp(septa, (-0.1, 0.1), (1400, -1000)), below=rng.uniform(1, 4))


def add_lung(rng: Generator, hu: np.ndarray, grid: Grid) -> None:
    """A lobe of lung with a tree of vessels."""
    hilum, radii = somewhere(rng, hu, grid, -200), rng.uniform(15, 35, 3)
    lobe = ellipsoid(hilum, radii)
    stencil(hu, grid, lobe).fill(rng.uniform(-900, -750))
    ends, branches = [(hilum, rng.normal(0, (1, 1, 0.3))) for _ in range(3)], []
    for radius in (2.0, 1.3, 0.8, 0.5):
        starts, ends = ends, []
        for start, heading in starts:
            end = start + heading / np.linalg.norm(heading) * radii.mean() / 3.5
            branches.append(rod(start, end, radius, 0.7 * radius))
            ends += [(end, (end - start) / radii.mean() * 3.5 + rng.normal(0, 0.5, 3)) for _ in range(2)]
    stencil(hu, grid, union(branches) & lobe, detail=0.7).fill(40)


def add_iodine(rng: Generator, hu: np.ndarray, grid: Grid) -> None:
    """Vessels or a pool of contrast agent."""
    for _ in range(rng.integers(1, 4)):
        steps = rng.normal((0, 0, 10), 5, (8, 3))
        path = np.cumsum(steps, axis=0)
        vessel = tube(path - path[4] + somewhere(rng, hu, grid, -200), np.exp(rng.uniform(0, 2.3)))
        stencil(hu, grid, vessel, detail=0.8).fill(np.exp(rng.uniform(np.log(300), np.log(3500))))


def add_cement(rng: Generator, hu: np.ndarray, grid: Grid) -> None:
    """Mottled bone cement, or stones and calcifications when it is small."""
    for _ in range(rng.integers(1, 4)):
        radii = np.exp(rng.uniform(0.5, 2.6)) * rng.uniform(0.7, 1.3, 3)
        lump = stencil(hu, grid, ellipsoid(somewhere(rng, hu, grid, rng.choice([-200, 200])), radii))
        if lump.window.size:
            mottle, edge = (smooth_noise(rng, lump.grid, mm) for mm in (rng.uniform(1, 3), 4.0))
            density = rng.uniform(1000, 3800) * (1 + rng.uniform(0, 0.2) * mottle)
            lump.fill(density, below=0.12 * radii.min() * (1.5 + edge).clip(min=0))


def add_inserts(rng: Generator, hu: np.ndarray, grid: Grid) -> None:
    """Even balls, shells and rods of one dense material, as in a test object. Often they stand in a row."""
    density, radius, wall = rng.uniform(800, 4500), np.exp(rng.uniform(0.3, 2.4)), rng.uniform(0.15, 1.2)
    core, length = rng.uniform(0, density), rng.choice([0, 0, 60])
    place, heading, bend = somewhere(rng, hu, grid, -200), rng.uniform(0, 7), rng.normal(0, 0.35)
    for number in range(rng.integers(1, 9)):
        insert = stencil(
            hu, grid, rod(place - (0, 0, length), place + np.array([0, 0, length]), radius), detail=0.6
        )
        insert.fill(density)
        insert.fill(core, below=wall * radius)
        turn = heading + number * bend
        place = place + radius * rng.uniform(1.9, 3) * np.array([np.cos(turn), np.sin(turn), 0])


def somewhere(rng: Generator, hu: np.ndarray, grid: Grid, above_hu: float) -> np.ndarray:
    """A point in tissue above `above_hu`, or in the densest there is."""
    some = hu[::2, ::3, ::3]
    return (
        rng.choice(np.argwhere(some >= min(above_hu, some.max())))[::-1] * (3, 3, 2) * grid.spacing
        + grid.origin
    )
