"""Bringing any detector upright: rows level, and columns along +z.

Flips and a transposition come first, and lose nothing. What is left (roll, tilt, wobble) is a homography
onto a virtual detector that the same source sees.
"""

from dataclasses import replace

import numpy as np

from ..errors import InputError
from ..geometry import Geometry
from ..resampling import coarser
from .kernels import warp

_TOLERANCE_PIXELS = 0.01


def squared_up(views: np.ndarray, geometry: Geometry) -> tuple[np.ndarray, Geometry]:
    """`views` [..., row, column], not copied, turned so that v points up z as nearly as it can."""
    if (
        np.abs(geometry.u[:, 2]).mean() / geometry.pixel[0]
        > np.abs(geometry.v[:, 2]).mean() / geometry.pixel[1]
    ):
        views, geometry = views.swapaxes(-1, -2), geometry.transposed()
    if geometry.v[:, 2].mean() < 0:
        views, geometry = views[..., ::-1, :], replace(geometry, v=-geometry.v)
    return views, geometry


def squared_geometry(geometry: Geometry) -> Geometry:
    """The geometry that `squared_up` gives."""
    return squared_up(np.empty((0, 0)), geometry)[1]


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


def resampled(view: np.ndarray, homography: np.ndarray, shape: tuple[int, int], *, cubic: bool) -> np.ndarray:
    """`view` at the places that `homography` gives for an image of `shape`, with its edges repeated."""
    shift = np.round(homography[:2, 2])
    whole_pixels = np.array([[1, 0, shift[0]], [0, 1, shift[1]], [0, 0, 1]])
    if np.abs((homography - whole_pixels) * (shape[1], shape[0], 1)).max() * 2 < _TOLERANCE_PIXELS:
        for axis, first in enumerate(shift[::-1].astype(int)):
            if first or shape[axis] != view.shape[axis]:
                view = view.take(np.arange(first, first + shape[axis]), axis=axis, mode="clip")
        return np.ascontiguousarray(view, dtype=np.float32)
    out = np.empty(shape, np.float32)
    warp(np.ascontiguousarray(view, dtype=np.float32), homography, out, cubic)
    return out


def binning_for(voxel: float, geometry: Geometry) -> int:
    """How many pixels a side to join for voxels of so many mm, leaving at least eight on each side."""
    return int(np.clip(voxel / geometry.pixel_at_axis + 0.25, 1, max(min(geometry.shape) // 8, 1)))


def bin_views(views: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """The float32 means over blocks of the last two axes, matching `Geometry.binned`."""
    return coarser(views, (rows, columns))
