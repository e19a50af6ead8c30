"""The projector of a fan-beam CT, in which each detector row sees its own slice."""

import math
from typing import Any

import numpy as np

from cbctmar.geometry import Geometry
from cbctmar.grid import Grid
from cbctmar.methods import Views
from cbctmar.runtime.jit import kernel
from cbctmar.runtime.progress import Progress, silent
from cbctmar.tomography.simd import LANES, add_resampled, aligned_zeros, whole_vectors


class FanProjector:
    """For circular orbits with upright detectors. A row lies at the height at which it crosses the axis."""

    name = "fan"
    device = "cpu"

    def forward(self, volume: Any, grid: Grid, geometry: Geometry, progress: Progress = silent) -> Any:
        rows, columns = geometry.shape
        shares = _overlaps(_row_edges(geometry), _slice_edges(grid))
        layers = _columns(grid.size[1] + 2, grid.size[0] + 2, rows)
        layers[1:-1, 1:-1, :rows] = np.tensordot(volume, shares, (0, 1))
        first = geometry.detector - (columns - 1) / 2 * geometry.u
        vectors = np.stack([geometry.source - grid.origin, first - grid.origin, geometry.u], 1)[..., :2]
        views = _columns(len(geometry), columns, rows)
        _forward(layers, vectors / grid.spacing[:2], np.array(grid.spacing[:2]), views)
        return np.ascontiguousarray(views[..., :rows].transpose(0, 2, 1))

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
        shares = _overlaps(_slice_edges(grid), _row_edges(geometry))
        views = _columns(len(geometry), geometry.shape[1], len(shares))
        for index, view in enumerate(views):
            view[:, : len(shares)] = projections[index].T @ shares.T
        x, y, _ = (axis.ravel() for axis in grid.axes())
        sums = _columns(len(y), len(x), len(shares))
        _back(views, np.ascontiguousarray(geometry.matrices[:, ::2][..., [0, 1, 3]]), x, y, sums)
        out = np.empty(grid.shape, np.float32) if out is None else out
        out[...] = sums[..., : len(shares)].transpose(2, 0, 1) * (np.hypot(x, y[:, None]) <= radius)
        return out


def _row_edges(geometry: Geometry) -> np.ndarray:
    steps = np.arange(geometry.shape[0] + 1) - geometry.shape[0] / 2
    source, rise = geometry.source[0, 2], geometry.detector[0, 2] + steps * geometry.v[0, 2]
    return source + (rise - source) * geometry.sod[0] / geometry.sdd[0]


def _slice_edges(grid: Grid) -> np.ndarray:
    return np.linspace(grid.bounds[0][2], grid.bounds[1][2], grid.size[2] + 1)


def _overlaps(to: np.ndarray, of: np.ndarray) -> np.ndarray:
    """The share of each layer between the edges `to` that each layer between the edges `of` fills."""
    common = np.minimum(to[1:, None], of[1:]) - np.maximum(to[:-1, None], of[:-1])
    return (common.clip(min=0) / np.diff(to)[:, None]).astype(np.float32)


def _columns(*shape: int) -> np.ndarray:
    """Zeros whose last axis holds whole vectors, with room after them for `add_resampled` to read."""
    return aligned_zeros(shape[0] + 1, *shape[1:-1], whole_vectors(shape[-1]))[:-1]


@kernel
def _forward(layers: np.ndarray, vectors: np.ndarray, spacing: np.ndarray, views: np.ndarray) -> None:
    """Joseph's method, on layers [y, x, row] with an empty border."""
    size, rows = (layers.shape[1] - 2, layers.shape[0] - 2), layers.shape[2]
    strides = rows, layers.shape[1] * rows
    for view in range(len(views)):
        source, first, u = vectors[view, 0], vectors[view, 1], vectors[view, 2]
        for column in range(views.shape[1]):
            ray = first[0] + column * u[0] - source[0], first[1] + column * u[1] - source[1]
            axis = 0 if abs(ray[0]) > abs(ray[1]) else 1
            slope = ray[1 - axis] / ray[axis]
            start = source[1 - axis] - source[axis] * slope + 1
            step = np.hypot(spacing[axis], slope * spacing[1 - axis])
            at, along, aside = (view * views.shape[1] + column) * rows, strides[axis], strides[1 - axis]
            end = size[1 - axis] + 1
            for index in range(size[axis]):
                across = start + slope * index
                if 0 < across < end:
                    near, far = (index + 1) * along + int(across) * aside, step * (across - int(across))
                    add_resampled(
                        views, at, rows // LANES, layers, near, near + aside, rows, step - far, far, 0, 1
                    )


@kernel
def _back(views: np.ndarray, matrices: np.ndarray, xs: np.ndarray, ys: np.ndarray, sums: np.ndarray) -> None:
    """`matrices` take (x, y, 1) to (column, 1) times depth / sdd."""
    columns, rows = views.shape[1:]
    for j in range(len(ys)):
        for view in range(len(views)):
            m = matrices[view]
            across, first, deeper, depth = (
                m[0, 0],
                m[0, 1] * ys[j] + m[0, 2],
                m[1, 0],
                m[1, 1] * ys[j] + m[1, 2],
            )
            for i in range(len(xs)):
                scale = 1 / (deeper * xs[i] + depth)
                column = (across * xs[i] + first) * scale
                if 0 <= column < columns - 1:
                    at, near = (j * len(xs) + i) * rows, (view * columns + int(column)) * rows
                    far = scale**2 * (column - int(column))
                    add_resampled(
                        sums, at, rows // LANES, views, near, near + rows, rows, scale**2 - far, far, 0, 1
                    )
