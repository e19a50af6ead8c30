"""Plain phantoms for the simulator's tests."""

import numpy as np

from cbctmar.grid import Grid
from cbctmar_training.simulation.phantom import MetalPart, Phantom


def block(material, size_mm, center=(0, 0, 0), voxel=0.5):
    grid = Grid.of(size=np.rint(np.divide(size_mm, voxel)), voxel=voxel, center=center)
    return MetalPart("block", material, np.ones(grid.shape, np.float32), grid)


def slab(hu, thickness_mm, metal=()):
    """Across the beam at 0 degrees."""
    grid = Grid.of(size=(20, 10, 20), voxel=(3, thickness_mm / 10, 3))
    return Phantom(np.full(grid.shape, hu, np.float32), grid, tuple(metal))


def knee(*metal, voxel=2.0):
    """116 mm of soft tissue around a bone 48 mm wide."""
    grid = Grid.of(size=np.array([128, 128, 160]) / voxel, voxel=voxel)
    x, y, _ = grid.axes()
    radius = np.hypot(x - 4, y)
    plane = np.select([radius < 20, radius < 24, np.hypot(x, y) < 58], [250, 1300, 0], -1000)
    return Phantom(np.repeat(plane.astype(np.float32), grid.size[2], axis=0), grid, metal)
