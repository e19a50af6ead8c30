"""Rigid patient motion, as the opposite motion of the scanner."""

import numpy as np
from scipy.spatial.transform import Rotation

from cbctmar.errors import InputError
from cbctmar.geometry import Geometry

from .scanner import Scanner

MOVEMENTS = ("drift", "jerk", "tremor")


def moving_geometry(scanner: Scanner, rng: np.random.Generator) -> Geometry:
    """The views as the patient sees them: a slow sway and one jerk, about the mean position."""
    if scanner.motion_mm == scanner.motion_deg == 0:
        return scanner.geometry
    time = np.linspace(0, 1, len(scanner.geometry))[:, None]
    sway = np.sin(2 * np.pi * (rng.uniform(0.3, 1.5, 6) * time + rng.random(6))) * rng.normal(size=6)
    jerk = np.tanh((time - rng.uniform(0.2, 0.8)) / rng.uniform(0.01, 0.1)) * rng.normal(size=6)
    return _following(scanner.geometry, sway + jerk, scanner.motion_mm, scanner.motion_deg)


def with_movement(
    geometry: Geometry, movement: str, rng: np.random.Generator, *, mm: float, degrees: float
) -> Geometry:
    """The views as the patient sees them in one of `MOVEMENTS`, which spans so many mm and degrees."""
    time = np.linspace(0, 1, len(geometry))[:, None]
    if movement == "drift":  # Steady, along a gently bent path.
        track = time * rng.normal(size=6) + 0.2 * np.sin(np.pi * time) * rng.normal(size=6)
    elif movement == "jerk":  # Over in 2 to 8 % of the scan.
        track = np.tanh((time - rng.uniform(0.25, 0.75)) / rng.uniform(0.005, 0.02)) * rng.normal(size=6)
    elif movement == "tremor":  # Two near rhythms, which beat. 4 Hz makes 24 cycles in a scan of 6 s.
        cycles = rng.uniform(12, 36) * np.array([1, 1.13])[:, None, None]
        track = (
            np.sin(2 * np.pi * (cycles * time + rng.random((2, 1, 6)))) * rng.normal(size=(2, 1, 6))
        ).sum(0)
    else:
        raise InputError(f"There is no movement named {movement!r}; choose from {', '.join(MOVEMENTS)}.")
    return _following(geometry, track, mm, degrees)


def _following(geometry: Geometry, track: np.ndarray, mm: float, degrees: float) -> Geometry:
    """The geometry moved along a track of three shifts and three turns for each view."""
    shift, turn = np.hsplit(track, 2)
    rotation = Rotation.from_rotvec(_spanning(turn, degrees), degrees=True)
    return geometry.moved(rotation.as_matrix(), _spanning(shift, mm))


def _spanning(track: np.ndarray, extent: float) -> np.ndarray:
    """The track, centred, and scaled so that the diagonal of its bounding box is `extent`."""
    return (track - track.mean(axis=0)) * extent / max(float(np.linalg.norm(np.ptp(track, axis=0))), 1e-9)
