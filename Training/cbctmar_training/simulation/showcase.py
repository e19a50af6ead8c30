"""Phantoms laid out by hand: the demo's leg, and a bone with a fracture and a lucency beside a screw."""

import numpy as np

from cbctmar.grid import Grid

from .anatomy.canvas import stencil
from .anatomy.procedural import long_bone, soft_tissue
from .anatomy.texture import add_trabeculae
from .implants.orthopaedic import bone_plate, bone_screw
from .implants.sites import BoneSite
from .implants.voxels import voxelise
from .phantom import MetalPart, Phantom
from .solids import Solid, cylinder, ellipsoid, frame_along, rod, union

SCREW_RADIUS_MM = 2.25
SCREW_FRAME = frame_along((np.cos(0.3), 0, np.sin(0.3)), (0, 1, 0))
"""The screw of `lesion_phantom` runs along this frame's z, and the lesions' places are given in it."""
FRACTURE_AT_MM, FRACTURE_WIDTH_MM = 6.0, 1.0
LUCENCY_AT_MM, LUCENCY_WIDTH_MM = (SCREW_RADIUS_MM + 2.0, 0.0, -5.0), 3.0


def demo_phantom(*, voxel: float = 0.6) -> Phantom:
    """A lower leg below the knee, 112 mm wide and 120 mm long, with a steel plate and four screws."""
    rng = np.random.default_rng(3)
    grid = Grid.covering((-56, -56, -60), (56, 56, 60), voxel=voxel)
    hu = np.full(grid.shape, -1000, np.float32)
    calf = [rod((0, 8, -90), (0, 5, 90), 40, 48), rod((-7, -16, -90), (-7, -14, 90), 29, 36)]
    soft_tissue(rng, hu, grid, union(calf, blend=6), fat_mm=5)
    down = np.array([0.0, 0.0, -1.0])
    long_bone(rng, hu, grid, np.array([-8.0, -14.0, 66.0]), down, 14.0, 300.0, 1500.0)
    long_bone(rng, hu, grid, np.array([23.0, 12.0, 50.0]), down, 6.5, 300.0, 1500.0)
    add_trabeculae(rng, hu, grid)

    site = BoneSite.shaft(radius=14.5, frame=frame_along((0, 0, 1), (-1, -0.5, 0)), center=(-8, -14, -8))
    parts = [bone_plate(site, holes=13 * np.arange(-2, 3), width=12, thickness=3, hole=4.6)]
    for z, direction in (
        (-26, (-1, 0.1, 0)),
        (-13, (-1, -0.1, 0)),
        (13, (-1, 0.1, 0.1)),
        (26, (-1, 0, 0.25)),
    ):
        parts.append(bone_screw(diameter=3.5, length=33).aimed(site.surface(z, 0, 2.2), direction))
    return Phantom(hu, grid, _parts("plate", "steel", union(parts).placed(site.center, site.frame)))


def lesion_phantom(
    *, fracture: bool, lucency: bool, material: str = "steel", seed: int = 0, voxel: float = 0.25
) -> Phantom:
    """The cancellous end of a bone with a 4.5 mm screw across it, 17 degrees off the plane of the orbit.

    The fracture is a 1 mm gap that the screw crosses at a right angle. The lucency is a 3 mm ball, level
    with the screw and 0.5 mm from its thread. Nothing else depends on those two switches.
    """
    rng = np.random.default_rng(seed)
    grid = Grid.covering((-48, -48, -26), (48, 48, 26), voxel=voxel)
    hu = np.full(grid.shape, -1000, np.float32)
    soft_tissue(rng, hu, grid, rod((2, 3, -80), (0, 2, 80), 42), fat_mm=5)
    long_bone(rng, hu, grid, np.array([0.0, 0.0, 19.0]), np.array([0.0, 0.0, -1.0]), 15.0, 300.0, 1500.0)
    add_trabeculae(rng, hu, grid)
    gap = cylinder(30, FRACTURE_AT_MM - FRACTURE_WIDTH_MM / 2, FRACTURE_AT_MM + FRACTURE_WIDTH_MM / 2)
    for wanted, lesion in ((fracture, gap), (lucency, ellipsoid(LUCENCY_AT_MM, LUCENCY_WIDTH_MM / 2))):
        if wanted:
            hollow = stencil(hu, grid, lesion.placed(0, SCREW_FRAME), detail=voxel)
            hollow.fill(np.minimum(hollow.window, 30))
    screw = bone_screw(diameter=2 * SCREW_RADIUS_MM, length=44).placed((0, 0, -23))
    return Phantom(hu, grid, _parts("screw", material, screw.placed(0, SCREW_FRAME)))


def _parts(kind: str, material: str, solid: Solid) -> tuple[MetalPart, ...]:
    return tuple(MetalPart(kind, material, fraction, grid) for fraction, grid in voxelise(solid, 0.2))
