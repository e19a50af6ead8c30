"""Photons followed one by one through a phantom.

Woodcock tracking, with a majorant for each block of space, so that metal slows only the photons near it.
Each photon's random numbers follow from its own key: the result owes nothing to threads or to batches.
"""

import math
from typing import NamedTuple

import numpy as np

from cbctmar.geometry import Geometry
from cbctmar.grid import Grid
from cbctmar.jit import kernel

from .phantom import Phantom
from .physics import ANGLE_NODES, ELECTRON_KEV, ENERGIES_KEV, MATERIALS, PhysicsTable, physics_table
from .tissue import split_tissue, water_and_bone
from .voxels import occupied_box

BLOCK_MM = 10.0
CUTOFF_KEV = 5.0
_MATERIALS = len(MATERIALS)
_STEP = np.uint64(0x9E3779B97F4A7C15)

FATE = np.dtype(
    [(name, np.float32) for name in ("row", "column", "kev", "absorbed_kev")] + [("scatterings", np.int32)]
)
"""Where a photon met the detector's plane (`MISSED` if never), the energy it kept and the energy it lost."""
MISSED = -1e9


class World(NamedTuple):
    """A phantom as the kernel reads it. A box is its low corner, voxels per mm and size, each (x, y, z)."""

    hu: np.ndarray
    fractions: np.ndarray
    """The parts' voxels, end to end."""
    boxes: np.ndarray
    """The anatomy's, then each part's."""
    starts: np.ndarray
    materials: np.ndarray
    low: np.ndarray
    most: np.ndarray
    """[z, y, x, material]: the most of it in each block. One more channel holds the sum over the metals."""
    least_water: np.ndarray
    """[z, y, x]. It settles most collisions in soft tissue without a look at the large array."""


def build_world(phantom: Phantom) -> World:
    """Lay the blocks over the anatomy and the implants."""
    grids = [phantom.grid, *(part.grid for part in phantom.metal)]
    corners = np.concatenate([grid.bounds for grid in grids])
    blocks = Grid.covering(corners.min(axis=0), corners.max(axis=0), voxel=BLOCK_MM)
    low = blocks.bounds[0]
    boxes = np.array([[grid.bounds[0], 1 / np.array(grid.spacing), grid.size] for grid in grids])
    hu = np.ascontiguousarray(phantom.hu, np.float32)
    fractions = [np.ascontiguousarray(part.fraction, np.float32) for part in phantom.metal]
    materials = np.array([MATERIALS.index(part.material) for part in phantom.metal], np.int64)

    most = np.zeros((*blocks.shape, _MATERIALS + 1), np.float32)
    # At every energy attenuation rises with HU, so the block's highest HU bounds its tissue.
    water, bone = split_tissue(_block_ranges(hu, boxes[0], low, blocks.shape, -1000.0))
    most[..., 0], most[..., 1] = water[1], bone[1]
    for fraction, box, material in zip(fractions, boxes[1:], materials, strict=True):
        most[..., material] += _block_ranges(fraction, box, low, blocks.shape, 0.0)[1]
    most[..., -1] = most[..., 2:-1].sum(axis=3)
    starts = np.cumsum([0, *(fraction.size for fraction in fractions)])
    joined = np.concatenate([np.empty(0, np.float32), *(fraction.ravel() for fraction in fractions)])
    used = occupied_box(most.any(axis=3), margin=0) or np.s_[:1, :1, :1]
    low = blocks.cropped(used).bounds[0]
    return World(hu, joined, boxes, starts, materials, low, most[used].copy(), water.min(axis=0)[used].copy())


def follow_photons(
    world: World, view: Geometry, spectrum: np.ndarray, pixels: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Aim one photon at a random point of each of `pixels`, which are flat indices into the one view.

    Returns their `FATE`s as [photon, with or without the metal]. The two agree unless it came near metal.
    """
    rows, columns = view.shape
    corner = view.detector[0] - columns / 2 * view.u[0] - rows / 2 * view.v[0]
    frame = np.stack([view.source[0], corner, view.u[0], view.v[0]])
    to_pixels = np.linalg.inv(np.stack([view.v[0], view.u[0], view.normal[0]], axis=1))
    # Photons are independent, so handing out the energies in random order is as good as drawing each.
    kev = np.repeat(ENERGIES_KEV.astype(np.float32), rng.multinomial(len(pixels), spectrum))
    rng.shuffle(kev)
    keys = rng.integers(0, 2**64, len(pixels), np.uint64)
    fates = np.empty((len(pixels), 2), FATE)
    _follow(world, physics_table(), frame, to_pixels, columns, pixels, kev, keys, fates)
    return fates


@kernel
def _block_ranges(
    volume: np.ndarray, box: np.ndarray, low: np.ndarray, shape: tuple[int, int, int], outside: float
) -> np.ndarray:
    """[lowest or highest, z, y, x], where the volume is `outside` beyond its box."""
    ranges = np.empty((2, *shape), np.float32)
    for z, y, x in np.ndindex(shape):
        x0, x1, within_x = _voxels_in_block(low[0] + x * BLOCK_MM - box[0, 0], box[1, 0], box[2, 0])
        y0, y1, within_y = _voxels_in_block(low[1] + y * BLOCK_MM - box[0, 1], box[1, 1], box[2, 1])
        z0, z1, within_z = _voxels_in_block(low[2] + z * BLOCK_MM - box[0, 2], box[1, 2], box[2, 2])
        highest = np.float32(outside)
        lowest = volume[z0, y0, x0] if within_x and within_y and within_z else highest
        for k in range(z0, z1):
            for j in range(y0, y1):
                for i in range(x0, x1):
                    lowest, highest = min(lowest, volume[k, j, i]), max(highest, volume[k, j, i])
        ranges[0, z, y, x], ranges[1, z, y, x] = lowest, highest
    return ranges


@kernel
def _voxels_in_block(start_mm: float, per_mm: float, size: float) -> tuple[int, int, bool]:
    """Along one axis: the voxels' range, and whether they fill the block."""
    start, stop = math.floor(start_mm * per_mm), math.ceil((start_mm + BLOCK_MM) * per_mm)
    return max(start, 0), min(stop, int(size)), start >= 0 and stop <= size


@kernel
def _uniform(state: np.uint64) -> tuple[np.uint64, float]:
    """SplitMix64: the next state, and a number strictly between 0 and 1."""
    state += _STEP
    bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state, (np.int64(bits >> np.uint64(24)) + 0.5) * 2.0**-40


@kernel
def _turned(dx: float, dy: float, dz: float, cos: float, azimuth: float) -> tuple[float, float, float]:
    """A unit direction, deflected. The two perpendiculars are those of Duff et al. (2017)."""
    sin = math.sqrt(max(1 - cos * cos, 0.0))
    p, q = sin * math.cos(np.float32(azimuth)), sin * math.sin(np.float32(azimuth))
    sign = 1.0 if dz >= 0 else -1.0
    a = -1 / (sign + dz)
    b = dx * dy * a
    return (
        cos * dx + p * (1 + sign * dx * dx * a) + q * b,
        cos * dy + p * sign * b + q * (sign + dy * dy * a),
        cos * dz - p * sign * dx - q * dy,
    )


@kernel
def _slab(position: float, direction: float, blocks: int) -> tuple[float, float, float]:
    """Along one axis: one over the direction, and the distances at which the ray enters and leaves."""
    inverse = 1 / (direction if abs(direction) > 1e-12 else 1e-12)
    first, second = -position * inverse, (blocks * BLOCK_MM - position) * inverse
    return inverse, min(first, second), max(first, second)


@kernel
def _first_block(position: float, inverse: float, reached: float, blocks: int) -> tuple[int, int, float]:
    """Along one axis: the block that holds `reached`, the step to the next, and the distance to that."""
    block = min(max(int(reached * (1 / BLOCK_MM)), 0), blocks - 1)
    return block, 1 if inverse > 0 else -1, ((block + (inverse > 0)) * BLOCK_MM - position) * inverse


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
    # One long function: handing arrays to a helper would count references for each photon.
    hu, fractions, boxes, starts, materials, low, most, least_water = world
    mu, shares, cosines = table
    nz, ny, nx = most.shape[:3]
    source, corner, u, v = frame[0] - low, frame[1] - low, frame[2], frame[3]
    origins = boxes[:, 0] - low
    for photon in range(len(pixels)):
        key, across = _uniform(keys[photon])
        key, down = _uniform(key)
        across, down = across + pixels[photon] % columns, down + pixels[photon] // columns
        ax = corner[0] + across * u[0] + down * v[0] - source[0]
        ay = corner[1] + across * u[1] + down * v[1] - source[1]
        az = corner[2] + across * u[2] + down * v[2] - source[2]
        scale = 1 / math.sqrt(ax * ax + ay * ay + az * az)
        near_metal = False
        for without_metal in range(2):
            if without_metal and not near_metal:
                fates[photon, 1] = fates[photon, 0]
                break
            state, kev, absorbed, scatterings = key, np.float64(start_kev[photon]), 0.0, 0
            x, y, z, dx, dy, dz = source[0], source[1], source[2], ax * scale, ay * scale, az * scale
            while kev > 0:  # One straight flight.
                e = int(kev)
                ix, enter_x, leave_x = _slab(x, dx, nx)
                iy, enter_y, leave_y = _slab(y, dy, ny)
                iz, enter_z, leave_z = _slab(z, dz, nz)
                t = max(enter_x, enter_y, enter_z, 0.0)
                if t >= min(leave_x, leave_y, leave_z):
                    break
                i, step_i, tx = _first_block(x, ix, x + t * dx, nx)
                j, step_j, ty = _first_block(y, iy, y + t * dy, ny)
                k, step_k, tz = _first_block(z, iz, z + t * dz, nz)
                state, chance = _uniform(state)
                depth = -math.log(chance)
                material = -1
                while material < 0:  # One block, or what is left of it.
                    majorant = tissue = most[k, j, i, 0] * mu[e, 0] + most[k, j, i, 1] * mu[e, 1]
                    has_metal = most[k, j, i, _MATERIALS] > 0 and not without_metal
                    if has_metal:
                        near_metal = True
                        for m in range(2, _MATERIALS):
                            majorant += most[k, j, i, m] * mu[e, m]
                    border = min(tx, ty, tz)
                    if depth >= majorant * (border - t):
                        depth -= majorant * (border - t)
                        t = border
                        # Without branches, which a scattered photon's random course would defeat.
                        i, j, k = i + step_i * (tx <= t), j + step_j * (ty <= t), k + step_k * (tz <= t)
                        tx += BLOCK_MM * abs(ix) if tx <= t else 0.0
                        ty += BLOCK_MM * abs(iy) if ty <= t else 0.0
                        tz += BLOCK_MM * abs(iz) if tz <= t else 0.0
                        if not (0 <= i < nx and 0 <= j < ny and 0 <= k < nz):
                            break
                        continue

                    # A collision. It is real if the materials here use up this share of the majorant.
                    t += depth / majorant
                    state, chance = _uniform(state)
                    left, room = chance * majorant, 1.0
                    if not has_metal and left < least_water[k, j, i] * mu[e, 0]:
                        material = 0
                        break
                    for box in range(len(materials) if has_metal else 0, -1, -1):
                        px = (x + t * dx - origins[box, 0]) * boxes[box, 1, 0]
                        py = (y + t * dy - origins[box, 1]) * boxes[box, 1, 1]
                        pz = (z + t * dz - origins[box, 2]) * boxes[box, 1, 2]
                        sx, sy, sz = boxes[box, 2, 0], boxes[box, 2, 1], boxes[box, 2, 2]
                        if not (0 <= px < sx and 0 <= py < sy and 0 <= pz < sz):
                            continue
                        if box:
                            fraction = fractions[
                                starts[box - 1] + (int(pz) * int(sy) + int(py)) * int(sx) + int(px)
                            ]
                            room -= fraction
                            left -= fraction * mu[e, materials[box - 1]]
                            if left < 0:
                                material = materials[box - 1]
                                break
                        elif left < tissue:
                            water, bone = water_and_bone(hu[int(pz), int(py), int(px)])
                            if left < room * (water * mu[e, 0] + bone * mu[e, 1]):
                                material = 0 if left < room * water * mu[e, 0] else 1
                    if material < 0:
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
                    dx, dy, dz = _turned(dx, dy, dz, cos, 2 * math.pi * chance)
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
