"""Drawing into a volume: resampling, and solids with sharp edges."""

from dataclasses import dataclass

import numpy as np

from cbctmar.grid import Grid
from cbctmar.runtime.jit import kernel

from ..solids import Solid


def resample(volume: np.ndarray, to_index: np.ndarray, grid: Grid) -> np.ndarray:
    """The volume on a grid, trilinear and with its edge values continued.

    `to_index` is the 3 x 4 matrix from a point (x, y, z, 1) to the volume's (x, y, z) index.
    """
    steps = np.column_stack([to_index[:, :3] * grid.spacing, to_index @ np.append(grid.origin, 1)])
    out = np.empty(grid.shape, np.float32)
    _trilinear(np.ascontiguousarray(volume, np.float32), steps.astype(np.float32), out)
    return out


def regrid(volume: np.ndarray, source: Grid, target: Grid) -> np.ndarray:
    """A volume on one grid, sampled on another."""
    return resample(
        volume, np.column_stack([np.eye(3), -source.origin]) / np.c_[list(source.spacing)], target
    )


def grid_around(grid: Grid, voxel: float) -> Grid:
    """A grid of voxels `voxel` mm wide, over the same box and one of them beyond."""
    low, high = grid.bounds
    return Grid.covering(low - voxel, high + voxel, voxel=voxel)


@dataclass(frozen=True, eq=False)
class Stencil:
    """The depth in mm below a surface, for each voxel of a window onto a volume."""

    window: np.ndarray
    depth: np.ndarray
    grid: Grid

    def fill(self, hu: float | np.ndarray, *, below: float | np.ndarray = 0.0) -> None:
        """Paint what lies more than `below` mm deep, with partial volume at the edge."""
        share = self.depth - np.asarray(below, np.float32)
        share *= 1 / min(self.grid.spacing)
        share += 0.5
        np.clip(share, 0, 1, out=share)
        share *= np.asarray(hu, np.float32) - self.window
        self.window[...] += share


def stencil(volume: np.ndarray, grid: Grid, solid: Solid, *, detail: float = 1.5) -> Stencil:
    """A solid over the part of a volume that it touches, measured every `detail` mm and interpolated."""
    first = np.floor((np.asarray(solid.low) - grid.origin) / grid.spacing).astype(int) - 1
    last = np.ceil((np.asarray(solid.high) - grid.origin) / grid.spacing).astype(int) + 2
    box = tuple(
        slice(max(start, 0), max(stop, 0)) for start, stop in zip(first[::-1], last[::-1], strict=True)
    )
    window, fine = volume[box], grid.cropped(box)
    if not window.size:
        return Stencil(window, np.zeros_like(window), fine)
    coarse = fine if detail <= min(grid.spacing) else grid_around(fine, detail)
    points = np.array(np.broadcast_arrays(*coarse.axes()), np.float32).reshape(3, -1)
    depth = -solid.distance(points).reshape(coarse.shape)
    return Stencil(window, depth if coarse is fine else regrid(depth, coarse, fine), fine)


def smooth_noise(rng: np.random.Generator, grid: Grid, wavelength: float | tuple[float, ...]) -> np.ndarray:
    """A random field of about unit spread that changes over so many mm, or so many along x, y and z."""
    knots = Grid.covering(*(grid.bounds + np.multiply([[-1], [1]], wavelength)), voxel=wavelength)
    return regrid(1.8 * rng.standard_normal(knots.shape, np.float32), knots, grid)


@kernel
def _trilinear(volume: np.ndarray, steps: np.ndarray, out: np.ndarray) -> None:
    nz, ny, nx = volume.shape
    zero = np.float32(0)
    for k in range(out.shape[0]):
        for j in range(out.shape[1]):
            x0, y0, z0 = steps[:, 1] * np.float32(j) + steps[:, 2] * np.float32(k) + steps[:, 3]
            for i in range(out.shape[2]):
                x = min(max(x0 + steps[0, 0] * np.float32(i), zero), np.float32(nx - 1))
                y = min(max(y0 + steps[1, 0] * np.float32(i), zero), np.float32(ny - 1))
                z = min(max(z0 + steps[2, 0] * np.float32(i), zero), np.float32(nz - 1))
                a, b, c = np.uint32(x), np.uint32(y), np.uint32(z)
                a1, b1, c1 = (
                    np.uint32(min(a + 1, nx - 1)),
                    np.uint32(min(b + 1, ny - 1)),
                    np.uint32(min(c + 1, nz - 1)),
                )
                x, y, z = x - np.float32(a), y - np.float32(b), z - np.float32(c)
                v00 = volume[c, b, a] + x * (volume[c, b, a1] - volume[c, b, a])
                v01 = volume[c, b1, a] + x * (volume[c, b1, a1] - volume[c, b1, a])
                v10 = volume[c1, b, a] + x * (volume[c1, b, a1] - volume[c1, b, a])
                v11 = volume[c1, b1, a] + x * (volume[c1, b1, a1] - volume[c1, b1, a])
                v0, v1 = v00 + y * (v01 - v00), v10 + y * (v11 - v10)
                out[k, j, i] = v0 + z * (v1 - v0)
