"""Coarser copies of a phantom's grids."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy import ndimage

from cbctmar.grid import Grid
from cbctmar.runtime.jit import kernel

from .anatomy.canvas import regrid
from .phantom import MetalPart


def binned_part(part: MetalPart, voxel: float) -> MetalPart:
    """The same amount of metal on the coarsest multiple of its voxels that is within `voxel` mm."""
    factors = _factors(part.grid, voxel)
    if (factors == 1).all():
        return part
    size = -(-np.array(part.grid.size) // factors)
    spacing = factors * part.grid.spacing
    grid = Grid.of(size=size, voxel=spacing, center=part.grid.bounds[0] + size * spacing / 2)
    fraction = np.zeros(grid.shape, np.float32)
    _add_blocks(np.ascontiguousarray(part.fraction, np.float32), *factors, fraction)
    return replace(part, fraction=fraction, grid=grid)


def thinned(volume: np.ndarray, grid: Grid, voxel: float) -> tuple[np.ndarray, Grid]:
    """Every so-many-th voxel, at most `voxel` mm apart."""
    factors = np.minimum(_factors(grid, voxel), np.maximum(np.array(grid.size) // 16, 1))
    first = (np.array(grid.size) - 1) % factors // 2
    kept = volume[first[2] :: factors[2], first[1] :: factors[1], first[0] :: factors[0]]
    size = np.array(kept.shape[::-1])
    center = grid.origin + (first + (size - 1) / 2 * factors) * grid.spacing
    return kept, Grid.of(size=size, voxel=factors * grid.spacing, center=center)


def occupied(metal: Iterable[MetalPart], grid: Grid) -> np.ndarray:
    """The voxels of a grid that hold any metal."""
    holds = np.zeros(grid.shape, bool)
    for part in metal:
        points = np.argwhere(part.fraction > 0.3)[:, ::-1] * part.grid.spacing + part.grid.origin
        index = np.rint((points - grid.origin) / grid.spacing).astype(int)
        holds[tuple(index[((index >= 0) & (index < grid.size)).all(axis=1)].T[::-1])] = True
    return holds


def metal_share(metal: Iterable[MetalPart], grid: Grid) -> np.ndarray:
    """The share of each voxel of a grid that is metal, as float16."""
    share = np.zeros(grid.shape, np.float32)
    for part in metal:
        # A Gaussian of 0.29 voxels is as wide as a voxel.
        sigma = 0.29 * np.divide(grid.spacing, part.grid.spacing)[::-1]
        pad = int(4 * sigma.max()) + 1
        smooth = ndimage.gaussian_filter(np.pad(part.fraction, pad), sigma)
        wide = replace(part.grid, size=smooth.shape[::-1])
        first, stop = np.clip(np.rint((wide.bounds - grid.bounds[0]) / grid.spacing), 0, grid.size).astype(
            int
        )
        if (first < stop).all():
            box = tuple(map(slice, first[::-1], stop[::-1]))
            share[box] += regrid(smooth, wide, grid.cropped(box))
    return share.clip(max=1).astype(np.float16)


def _factors(grid: Grid, voxel: float) -> np.ndarray:
    return np.maximum(voxel / np.array(grid.spacing) + 1e-6, 1).astype(np.int64)


@kernel
def _add_blocks(fine: np.ndarray, along_x: int, along_y: int, along_z: int, coarse: np.ndarray) -> None:
    weight = np.float32(1 / (along_x * along_y * along_z))
    line = np.zeros(coarse.shape[2] * along_x, np.float32)
    for z in range(coarse.shape[0]):
        for y in range(coarse.shape[1]):
            line[:] = 0
            for k in range(z * along_z, min((z + 1) * along_z, fine.shape[0])):
                for j in range(y * along_y, min((y + 1) * along_y, fine.shape[1])):
                    for i in range(fine.shape[2]):
                        line[i] += fine[k, j, i]
            for x in range(coarse.shape[2]):
                total = np.float32(0)
                for i in range(along_x):
                    total += line[x * along_x + i]
                coarse[z, y, x] = total * weight
