"""Forward and back projection for upright detectors, on data stored as columns along z.

A column store is a float32 array [a, b, GAP + samples] with a border of empty columns; see `cpu.py`.
"""

from typing import Any

import numpy as np
from numba import njit

from ..runtime.jit import kernel
from .simd import GAP, LANES, add_resampled, prefetch

TILE = 16
"""Back-projection sums a square of this many voxel columns a side, which stays in the L2 cache."""
_VIEWS_A_PASS = 4
_SLICES_A_PASS = 8
f32 = np.float32


@njit(inline="always")
def _vectors_in_reach(start: float, per_step: float, length: int, count: int) -> tuple[int, int]:
    """The first vector, and how many, whose positions start + i / per_step touch a column of `length`."""
    first = int(min(max((f32(-1) - start) * per_step + f32(1), f32(0)), f32(count)))
    stop = int(min(max((f32(length) - start) * per_step + f32(1), f32(0)), f32(count)))
    return first // LANES, (stop + LANES - 1) // LANES - first // LANES if stop > first else 0


@njit(inline="always")
def _columns_behind(matrix: np.ndarray, y0: int, x0: int) -> tuple[int, int]:
    """The first stored column behind a tile, and how many there are."""
    low, high = 1e6, -1e6
    for x in (x0, x0 + TILE):
        for y in (y0, y0 + TILE):
            depth = max(matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 3], 1e-3)
            column = (matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 3]) / depth
            low, high = min(low, column), max(high, column)
    return int(low) + 1, int(min(high - low, 4 * TILE)) + 2


@kernel
def store_columns(store: np.ndarray, plane: np.ndarray) -> None:
    """Put a plane [sample, column] into one line of a column store."""
    samples, columns = plane.shape
    for block in range(0, samples, 16):
        for column in range(columns):
            for sample in range(block, min(block + 16, samples)):
                store[column + 1, GAP + sample] = plane[sample, column]


@kernel
def back_project_tile(
    volume: np.ndarray,
    y0: int,
    x0: int,
    wanted: np.ndarray,
    store: np.ndarray,
    rows: int,
    matrices: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Fill a tile of `volume`. `matrices` take voxel indices (x, y, z, 1) to (column, row, 1) * depth."""
    nz = volume.shape[0]
    height, width = min(TILE, volume.shape[1] - y0), min(TILE, volume.shape[2] - x0)
    views, stored, stride = len(matrices), store.shape[1], store.shape[2]
    offsets = np.empty((2, _VIEWS_A_PASS, TILE), np.int32)
    counts = np.empty((_VIEWS_A_PASS, TILE), np.int32)
    terms = np.empty((4, _VIEWS_A_PASS, TILE), f32)
    ahead = np.zeros((_VIEWS_A_PASS, 2), np.int64)
    sums[:] = 0
    for view0 in range(0, views, _VIEWS_A_PASS):
        batch = min(_VIEWS_A_PASS, views - view0)
        # Each voxel column fetches its share of the next pass's pixels: from where, and how many lines.
        for k in range(batch):
            coming = min(view0 + _VIEWS_A_PASS + k, views - 1)
            first, count = _columns_behind(matrices[coming], y0, x0)
            ahead[k, 0], ahead[k, 1] = (
                (coming * stored + first) * stride,
                count * stride // (16 * TILE * TILE) + 1,
            )
        for j in range(height):
            y = f32(y0 + j)
            for k in range(batch):
                m = matrices[view0 + k]
                cx, c0 = m[0, 0], m[0, 1] * y + m[0, 3]
                rx, r0, rz = m[1, 0], m[1, 1] * y + m[1, 3], m[1, 2]
                dx, d0 = m[2, 0], m[2, 1] * y + m[2, 3]
                for i in range(TILE):
                    x = f32(x0 + i)
                    depth = max(dx * x + d0, f32(1e-3))
                    scale = f32(1) / depth
                    column = min(max((cx * x + c0) * scale + f32(1), f32(0)), f32(stored - 1))
                    start, step = (rx * x + r0) * scale, rz * scale
                    first, count = _vectors_in_reach(start, depth / rz, rows, nz)
                    left = np.int32(column)
                    right_weight = (column - f32(left)) * scale * scale
                    counts[k, i] = count if (column > 0) & (left < stored - 1) & (depth > f32(1e-3)) else 0
                    offsets[0, k, i], offsets[1, k, i] = first * LANES, left
                    terms[0, k, i], terms[1, k, i] = scale * scale - right_weight, right_weight
                    terms[2, k, i], terms[3, k, i] = start + f32(first * LANES) * step, step
            for i in range(width):
                if wanted[y0 + j, x0 + i]:
                    for k in range(batch):
                        for line in range(ahead[k, 1]):
                            prefetch(store, ahead[k, 0] + 16 * ((j * TILE + i) * ahead[k, 1] + line))
                        at = (j * TILE + i) * sums.shape[1] + offsets[0, k, i]
                        near = ((view0 + k) * stored + offsets[1, k, i]) * stride + GAP
                        add_resampled(
                            sums, at, counts[k, i], store, near, near + stride, rows,
                            terms[0, k, i], terms[1, k, i], terms[2, k, i], terms[3, k, i],
                        )  # fmt: skip
    for j in range(height):
        for z in range(nz):
            for i in range(width):
                volume[z, y0 + j, x0 + i] = sums[j * TILE + i, z]


@kernel
def forward_project_block(
    views: np.ndarray,
    column0: int,
    width: int,
    store: np.ndarray,
    nz: int,
    vectors: np.ndarray,
    spacing: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Joseph's method for `width` columns of a few neighbouring views, which cross the same voxels.

    `vectors` is [view, (source, first pixel, u, v), (x, y, z)] in voxel indices.
    """
    count, rows = views.shape[:2]
    size = (store.shape[1] - 2, store.shape[0] - 2)
    strides = (store.shape[2], store.shape[1] * store.shape[2])
    fans = count * width
    reach = np.zeros((fans, 3), np.int64)  # the driving axis, the first slice and the end
    terms = np.empty((fans, 6))  # at slice 0 and per slice: the place across, and the part of the way out
    for fan in range(fans):
        source, corner, u = vectors[fan // width, 0], vectors[fan // width, 1], vectors[fan // width, 2]
        column = column0 + fan % width
        ray = (corner[0] + column * u[0] - source[0], corner[1] + column * u[1] - source[1])
        axis = 0 if abs(ray[0]) > abs(ray[1]) else 1
        rate = 1 / ray[axis]
        slope = ray[1 - axis] * rate
        slope = slope if abs(slope) > 1e-9 else 1e-9
        across = source[1 - axis] - source[axis] * slope
        enter, leave = (-1 - across) / slope, (size[1 - axis] - across) / slope
        low, high = max(min(enter, leave), -1.0), min(max(enter, leave), size[axis] - 1.0)
        low, high = (max(low, source[axis] + 1), high) if rate > 0 else (low, min(high, source[axis] - 1))
        if low < high:
            reach[fan, 0], reach[fan, 1], reach[fan, 2] = (
                axis,
                int(np.floor(low)) + 1,
                int(np.floor(high)) + 1,
            )
        terms[fan, 0], terms[fan, 1], terms[fan, 2], terms[fan, 3] = across, slope, -source[axis] * rate, rate
        terms[fan, 4] = (ray[0] * spacing[0]) ** 2 + (ray[1] * spacing[1]) ** 2
        if low < high:
            sums[fan] = 0
    for slice0 in range(0, max(size), _SLICES_A_PASS):
        for fan in range(fans):
            first_slice, end = max(slice0, reach[fan, 1]), min(slice0 + _SLICES_A_PASS, reach[fan, 2])
            if first_slice >= end:
                continue
            axis, view = reach[fan, 0], fan // width
            source_z, pitch = vectors[view, 0, 2], vectors[view, 3, 2]
            climb = vectors[view, 1, 2] - source_z
            along, aside, last = strides[axis], strides[1 - axis], size[1 - axis]
            for index in range(first_slice, end):
                across = terms[fan, 0] + terms[fan, 1] * index + 1
                part = terms[fan, 2] + terms[fan, 3] * index
                start, step = f32(source_z + part * climb), f32(part * pitch)
                first, number = _vectors_in_reach(start, f32(1) / step, nz, rows)
                left = min(int(across), last)
                near = (index + 1) * along + left * aside + GAP
                add_resampled(
                    sums, fan * sums.shape[1] + first * LANES, number, store, near, near + aside, nz,
                    1 - (across - left), across - left, start + f32(first * LANES) * step, step,
                )  # fmt: skip
    for fan in range(fans):
        if reach[fan, 2] > reach[fan, 1]:
            view = fan // width
            climb0 = f32((vectors[view, 1, 2] - vectors[view, 0, 2]) * spacing[2])
            rise, flat, scale = (
                f32(vectors[view, 3, 2] * spacing[2]),
                f32(terms[fan, 4]),
                f32(abs(terms[fan, 3])),
            )
            for row in range(rows):
                sums[fan, row] *= scale * np.sqrt(flat + (climb0 + f32(row) * rise) ** 2)
            for row in range(rows):
                views[view, row, column0 + fan % width] = sums[fan, row]


@njit(inline="always")
def tap_weights(t: Any, bend: Any, one: Any) -> tuple[Any, Any, Any, Any]:
    """The weights of four samples, for a place `t` past the second.

    `bend` is 0.5 for Catmull-Rom and 0 for linear. `one` keeps the arithmetic in the caller's precision.
    """
    rest = one - t
    bow = t * rest * bend
    return -bow * rest, rest + bow * (rest + rest - t), t + bow * (t + t - rest), -bow * t


@kernel
def warp(view: np.ndarray, homography: np.ndarray, out: np.ndarray, cubic: bool) -> None:
    """Sample `view` where `homography` takes each (column, row, 1) of `out`, repeating its edges."""
    rows, columns = view.shape
    width = out.shape[1]
    h = homography.astype(f32)
    index = np.empty((2, 4, width), np.uint32)
    weight = np.empty((2, 4, width), f32)
    for row in range(out.shape[0]):
        for axis in range(2):
            last = columns - 1 if axis == 0 else rows - 1
            slope, base = h[axis, 0], h[axis, 1] * f32(row) + h[axis, 2]
            tilt, depth = h[2, 0], h[2, 1] * f32(row) + h[2, 2]
            for i in range(width):
                at = min(max((slope * f32(i) + base) / (tilt * f32(i) + depth), f32(0)), f32(last))
                cell = np.int32(at)
                taps = tap_weights(at - f32(cell), f32(0.5 if cubic else 0.0), f32(1))
                index[axis, 0, i], index[axis, 1, i] = max(int(cell) - 1, 0), cell
                index[axis, 2, i], index[axis, 3, i] = min(int(cell) + 1, last), min(int(cell) + 2, last)
                weight[axis, 0, i], weight[axis, 3, i] = taps[0], taps[3]
                weight[axis, 1, i], weight[axis, 2, i] = taps[1], taps[2]
        for i in range(width):
            total = f32(0)
            if cubic:
                for a in range(4):
                    line = f32(0)
                    for b in range(4):
                        line += weight[0, b, i] * view[index[1, a, i], index[0, b, i]]
                    total += weight[1, a, i] * line
            else:
                for a in range(1, 3):
                    for b in range(1, 3):
                        total += weight[1, a, i] * weight[0, b, i] * view[index[1, a, i], index[0, b, i]]
            out[row, i] = total
