"""Photons followed one by one through a phantom.

Woodcock tracking, with majorants for each block of space, so that metal slows only the photons near it.
Each photon's random numbers follow from its own key: the result owes nothing to threads or to batches.
"""

import math

import numpy as np

from cbctmar.geometry import Geometry
from cbctmar.runtime.jit import kernel

from .physics import ANGLE_NODES, ELECTRON_KEV, ENERGIES_KEV, MATERIALS, PhysicsTable, physics_table
from .tissue import water_and_bone
from .world import BLOCK_MM, World

CUTOFF_KEV = 5.0
_MATERIALS = len(MATERIALS)
_STEP = np.uint64(0x9E3779B97F4A7C15)

FATE = np.dtype(
    [(name, np.float32) for name in ("row", "column", "kev", "absorbed_kev")] + [("scatterings", np.int32)]
)
"""Where a photon met the detector's plane (`MISSED` if never), the energy it kept and the energy it lost."""
MISSED = -1e9


def follow_photons(
    world: World, view: Geometry, spectrum: np.ndarray, pixels: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Aim one photon at a random point of each of `pixels`, which are flat indices into the one view.

    Returns their `FATE`s as [photon, with or without the metal]. They differ only if it met metal.
    """
    rows, columns = view.shape
    corner = view.detector[0] - columns / 2 * view.u[0] - rows / 2 * view.v[0]
    frame = np.stack([view.source[0], corner, view.u[0], view.v[0]])
    to_pixels = np.linalg.inv(np.stack([view.v[0], view.u[0], view.normal[0]], axis=1))
    # Photons are independent, so handing out the energies in random order is as good as drawing each.
    kev = np.repeat(ENERGIES_KEV, rng.multinomial(len(pixels), spectrum))
    rng.shuffle(kev)
    keys = rng.integers(0, 2**64, len(pixels), np.uint64)
    fates = np.empty((len(pixels), 2), FATE)
    _follow(world, physics_table(), frame, to_pixels, columns, pixels, kev, keys, fates)
    return fates


@kernel
def _uniform(state: np.uint64) -> tuple[np.uint64, float]:
    """SplitMix64: the next state, and a number strictly between 0 and 1."""
    state += _STEP
    bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state, (np.int64(bits >> np.uint64(24)) + 0.5) * 2.0**-40


@kernel
def _turned(dx: float, dy: float, dz: float, cos: float, turn: float) -> tuple[float, float, float]:
    """A unit direction, deflected. The two perpendiculars are those of Duff et al. (2017)."""
    sin = math.sqrt(max(1 - cos * cos, 0.0))
    # The tangent of a quarter of the azimuth, by a Pade approximant, gives a unit vector without branches.
    quarter = (turn - 0.5) * (math.pi / 2)
    square = quarter * quarter
    rise, run = quarter * (945 - square * (105 - square)), 945 - square * (420 - 15 * square)
    half_cos, half_sin = run * run - rise * rise, 2 * run * rise
    scale = sin / (half_cos * half_cos + half_sin * half_sin)
    p, q = scale * (half_cos * half_cos - half_sin * half_sin), scale * 2 * half_cos * half_sin
    sign = 1.0 if dz >= 0 else -1.0
    a = -1 / (sign + dz)
    b = dx * dy * a
    return (
        cos * dx + p * (1 + sign * dx * dx * a) + q * b,
        cos * dy + p * sign * b + q * (sign + dy * dy * a),
        cos * dz - p * sign * dx - q * dy,
    )


@kernel
def _inverse(direction: float) -> float:
    return 1 / (direction if abs(direction) > 1e-12 else 1e-12)


@kernel
def _slab(position: float, inverse: float, low: float, high: float) -> tuple[float, float]:
    """Along one axis: the distances at which a ray enters and leaves an interval."""
    first, second = (low - position) * inverse, (high - position) * inverse
    return min(first, second), max(first, second)


@kernel
def _first_block(
    position: float, inverse: float, reached: float, blocks: int, stride: int
) -> tuple[int, int, float]:
    """Along one axis: the offset of the block that holds `reached`, the step and the distance to the next."""
    block = min(max(int(reached * (1 / BLOCK_MM)), 0), blocks - 1)
    distance = ((block + (inverse > 0)) * BLOCK_MM - position) * inverse
    return block * stride, stride if inverse > 0 else -stride, distance


@kernel
def _voxel_at(point: tuple[float, float, float], boxes: np.ndarray, box: int) -> int:
    """The flat index of the voxel that holds a point, or -1."""
    x = (point[0] - boxes[box, 0, 0]) * boxes[box, 1, 0]
    y = (point[1] - boxes[box, 0, 1]) * boxes[box, 1, 1]
    z = (point[2] - boxes[box, 0, 2]) * boxes[box, 1, 2]
    nx, ny, nz = boxes[box, 2, 0], boxes[box, 2, 1], boxes[box, 2, 2]
    inside = (min(x, y, z) >= 0) & (x < nx) & (y < ny) & (z < nz)
    return (int(z) * int(ny) + int(y)) * int(nx) + int(x) if inside else -1


@kernel
def _metal_at(
    point: tuple[float, float, float],
    share: float,
    energy_bin: int,
    mu: np.ndarray,
    boxes: np.ndarray,
    starts: np.ndarray,
    materials: np.ndarray,
    fractions: np.ndarray,
) -> tuple[int, float]:
    """The metal whose attenuation at a point uses up `share` per mm, or -1; and the fraction of metal."""
    material, filled = -1, 0.0
    for part in range(len(materials)):
        voxel = _voxel_at(point, boxes, part + 1)
        if voxel >= 0:
            fraction = fractions[starts[part] + voxel] / 255
            filled += fraction
            share -= fraction * mu[energy_bin, materials[part]]
            if share < 0 and material < 0:
                material = materials[part]
    return material, filled


@kernel
def _follow(
    world: World,
    table: PhysicsTable,
    frame: np.ndarray,
    to_pixels: np.ndarray,
    columns: int,
    pixels: np.ndarray,
    start_kev: np.ndarray,
    keys: np.ndarray,
    fates: np.ndarray,
) -> None:
    hu, fractions, boxes, starts, materials, low, (nz, ny, nx), tissue, metal, extents = world
    mu, shares, cosines = table
    source, corner, u, v = frame[0] - low, frame[1] - low, frame[2], frame[3]
    for photon in range(len(pixels)):
        key, across = _uniform(keys[photon])
        key, down = _uniform(key)
        across, down = across + pixels[photon] % columns, down + pixels[photon] // columns
        ax = corner[0] + across * u[0] + down * v[0] - source[0]
        ay = corner[1] + across * u[1] + down * v[1] - source[1]
        az = corner[2] + across * u[2] + down * v[2] - source[2]
        scale = 1 / math.sqrt(ax * ax + ay * ay + az * az)
        # Metal draws from a stream of its own, so a photon that it leaves alone serves both scenes.
        metal_state, met_metal = ~key, False
        for without_metal in range(2):
            if without_metal and not met_metal:
                fates[photon, 1] = fates[photon, 0]
                break
            state, kev, absorbed, scatterings = key, start_kev[photon], 0.0, 0
            x, y, z, dx, dy, dz = source[0], source[1], source[2], ax * scale, ay * scale, az * scale
            while kev > 0:  # One straight flight.
                e = int(kev)
                ix, iy, iz = _inverse(dx), _inverse(dy), _inverse(dz)
                enter_x, leave_x = _slab(x, ix, 0.0, nx * BLOCK_MM)
                enter_y, leave_y = _slab(y, iy, 0.0, ny * BLOCK_MM)
                enter_z, leave_z = _slab(z, iz, 0.0, nz * BLOCK_MM)
                t = max(enter_x, enter_y, enter_z, 0.0)
                if t >= min(leave_x, leave_y, leave_z):
                    break
                i, step_i, tx = _first_block(x, ix, x + t * dx, nx, 1)
                j, step_j, ty = _first_block(y, iy, y + t * dy, ny, nx)
                k, step_k, tz = _first_block(z, iz, z + t * dz, nz, nx * ny)
                block, leave = np.uint64(i + j + k), min(leave_x, leave_y, leave_z) - 1e-6
                mu_water, mu_bone = np.float64(mu[e, 0]), np.float64(mu[e, 1])
                state, chance = _uniform(state)
                depth = -math.log(chance)
                material = -1
                while t < leave:  # One block, or what is left of it.
                    majorant = tissue[block, 0] * mu_water + tissue[block, 1] * mu_bone
                    border = min(tx, ty, tz)
                    collides = depth < majorant * (border - t)
                    has_metal = tissue[block, 3] > 0 and not without_metal
                    if has_metal:
                        x0, x1 = _slab(x, ix, extents[block, 0, 0], extents[block, 1, 0])
                        y0, y1 = _slab(y, iy, extents[block, 0, 1], extents[block, 1, 1])
                        z0, z1 = _slab(z, iz, extents[block, 0, 2], extents[block, 1, 2])
                        reached = max(t, x0, y0, z0)
                        stop = min(t + depth / majorant if collides else border, x1, y1, z1)
                        most = 0.0
                        for m in range(2, _MATERIALS):
                            most += metal[block, m] * mu[e, m]
                        while material < 0 and reached < stop:
                            metal_state, chance = _uniform(metal_state)
                            reached -= math.log(chance) / most
                            if reached >= stop:
                                break
                            metal_state, chance = _uniform(metal_state)
                            point = x + reached * dx, y + reached * dy, z + reached * dz
                            material, _ = _metal_at(
                                point, chance * most, e, mu, boxes, starts, materials, fractions
                            )
                        if material >= 0:
                            t, met_metal = reached, True
                            break
                    if not collides:
                        depth -= majorant * (border - t)
                        t = border
                        # Without branches, which a scattered photon's random course would defeat.
                        block += np.uint64(step_i * (tx <= t) + step_j * (ty <= t) + step_k * (tz <= t))
                        tx += BLOCK_MM * abs(ix) if tx <= t else 0.0
                        ty += BLOCK_MM * abs(iy) if ty <= t else 0.0
                        tz += BLOCK_MM * abs(iz) if tz <= t else 0.0
                        continue

                    # The collision is real if the tissue here uses up this share of the majorant.
                    t += depth / majorant
                    point = x + t * dx, y + t * dy, z + t * dz
                    state, chance = _uniform(state)
                    if chance * majorant < tissue[block, 2] * mu_water:
                        material = 0
                    else:
                        voxel = _voxel_at(point, boxes, 0)
                        water, bone = water_and_bone(np.float32(hu[voxel] if voxel >= 0 else -1000))
                        if chance * majorant < water * mu_water + bone * mu_bone:
                            material = int(chance * majorant >= water * mu_water)
                    if has_metal and material >= 0:
                        metal_state, chance = _uniform(metal_state)
                        if chance < _metal_at(point, 1e9, e, mu, boxes, starts, materials, fractions)[1]:
                            material, met_metal = -1, True  # Metal has displaced that tissue.
                    if material >= 0:
                        break
                    state, chance = _uniform(state)
                    depth = -math.log(chance)
                if material < 0:
                    break

                x, y, z = x + t * dx, y + t * dy, z + t * dz
                state, process = _uniform(state)
                kept = 0.0
                if process >= shares[e, material, 0]:
                    rayleigh = int(process >= shares[e, material, 1])
                    state, chance = _uniform(state)
                    node = math.sqrt(chance) * ANGLE_NODES
                    below, above = (
                        cosines[e, material, rayleigh, int(node)],
                        cosines[e, material, rayleigh, int(node) + 1],
                    )
                    cos = below + (node - int(node)) * (above - below)
                    state, chance = _uniform(state)
                    dx, dy, dz = _turned(dx, dy, dz, cos, chance)
                    scatterings += 1
                    kept = kev if rayleigh else kev / (1 + kev / ELECTRON_KEV * (1 - cos))
                    kept = kept if kept > CUTOFF_KEV else 0.0
                absorbed, kev = absorbed + kev - kept, kept

            fate = fates[photon, without_metal]
            fate.kev, fate.absorbed_kev, fate.scatterings = kev, absorbed, scatterings
            fate.row = fate.column = MISSED
            x, y, z = x - corner[0], y - corner[1], z - corner[2]
            approach = to_pixels[2, 0] * dx + to_pixels[2, 1] * dy + to_pixels[2, 2] * dz
            if kev > 0 and approach > 1e-6:
                t = -(to_pixels[2, 0] * x + to_pixels[2, 1] * y + to_pixels[2, 2] * z) / approach
                if t > 0:
                    x, y, z = x + t * dx, y + t * dy, z + t * dz
                    fate.row = to_pixels[0, 0] * x + to_pixels[0, 1] * y + to_pixels[0, 2] * z
                    fate.column = to_pixels[1, 0] * x + to_pixels[1, 1] * y + to_pixels[1, 2] * z
