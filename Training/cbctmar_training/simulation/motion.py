"""Rigid patient motion, as the opposite motion of the scanner."""

import numpy as np
from scipy.spatial.transform import Rotation

from cbctmar.geometry import Geometry

from .scanner import Scanner


def moving_geometry(scanner: Scanner, rng: np.random.Generator) -> Geometry:
    """The views as the patient sees them: a slow sway and one jerk, about the mean position."""
    if scanner.motion_mm == scanner.motion_deg == 0:
        return scanner.geometry
    time = np.linspace(0, 1, len(scanner.geometry))[:, None]
    sway = np.sin(2 * np.pi * (rng.uniform(0.3, 1.5, 6) * time + rng.random(6))) * rng.normal(size=6)
    jerk = np.tanh((time - rng.uniform(0.2, 0.8)) / rng.uniform(0.01, 0.1)) * rng.normal(size=6)
    shift, turn = np.hsplit(sway + jerk, 2)
    rotation = Rotation.from_rotvec(_spanning(turn, scanner.motion_deg), degrees=True)
    return scanner.geometry.moved(rotation.as_matrix(), _spanning(shift, scanner.motion_mm))


def _spanning(track: np.ndarray, extent: float) -> np.ndarray:
    """The track, centred, and scaled so that the diagonal of its bounding box is `extent`."""
    return (track - track.mean(axis=0)) * extent / max(float(np.linalg.norm(np.ptp(track, axis=0))), 1e-9)
