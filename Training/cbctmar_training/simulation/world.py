"""A phantom cut into blocks, each with bounds on what it holds, for the Monte Carlo."""

import math
from typing import NamedTuple

import numpy as np

from cbctmar.boxes import bounding_box
from cbctmar.grid import Grid
from cbctmar.runtime.jit import kernel

from .phantom import Phantom
from .physics import MATERIALS
from .tissue import split_tissue

BLOCK_MM = 10.0


class World(NamedTuple):
    """A phantom as the kernel reads it. A box is its low corner, voxels per mm and size, each (x, y, z)."""

    hu: np.ndarray
    fractions: np.ndarray
    """The parts' voxels, end to end."""
    boxes: np.ndarray
    """The anatomy's, then each part's, measured from `low`."""
    starts: np.ndarray
    materials: np.ndarray
    low: np.ndarray
    blocks: tuple[int, int, int]
    tissue: np.ndarray
    """[block, 4]: the most water, the most bone, the least water, and 1 where there is metal.

    The least water settles most collisions in soft tissue without a look at the large array.
    """
    metal: np.ndarray
    """[block, material]: the most of each metal."""
    extents: np.ndarray
    """[block, low or high corner, axis]: the box that holds its metal."""


def build_world(phantom: Phantom) -> World:
    """Lay the blocks over the anatomy and the implants."""
    grids = [phantom.grid, *(part.grid for part in phantom.metal)]
    corners = np.concatenate([grid.bounds for grid in grids])
    blocks = Grid.covering(corners.min(axis=0), corners.max(axis=0), voxel=BLOCK_MM)
    low = blocks.bounds[0]
    boxes = np.array([[grid.bounds[0], 1 / np.array(grid.spacing), grid.size] for grid in grids])
    # Small integers, because waiting for memory is much of a photon's time.
    hu = np.empty(phantom.hu.shape, np.int16)
    for plane, values in zip(hu, phantom.hu, strict=True):
        plane[:] = np.rint(np.clip(values, -1000, 30000))
    fractions = [
        np.rint(np.clip(part.fraction, 0, 1) * 255).astype(np.uint8, order="C") for part in phantom.metal
    ]
    materials = np.array([MATERIALS.index(part.material) for part in phantom.metal], np.int64)

    # At every energy attenuation rises with HU, so the block's highest HU bounds its tissue.
    water, bone = split_tissue(_block_ranges(hu, boxes[0], low, blocks.shape))
    metal = np.zeros((*blocks.shape, len(MATERIALS)), np.float32)
    extents = np.tile([[1e9], [-1e9]], (*blocks.shape, 1, 3))
    for fraction, box, material in zip(fractions, boxes[1:], materials, strict=True):
        _add_part(fraction, box, low, metal[..., material], extents)
    tissue = np.stack([water[1], bone[1], water.min(axis=0), metal.any(axis=3)], axis=3)

    used = bounding_box(tissue.max(axis=3) > 0) or np.s_[:1, :1, :1]
    blocks = blocks.cropped(used)
    boxes[:, 0] -= blocks.bounds[0]
    return World(
        hu=hu.ravel(),
        fractions=np.concatenate([np.empty(0, np.uint8), *(fraction.ravel() for fraction in fractions)]),
        boxes=boxes,
        starts=np.cumsum([0, *(fraction.size for fraction in fractions)]),
        materials=materials,
        low=blocks.bounds[0],
        blocks=blocks.shape,
        tissue=tissue[used].copy().reshape(-1, 4),
        metal=metal[used].copy().reshape(-1, len(MATERIALS)),
        extents=(extents[used] - blocks.bounds[0]).reshape(-1, 2, 3),
    )


@kernel
def _block_ranges(
    volume: np.ndarray, box: np.ndarray, low: np.ndarray, shape: tuple[int, int, int]
) -> np.ndarray:
    """[lowest or highest, z, y, x], where there is air beyond its box."""
    ranges = np.empty((2, *shape), np.float32)
    for z, y, x in np.ndindex(shape):
        x0, x1, within_x = _voxels_in_block(low[0] + x * BLOCK_MM - box[0, 0], box[1, 0], box[2, 0])
        y0, y1, within_y = _voxels_in_block(low[1] + y * BLOCK_MM - box[0, 1], box[1, 1], box[2, 1])
        z0, z1, within_z = _voxels_in_block(low[2] + z * BLOCK_MM - box[0, 2], box[1, 2], box[2, 2])
        highest = np.int16(-1000)
        lowest = volume[z0, y0, x0] if within_x and within_y and within_z else highest
        for k in range(z0, z1):
            for j in range(y0, y1):
                for i in range(x0, x1):
                    lowest, highest = min(lowest, volume[k, j, i]), max(highest, volume[k, j, i])
        ranges[0, z, y, x], ranges[1, z, y, x] = lowest, highest
    return ranges


@kernel
def _add_part(
    fraction: np.ndarray, box: np.ndarray, low: np.ndarray, most: np.ndarray, extents: np.ndarray
) -> None:
    for z, y, x in np.ndindex(most.shape):
        x0, x1, _ = _voxels_in_block(low[0] + x * BLOCK_MM - box[0, 0], box[1, 0], box[2, 0])
        y0, y1, _ = _voxels_in_block(low[1] + y * BLOCK_MM - box[0, 1], box[1, 1], box[2, 1])
        z0, z1, _ = _voxels_in_block(low[2] + z * BLOCK_MM - box[0, 2], box[1, 2], box[2, 2])
        highest, extent = 0, extents[z, y, x]
        for k in range(z0, z1):
            for j in range(y0, y1):
                for i in range(x0, x1):
                    if fraction[k, j, i]:
                        highest = max(highest, fraction[k, j, i])
                        for axis, index in enumerate((i, j, k)):
                            extent[0, axis] = min(extent[0, axis], box[0, axis] + index / box[1, axis])
                            extent[1, axis] = max(extent[1, axis], box[0, axis] + (index + 1) / box[1, axis])
        most[z, y, x] += highest / 255


@kernel
def _voxels_in_block(start_mm: float, per_mm: float, size: float) -> tuple[int, int, bool]:
    """Along one axis: the voxels' range, and whether they fill the block."""
    start, stop = math.floor(start_mm * per_mm), math.ceil((start_mm + BLOCK_MM) * per_mm)
    return max(start, 0), min(stop, int(size)), start >= 0 and stop <= size
