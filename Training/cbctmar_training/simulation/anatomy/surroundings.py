"""What lies around a limb in the scanner: a cast and a table."""

import numpy as np
from scipy import ndimage

from cbctmar.grid import Grid

from .canvas import Stencil, grid_around, regrid, smooth_noise

CAST_MM = 13.0
"""The room that a cast and its padding need around the skin."""


def add_cast(rng: np.random.Generator, hu: np.ndarray, grid: Grid) -> None:
    """Wrap the body in uneven layers of plaster or fibreglass, or lay a splint on one side, in place."""
    coarse = grid_around(grid, 2.0)
    body = ndimage.gaussian_filter(np.float32(regrid(hu, grid, coarse) > -500), 1.5) > 0.5
    if not body.any():
        return
    away = ndimage.gaussian_filter(ndimage.distance_transform_edt(~body, sampling=2.0), 1.2)
    away += 0.6 * smooth_noise(rng, coarse, 12.0)
    padding, half = rng.uniform(3.5, 5), rng.uniform(1.2, 3.2)
    depth = half * (1 + 0.15 * smooth_noise(rng, coarse, 20.0)) - np.abs(away - padding - half)
    if rng.random() < 0.3:
        x, y, _ = coarse.axes()
        side = rng.uniform(0, 2 * np.pi)
        depth = np.minimum(
            depth, (x - grid.center[0]) * np.cos(side) + (y - grid.center[1]) * np.sin(side) + 10
        )
    density = rng.uniform(1400, 2200) if rng.random() < 0.65 else rng.uniform(900, 1400)
    layers = 1 + 0.14 * smooth_noise(rng, grid, (1.5, 1.5, 3.0))
    Stencil(hu, regrid(depth, coarse, grid), grid).fill(np.maximum(density * layers - 1000, hu))


def add_table(rng: np.random.Generator, hu: np.ndarray, grid: Grid) -> None:
    """Lay the body on a curved shell of carbon fibre around foam, as far as the grid has room, in place."""
    x, y, _ = (axis[0] - middle for axis, middle in zip(grid.axes(), grid.center, strict=True))
    outline = hu[::4].max(axis=0) > -500
    radius, thickness, wall = rng.uniform(90, 500), rng.uniform(5, 16), rng.uniform(1, 2.5)
    below = np.hypot(x, y + radius) - radius
    top = below[outline].max(initial=0) + rng.uniform(0, 3)
    sides = rng.uniform(0.55, 0.95) * x.max() - np.abs(x)
    depth = np.minimum(np.minimum(thickness / 2 - np.abs(below - top - thickness / 2), sides), y.max() - y)
    section = np.full(depth.shape, -1000, np.float32)
    table = Stencil(section, depth.astype(np.float32), grid)
    table.fill(rng.uniform(100, 600))
    table.fill(-920, below=wall)
    np.maximum(hu, section, out=hu)
