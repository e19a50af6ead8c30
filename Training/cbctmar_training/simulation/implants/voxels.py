"""From a solid to partial-volume voxels, visiting only the blocks near its surface."""

from collections.abc import Iterator

import numpy as np

from cbctmar.grid import Grid

from ..solids import Solid

_BLOCK = 4
_LEVELS = 3
_PIECE_VOXELS = 2_000_000
"""A larger box is cut in two if that saves room, so a long oblique part costs little more than its bulk."""


def voxelise(solid: Solid, voxel: float) -> list[tuple[np.ndarray, Grid]]:
    """The share of each voxel that the solid fills, as pieces that add up to the whole.

    The pieces lie on one lattice and each has an empty border, so their projections add up too.
    """
    corner = np.asarray(solid.low, np.float64) - voxel

    def distance(cells: np.ndarray, size: int) -> np.ndarray:
        centers = (cells.astype(np.float32) + 0.5) * np.float32(size * voxel) + corner[:, None].astype(
            np.float32
        )
        chunks = np.array_split(centers, centers.shape[1] // 32768 + 1, axis=1)
        return np.concatenate([solid.distance(np.ascontiguousarray(chunk)) for chunk in chunks])

    size = _BLOCK << _LEVELS
    counts = np.ceil((np.asarray(solid.high) + voxel - corner) / (size * voxel)).astype(int)
    cells = np.indices(np.maximum(counts, 1), np.int32).reshape(3, -1)
    while size > _BLOCK:
        cells = _children(cells[:, distance(cells, size) < 1.2 * size * voxel], 2)
        size //= 2
    depth = -distance(cells, _BLOCK) / (_BLOCK * voxel)
    cells, on_surface = cells[:, depth > -0.9], depth[depth > -0.9] < 0.9
    blocks = np.ones((cells.shape[1], _BLOCK, _BLOCK, _BLOCK), np.float32)
    share = 0.5 - distance(_children(cells[:, on_surface], _BLOCK), 1) / voxel
    blocks[on_surface] = np.clip(share, 0, 1).reshape(-1, _BLOCK, _BLOCK, _BLOCK)

    filled = np.flatnonzero(blocks.any(axis=(1, 2, 3)))
    groups = _compact_groups(cells, filled) if len(filled) else ()
    return [_piece(cells[:, group], blocks[group], corner, voxel) for group in groups]


def _children(cells: np.ndarray, factor: int) -> np.ndarray:
    """Each (x, y, z) cell split `factor` times along each axis, its children together and x fastest."""
    offsets = np.indices((factor,) * 3, np.int32)[::-1].reshape(3, 1, -1)
    return (cells[:, :, None] * factor + offsets).reshape(3, -1)


def _compact_groups(cells: np.ndarray, group: np.ndarray) -> Iterator[np.ndarray]:
    def room(members: np.ndarray) -> int:
        return int(np.prod(np.ptp(cells[:, members], axis=1).astype(np.int64) + 1)) * _BLOCK**3

    if room(group) > _PIECE_VOXELS:
        sides = [axis <= (axis.min() + axis.max()) // 2 for axis in cells[:, group] if np.ptp(axis)]
        halves = min(([group[side], group[~side]] for side in sides), key=lambda two: sum(map(room, two)))
        if sum(map(room, halves)) < 0.8 * room(group) or room(group) > 6 * _PIECE_VOXELS:
            for half in halves:
                yield from _compact_groups(cells, half)
            return
    yield group


def _piece(
    cells: np.ndarray, blocks: np.ndarray, corner: np.ndarray, voxel: float
) -> tuple[np.ndarray, Grid]:
    first = cells.min(axis=1)
    x, y, z = cells - first[:, None]
    nx, ny, nz = counts = np.ptp(cells, axis=1) + 1
    grid = Grid.of(
        size=counts * _BLOCK + 2, voxel=voxel, center=corner + (first + counts / 2) * _BLOCK * voxel
    )
    fraction = np.zeros(grid.shape, np.float32)
    fraction[1:-1, 1:-1, 1:-1].reshape(nz, _BLOCK, ny, _BLOCK, nx, _BLOCK)[z, :, y, :, x, :] = blocks
    return fraction, grid
