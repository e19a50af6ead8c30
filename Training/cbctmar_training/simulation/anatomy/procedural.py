"""Limbs and jaws made of solids, for when there is no CT."""

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from cbctmar.grid import Grid

from ..solids import Solid, box, ellipsoid, frame_along, rod, tube, union
from .canvas import Stencil, smooth_noise, stencil
from .teeth import TOOTH_SIZES_MM, Tooth


def limb(rng: Generator, grid: Grid, *, margin_mm: float = 2.0, cortex_hu: float | None = None) -> np.ndarray:
    """One or two long bones in muscle and fat, meeting others at a joint."""
    hu, room, length = _air(grid, margin_mm)
    cortex_hu = cortex_hu or rng.uniform(1300, 1900)
    radius = min(rng.uniform(35, 70), room / 1.15)
    turn = _turn(rng, tilt=2)
    joint = rng.uniform(-0.6, 0.6) * length
    flesh = [
        rod((*rng.normal(0, 0.04 * radius, 2), -length), (0, 0, length), *radius * rng.uniform(0.78, 1, 2))
        for _ in range(3)
    ]
    soft_tissue(rng, hu, grid, union(flesh).placed(grid.center, turn), fat_mm=radius * rng.uniform(0.06, 0.2))
    for way in (-1, 1):
        pair = [(-0.18, rng.uniform(0.19, 0.25)), (0.45, rng.uniform(0.1, 0.15))]
        for offset, girth in pair if rng.random() < 0.6 else [(0.0, rng.uniform(0.22, 0.28))]:
            end = np.array([offset * radius, rng.normal(0, 0.05 * radius), joint + way * 1.2])
            direction = (*rng.normal(0, 0.025, 2), way)
            long_bone(
                rng,
                hu,
                grid,
                grid.center + turn @ end,
                turn @ direction,
                girth * radius,
                2 * length,
                cortex_hu,
            )
    return hu


def dummy(
    rng: Generator, grid: Grid, *, margin_mm: float = 2.0, cortex_hu: float | None = None
) -> np.ndarray:
    """A test object: a rod of even bone, with a cortex or without, in a cylinder of water."""
    hu, room, length = _air(grid, margin_mm)
    radius, turn = min(rng.uniform(24, 38), room), _turn(rng, tilt=3)

    def column(center: np.ndarray, girth: float) -> Stencil:
        return stencil(hu, grid, rod((*center, -length), (*center, length), girth).placed(grid.center, turn))

    column(np.zeros(2), radius).fill(rng.uniform(-60, 60))
    bone = column(rng.normal(0, 0.08 * radius, 2), radius * rng.uniform(0.4, 0.65))
    bone.fill(cortex_hu or rng.uniform(900, 1900))
    blotches = smooth_noise(rng, bone.grid, rng.uniform(3, 10)) * rng.choice([0, 0, 20, 50])
    bone.fill(rng.uniform(230, 900) + blotches, below=rng.choice([-1, rng.uniform(0.8, 3)]))
    return hu


def extremity(
    rng: Generator, grid: Grid, *, margin_mm: float = 2.0, cortex_hu: float | None = None
) -> np.ndarray:
    """A wrist or a foot: two long bones, two rows of small ones, and five rays."""
    hu, room, length = _air(grid, margin_mm)
    cortex_hu = cortex_hu or rng.uniform(1300, 1900)
    scale = min(rng.uniform(0.85, 1.35), room / 52)
    turn = _turn(rng, tilt=6) * (1, 1, rng.choice([-1, 1]))
    origin = np.add(grid.center, (0, 0, rng.uniform(-15, 15)))

    def at(*point: float) -> np.ndarray:
        return origin + turn @ point * scale

    spans = np.linspace(-1, 1, 5)
    rays = [
        (at(19 * s, 4 * s * s, 15), at(36 * s, 9 * s * s + rng.normal(0, 2), 78 - 8 * s * s)) for s in spans
    ]
    flesh = [rod(at(x, 0, -2 * length), at(x, 2, 0), 25 * scale, 20 * scale) for x in (-11, 11)]
    flesh += [rod(start, end, 17 * scale, 10 * scale) for start, end in rays]
    flesh += [rod(end, end + (end - start), 9 * scale, 7 * scale) for start, end in rays]
    soft_tissue(rng, hu, grid, union(flesh, blend=4), fat_mm=rng.uniform(2, 4), detail=2.0)
    for x, girth in ((-9, 8.0), (16, 5.0)):
        long_bone(rng, hu, grid, at(x, 0, -14), -turn[:, 2], girth * scale, 2 * length, cortex_hu)
    for z in (-6.5, 7):
        for x in np.linspace(-19.5, 19.5, 4):
            half = rng.uniform((5.3, 6, 5.3), (6.2, 9, 6.3)) * scale
            pose = (
                at(x, x * x / 90 + rng.normal(), z),
                turn @ Rotation.from_rotvec(rng.normal(0, 0.2, 3)).as_matrix(),
            )
            small = stencil(hu, grid, box(0, half, rounding=4.5 * scale).placed(*pose), detail=1.0)
            small.fill(0.75 * cortex_hu)
            small.fill(rng.uniform(220, 420), below=rng.uniform(0.5, 1.0))
    for start, end in rays:
        span = end - start
        for base, share, girth in ((start, 1.0, 3.6), (end + 0.025 * span, 0.6, 3.2)):
            long_bone(
                rng, hu, grid, base, span, girth * scale, share * float(np.linalg.norm(span)), cortex_hu
            )
    return hu


def jaws(
    rng: Generator,
    grid: Grid,
    *,
    margin_mm: float = 2.0,
    cortex_hu: float | None = None,
    head: Grid | None = None,
) -> tuple[np.ndarray, list[Tooth]]:
    """The lower face, with both arches, the rami, the sinuses, the airway and the spine; and its teeth.

    It is made to fit the box of `head`, by default the grid itself.
    """
    hu, (_, room, length) = _air(grid, margin_mm)[0], _air(head or grid, margin_mm)
    cortex_hu = cortex_hu or rng.uniform(1300, 1900)
    scale = min(rng.uniform(0.9, 1.08), room / 68)
    turn = Rotation.from_euler("xyz", rng.normal(0, (4, 2, 8)), degrees=True).as_matrix()
    origin = np.add((head or grid).center, (0, -8 * scale, rng.uniform(-6, 6)))

    def at(*point: float) -> np.ndarray:
        return origin + turn @ point * scale

    def bone(solid: Solid, cortex_mm: float) -> None:
        shape = stencil(hu, grid, solid)
        shape.fill(cortex_hu * (1 + 0.04 * smooth_noise(rng, shape.grid, 8.0)))
        wall = cortex_mm * (1 + 0.25 * smooth_noise(rng, shape.grid, 12.0))
        shape.fill(rng.uniform(250, 450) + 70 * smooth_noise(rng, shape.grid, 6.0), below=wall)

    face = [
        rod(at(0, 14, -length), at(0, 14, length), 57 * scale),
        rod(at(0, -16, -18), at(0, -14, 60), 40 * scale),
    ]
    soft_tissue(rng, hu, grid, union(face, blend=10), fat_mm=rng.uniform(3, 8))

    across = np.linspace(0, 34, 200)
    arch = np.stack([across, -40 + 46 * (across / rng.uniform(26, 30)) ** 2.6], axis=1)
    along = np.append(0, np.cumsum(np.linalg.norm(np.diff(arch, axis=0), axis=1)))

    def on_arch(mm: float, z: float, spread: float = 1.0) -> np.ndarray:
        x, y = (np.interp(abs(mm), along, column) for column in arch.T)
        return at(np.sign(mm) * x * spread, y * spread, z)

    ridge = np.linspace(-62, 62, 13)
    mandible = [
        tube([on_arch(mm, z, wide) for mm in ridge], r * scale)
        for z, r, wide in ((-16, 5.5, 0.98), (-23, 6, 1), (-30, 6, 1.05))
    ]
    for side in (-1, 1):
        mandible += [
            rod(at(33 * side, y, -26), at(44 * side, y + 8, 34), 4.5 * scale, 3 * scale)
            for y in (10, 16, 22, 28)
        ]
    bone(union(mandible, blend=3), rng.uniform(1.5, 2.6))
    maxilla = [tube([on_arch(mm, z, 1.04) for mm in ridge], 6.3 * scale) for z in (16, 23)]
    sinuses = [ellipsoid(at(23 * side, -10, 40), np.array([15, 19, 16]) * scale) for side in (-1, 1)]
    bone(union([*maxilla, ellipsoid(at(0, -12, 24), np.array([25, 26, 3]) * scale), *sinuses], blend=3), 1.0)
    for z in np.arange(-54, 55, 18) + rng.uniform(-9, 9):
        bone(box(at(0, 43, z), np.array([11, 8, 7]) * scale, rounding=4 * scale), 1.0)
        bone(
            tube([at(16 * np.cos(a), 48 + 14 * np.sin(a), z) for a in np.linspace(0, np.pi, 6)], 3 * scale),
            1.2,
        )
    airway = rod(at(0, 22, -length), at(0, 20, 30), rng.uniform(5, 9) * scale)
    for cavity in (airway, *(sinus.grown(-1.5) for sinus in sinuses)):
        stencil(hu, grid, cavity).fill(-1000)

    teeth = []
    enamel_hu, dentine_hu = rng.uniform(2300, 3000), rng.uniform(1450, 1850)
    middles = np.cumsum(TOOTH_SIZES_MM[:, 0]) - TOOTH_SIZES_MM[:, 0] / 2
    for up, side, number in np.ndindex(2, 2, len(middles)):
        if rng.random() < 0.06:
            continue
        mm, way = middles[number] * (2 * side - 1), 2 * up - 1
        neck = on_arch(mm, way * (TOOTH_SIZES_MM[number, 2] + 0.4), 1.04 if up else 0.98)
        frame = frame_along(turn @ (*rng.normal(0, 0.06, 2), -way), on_arch(mm + 1, 0) - on_arch(mm - 1, 0))
        teeth.append(Tooth.numbered(number, center=neck, frame=frame, scale=scale))
        _tooth(hu, grid, teeth[-1], enamel_hu, dentine_hu)
    return hu, teeth


def _air(grid: Grid, margin_mm: float) -> tuple[np.ndarray, float, float]:
    """An empty volume, the radius that there is room for, and a half-length that reaches past its ends."""
    half = np.multiply(grid.size, grid.spacing) / 2
    return np.full(grid.shape, -1000, np.float32), max(float(half[:2].min()) - margin_mm, 5.0), half[2] + 20


def _turn(rng: Generator, *, tilt: float) -> np.ndarray:
    return Rotation.from_euler(
        "zxy", [rng.uniform(0, 360), *rng.normal(0, tilt, 2)], degrees=True
    ).as_matrix()


def soft_tissue(
    rng: Generator, hu: np.ndarray, grid: Grid, body: Solid, *, fat_mm: float, detail: float = 3.0
) -> None:
    """Skin, fat, and muscles with fat between them."""
    shape = stencil(hu, grid, body, detail=detail)
    shape.fill(30)
    shape.fill(rng.uniform(-115, -80), below=1.2)
    bellies = smooth_noise(rng, shape.grid, (14.0, 14.0, 60.0))
    muscle = np.minimum(np.abs(bellies) * 900 - 70, np.float32(rng.uniform(40, 65)) + 6 * bellies)
    shape.fill(muscle, below=fat_mm * (1.2 + 0.25 * bellies))


def long_bone(
    rng: Generator,
    hu: np.ndarray,
    grid: Grid,
    end: np.ndarray,
    direction: np.ndarray,
    radius: float,
    length: float,
    cortex_hu: float,
) -> None:
    """A shaft of thick cortex and fatty marrow that flares into cancellous ends under a thin shell."""
    flare = radius * rng.uniform(1.4, 1.75)
    shaft = [
        rod((*rng.normal(0, 0.14 * radius, 2), flare), (0, 0, length - flare), 0.92 * radius)
        for _ in range(3)
    ]
    knobs = []
    for z, way in ((0.0, 1), (length, -1)):
        knobs.append(
            box((0, 0, z + way * 0.6 * flare), np.array([1, 0.85, 0.6]) * flare, rounding=0.55 * flare)
        )
        knobs.append(rod((0, 0, z + way * flare), (0, 0, z + way * 2.6 * flare), 0.8 * flare, 0.85 * radius))
    solid = union([union(shaft), *knobs], blend=0.25 * radius).aimed(end, direction)
    shape = stencil(hu, grid, solid, detail=min(0.25 * radius, 2.0))
    axis = direction / np.linalg.norm(direction)
    along = sum(np.float32((a - e) * d) for a, e, d in zip(shape.grid.axes(), end, axis, strict=True))
    shaftness = np.clip(np.minimum(along, length - along) / (2.5 * flare) - 0.35, 0, 1)
    variation = smooth_noise(rng, shape.grid, 6.0)
    shape.fill(cortex_hu * (0.75 + 0.25 * shaftness + 0.03 * variation))
    inner = rng.uniform(200, 380) * (1 - shaftness) * (1 + 0.22 * variation) - 50 * shaftness
    shape.fill(inner, below=0.7 + shaftness * radius * rng.uniform(0.22, 0.42))


def _tooth(hu: np.ndarray, grid: Grid, tooth: Tooth, enamel_hu: float, dentine_hu: float) -> None:
    pose = tooth.center, tooth.frame
    root = stencil(hu, grid, tooth.roots().grown(0.25).placed(*pose), detail=0.7)
    root.fill(100)
    root.fill(dentine_hu, below=0.25)
    crown = stencil(hu, grid, tooth.crown.placed(*pose), detail=0.7)
    crown.fill(enamel_hu)
    crown.fill(dentine_hu, below=1.2)
    stencil(hu, grid, tooth.roots(girth=0.3).placed(*pose), detail=0.5).fill(60)
