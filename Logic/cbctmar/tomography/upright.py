"""Bringing any detector upright: rows level, and columns along +z.

Flips and a transposition come first, and lose nothing. What is left (roll, tilt, wobble) is a homography
onto a virtual detector that the same source sees.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import Kind, is_tensor, like, on_gpu, take
from ..errors import InputError
from ..geometry import Geometry
from .kernels import tap_weights, warp

_TOLERANCE_PIXELS = 0.01


def lies_sideways(geometry: Geometry) -> bool:
    """Whether the rotation axis runs along the detector's rows."""
    along_u, along_v = (np.abs(step[:, 2]).mean() for step in (geometry.u, geometry.v))
    return bool(along_u / geometry.pixel[0] > along_v / geometry.pixel[1])


def squaring(geometry: Geometry) -> tuple[Callable[[Any], Any], Geometry]:
    """How to turn views [..., row, column] so that v points up z as nearly as it can, and the new geometry.

    An array is never copied, but a tensor is if it has to be flipped.
    """
    swap = lies_sideways(geometry)
    geometry = geometry.transposed() if swap else geometry
    flip = geometry.v[:, 2].mean() < 0

    def turn(views: Any) -> Any:
        views = views.swapaxes(-1, -2) if swap else views
        if flip:
            return views.flip(-2) if is_tensor(views) else views[..., ::-1, :]
        return views

    return turn, replace(geometry, v=-geometry.v) if flip else geometry


def squared_up(views: Kind, geometry: Geometry) -> tuple[Kind, Geometry]:
    turn, geometry = squaring(geometry)
    return turn(views), geometry


def squared_geometry(geometry: Geometry) -> Geometry:
    return squaring(geometry)[1]


def upright(geometry: Geometry) -> Geometry:
    """An upright detector of the same pitch that covers a squared-up one: itself, if it is upright."""
    rows, columns = geometry.shape
    lean = np.abs(geometry.v[:, :2]).max() * rows + np.abs(geometry.u[:, 2]).max() * columns
    if lean < _TOLERANCE_PIXELS * min(geometry.pixel) and (geometry.v[:, 2] > 0).all():
        return geometry
    normal = geometry.normal
    if np.abs(normal[:, 2]).max() > 0.7:
        raise InputError("The detector faces along the z axis in some views; the rotation axis must be z.")
    u = np.cross(normal, (0, 0, 1))
    side = np.where(np.einsum("ij,ij->i", u, geometry.u) < 0, -1, 1)
    u *= (side * geometry.pixel[0] / np.linalg.norm(u, axis=1))[:, None]
    level = replace(geometry, u=u, v=np.tile((0, 0, geometry.pixel[1]), (len(u), 1)))
    corners = homographies(geometry, level) @ [[0, columns - 1] * 2, [0, 0, rows - 1, rows - 1], [1] * 4]
    column, row = corners[:, 0] / corners[:, 2], corners[:, 1] / corners[:, 2]
    return level.cropped(
        rows=(round(row.min()), round(row.max()) + 1), columns=(round(column.min()), round(column.max()) + 1)
    )


def homographies(start: Geometry, end: Geometry) -> np.ndarray:
    """(views, 3, 3) maps from the (column, row, 1) of one detector to those of another."""
    return end.matrices[:, :, :3] @ np.linalg.inv(start.matrices[:, :, :3])


def resampled(view: Any, homography: np.ndarray, shape: tuple[int, int], *, cubic: bool) -> Any:
    """`view` at the places that `homography` gives for an image of `shape`, with its edges repeated.

    On a GPU it takes a stack of views, with a homography for each.
    """
    shift = np.round(homography.reshape(-1, 3, 3)[0, :2, 2])
    whole_pixels = np.array([[1, 0, shift[0]], [0, 1, shift[1]], [0, 0, 1]])
    if np.abs((homography - whole_pixels) * (shape[1], shape[0], 1)).max() * 2 < _TOLERANCE_PIXELS:
        for axis, first in enumerate(shift[::-1].astype(int), -2):
            if first or shape[axis] != view.shape[axis]:
                view = take(view, np.arange(first, first + shape[axis]).clip(0, view.shape[axis] - 1), axis)
        return view if on_gpu(view) else np.ascontiguousarray(view, dtype=np.float32)
    if on_gpu(view):
        return _warped_on_gpu(view, homography, shape, cubic)
    out = np.empty(shape, np.float32)
    warp(np.ascontiguousarray(view, dtype=np.float32), homography, out, cubic)
    return out


def _warped_on_gpu(views: Any, homographies: np.ndarray, shape: tuple[int, int], cubic: bool) -> Any:
    """What `warp` does, for a stack. torch's own bicubic kernel is sharper, and bends a ramp."""
    count, rows, columns = views.shape
    maps = like(homographies.astype(np.float32), views)[..., None, None]
    row, column = (like(np.arange(n, dtype=np.float32), views) for n in shape)
    scaled = maps[:, :, 0] * column + (maps[:, :, 1] * row[:, None] + maps[:, :, 2])
    x, y = ((scaled[:, axis] / scaled[:, 2]).clip(0, n - 1) for axis, n in enumerate((columns, rows)))
    across, down = (tap_weights.py_func(at.frac(), 0.5 * cubic, 1) for at in (x, y))
    padded = views
    for axis, n in ((1, rows), (2, columns)):
        padded = take(padded, np.arange(-1, n + 2).clip(0, n - 1), axis)
    corners = (like(np.arange(count) * (rows + 3), views)[:, None, None] + y.long()) * (
        columns + 3
    ) + x.long()
    flat = padded.reshape(-1)
    return sum(
        down[a] * sum(across[b] * flat[a * (columns + 3) + b :].take(corners) for b in range(4))
        for a in range(4)
    )


def binning_for(voxel: float, geometry: Geometry) -> int:
    """How many pixels a side to join for voxels of so many mm, leaving at least eight on each side."""
    return int(np.clip(voxel / geometry.pixel_at_axis + 0.25, 1, max(min(geometry.shape) // 8, 1)))
