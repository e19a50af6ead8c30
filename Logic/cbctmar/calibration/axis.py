"""Where the rotation axis lies in the images."""

import numpy as np

from ..geometry import Geometry


def lies_horizontally(geometry: Geometry) -> bool:
    """Whether the axis runs along the images' rows."""
    along_u, along_v = geometry.pixel
    return bool(np.abs(geometry.u[:, 2]).mean() / along_u > np.abs(geometry.v[:, 2]).mean() / along_v)


def near_axis(geometry: Geometry, pixels: float) -> np.ndarray:
    """The pixels within so many of the axis's shadow, where a thin implant stays put as a defect does."""
    centre, above = np.median(geometry.project([[0, 0, 0], [0, 0, 1]]), axis=0)
    down, along = (above - centre) / max(float(np.linalg.norm(above - centre)), 1e-12)
    rows, columns = np.ogrid[: geometry.shape[0], : geometry.shape[1]]
    return np.abs((rows - centre[0]) * along - (columns - centre[1]) * down) <= pixels


def field_width(geometry: Geometry) -> float:
    """The mm that the detector spans at the axis, across it."""
    across = int(lies_horizontally(geometry))
    return geometry.shape[1 - across] * geometry.pixel[across] * float(np.mean(geometry.sod / geometry.sdd))
