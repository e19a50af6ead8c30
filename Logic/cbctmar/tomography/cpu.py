"""The CPU projector: lays the data out for the kernels and shares the work among threads."""

import math
import threading
from itertools import product
from typing import Any

import numpy as np

from ..arrays import unwraps_cpu_tensors
from ..geometry import Geometry
from ..grid import Grid
from ..methods import Views
from ..runtime.progress import Progress, renamed, run_threaded, silent
from .kernels import TILE, back_project_tile, forward_project_block, store_columns
from .simd import GAP, aligned_zeros, whole_vectors
from .upright import homographies, resampled, squared_geometry, squared_up, upright

_BLOCK_VIEWS, _BLOCK_COLUMNS = 8, 32


class CpuProjector:
    """Joseph's forward projection and voxel-driven back-projection, both with linear interpolation."""

    name = "cpu"
    device = "cpu"

    @unwraps_cpu_tensors
    def forward(self, volume: Any, grid: Grid, geometry: Geometry, progress: Progress = silent) -> Any:
        if volume.shape != grid.shape:
            raise ValueError(f"A volume of shape {volume.shape} does not fill a grid of shape {grid.shape}.")
        nz, ny, nx = grid.shape
        store = _column_store(ny + 2, nx, nz)
        run_threaded(
            lambda y: store_columns(store[y + 1], volume[:, y].astype(np.float32, order="C")), range(ny)
        )

        projections = np.zeros((len(geometry), *geometry.shape), np.float32)
        squared, real = squared_up(projections, geometry)
        level = upright(real)
        rows, columns = level.shape
        corner = level.detector - (columns - 1) / 2 * level.u - (rows - 1) / 2 * level.v
        vectors = np.stack([level.source - grid.origin, corner - grid.origin, level.u, level.v], axis=1)
        spacing = np.array(grid.spacing)
        vectors /= spacing
        to_level = homographies(real, level)

        def project(first: int) -> None:
            views = slice(first, first + _BLOCK_VIEWS)
            direct = level is geometry
            out = projections[views] if direct else np.zeros((len(vectors[views]), rows, columns), np.float32)
            sums = aligned_zeros(_BLOCK_VIEWS * _BLOCK_COLUMNS, whole_vectors(rows))
            for column in range(0, columns, _BLOCK_COLUMNS):
                width = min(_BLOCK_COLUMNS, columns - column)
                forward_project_block(out, column, width, store, nz, vectors[views], spacing, sums)
            if not direct:
                for index, view in enumerate(out, first):
                    squared[index] = resampled(view, to_level[index], real.shape, cubic=False)

        run_threaded(project, range(0, len(geometry), _BLOCK_VIEWS), "Projecting", progress)
        return projections

    @unwraps_cpu_tensors
    def back(
        self,
        projections: Views,
        geometry: Geometry,
        grid: Grid,
        progress: Progress = silent,
        *,
        radius: float = math.inf,
        out: Any = None,
    ) -> Any:
        level = upright(squared_geometry(geometry))
        rows, columns = level.shape
        store = _column_store(len(geometry), columns, rows)
        to_real = homographies(level, geometry)

        def load(index: int) -> None:
            store_columns(
                store[index], resampled(projections[index], to_real[index], level.shape, cubic=False)
            )

        run_threaded(load, range(len(geometry)), "", renamed(progress, "Back-projecting", 0, 0.25))

        to_space = np.eye(4)
        to_space[:3] = np.column_stack([np.diag(grid.spacing), grid.origin])
        matrices = (level.matrices @ to_space).astype(np.float32)
        x, y, _ = grid.axes()
        wanted = np.hypot(x[0], y[0]) <= radius
        volume = np.empty(grid.shape, np.float32) if out is None else out
        scratch = threading.local()

        def fill(corner: tuple[int, int]) -> None:
            if not hasattr(scratch, "sums"):
                scratch.sums = aligned_zeros(TILE * TILE, whole_vectors(grid.size[2]))
            back_project_tile(volume, *corner, wanted, store, rows, matrices, scratch.sums)

        tiles = product(range(0, grid.size[1], TILE), range(0, grid.size[0], TILE))
        run_threaded(fill, tiles, "", renamed(progress, "Back-projecting", 0.25, 1))
        return volume


def _column_store(lines: int, columns: int, samples: int) -> np.ndarray:
    """Zeros [line, column, sample], with an empty column at each end of a line and a gap before each column.

    Reads past a column's end fall in the next one's gap, so the buffer has one more line than it shows.
    """
    return aligned_zeros(lines + 1, columns + 2, GAP + whole_vectors(samples))[:-1]
