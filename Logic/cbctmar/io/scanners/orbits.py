"""Orbits that scanners state in their own terms, as geometries about our z axis."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ...errors import InputError
from ...geometry import Geometry

_UPRIGHT_DEG = 2.0


def rotation(axis: ArrayLike, degrees: ArrayLike) -> np.ndarray:
    """The right-handed turn about a unit axis: (3, 3) for one angle, (n, 3, 3) for n."""
    cross = np.cross(np.eye(3), np.asarray(axis))
    angles = np.radians(degrees)[..., None, None]
    return np.eye(3) + np.sin(angles) * cross + (1 - np.cos(angles)) * cross @ cross


def as_displayed(geometry: Geometry) -> Geometry:
    """A circle's detector for images seen from behind it, with the first row at the top."""
    return replace(geometry, u=-geometry.u, v=-geometry.v)


def about_z(geometry: Geometry) -> tuple[Geometry, tuple[str, ...]]:
    """The geometry turned and moved, never mirrored, until it circles z; and a sentence if it had to be."""
    if len(geometry) < 5:
        return geometry, ()
    middle = geometry.source.mean(axis=0)
    _, spread, frame = np.linalg.svd(geometry.source - middle, full_matrices=False)
    if spread[1] <= 1e-3 * spread[0]:
        raise InputError("The source does not circle an axis, so these views cannot be reconstructed.")
    flat = (geometry.source - middle) @ frame[:2].T
    terms = np.column_stack([2 * flat, np.ones(len(flat))])
    in_plane = np.linalg.lstsq(terms, (flat**2).sum(axis=1), rcond=None)[0][:2]
    centre, radii = middle + in_plane @ frame[:2], np.linalg.norm(flat - in_plane, axis=1)
    axis = frame[2] * np.sign(frame[2, np.abs(frame[2]).argmax()])
    tilt = float(np.degrees(np.arccos(min(axis[2], 1.0))))
    # Wobble moves a fitted circle a little. Within that, the user's own coordinates are kept.
    near = np.hypot(*centre[:2]) < 0.002 * radii.mean() + 3 * radii.std()
    if tilt < _UPRIGHT_DEG and near and abs(centre[2]) < 0.1 * radii.mean():
        return geometry, ()

    hinge = np.cross(axis, (0, 0, 1))
    turn = rotation(hinge / np.linalg.norm(hinge), tilt) if tilt >= _UPRIGHT_DEG else np.eye(3)
    along, through = (
        ", ".join(f"{x:g}" for x in v.round(digits) + 0.0) for v, digits in ((axis, 4), (centre, 2))
    )
    return geometry.moved(turn, -turn @ centre), (
        f"The rotation axis ran along ({along}) through ({through}) mm: the volume's coordinates have "
        "that point as their origin and that axis as z.",
    )
