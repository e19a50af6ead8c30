"""The circular orbit that a handful of numbers describes."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..geometry import Geometry
from .acquisition import Settings
from .angles import looks_like_radians, read_angles

_WIDEST_FAN = 2.0
"""The tangent of half a fan of 127 degrees, far wider than any X-ray tube's on a flat detector."""


@dataclass(frozen=True, kw_only=True)
class Circle:
    """A circle in the words of `read_scan`. `pixel` is along a row and down a column."""

    sod: float
    sdd: float
    pixel: tuple[float, float]
    shape: tuple[int, int]
    angles_deg: np.ndarray
    axis: str = "vertical"
    offset: float = 0.0
    roll: float = 0.0

    @classmethod
    def of(cls, settings: Settings, shape: tuple[int, int, int], warnings: list[str]) -> Circle:
        """The circle of settings that state the distances and the pixel size, for a scan of `shape`."""
        assert settings.sod is not None and settings.sdd is not None and settings.pixel is not None
        angles = _angles(settings, shape, warnings)
        if settings.direction not in (None, direction_of(angles)):
            angles = -angles
        circle = cls(
            sod=float(settings.sod),
            sdd=float(settings.sdd),
            pixel=pixel_pair(settings.pixel),
            shape=shape[1:],
            angles_deg=angles,
            axis=settings.axis or "vertical",
            offset=float(settings.offset or 0),
            roll=float(settings.roll or 0),
        )
        half = circle.pitch * shape[1 if circle.axis == "horizontal" else 2] / 2
        if half > _WIDEST_FAN * circle.sdd:
            raise InputError(
                f"A detector {2 * half:.4g} mm wide cannot be {circle.sdd:g} mm from the source: give the "
                "distances and the pixel size in mm, with no thousands separator."
            )
        if abs(circle.offset) >= half:
            raise InputError(
                f"An offset of {circle.offset:g} mm puts the axis off the detector, which reaches "
                f"{half:.4g} mm either way: give it in mm, not in pixels."
            )
        return circle

    @property
    def pitch(self) -> float:
        """The pixel size across the axis."""
        return self.pixel[self.axis == "horizontal"]

    @property
    def geometry(self) -> Geometry:
        """The per-view vectors."""
        lying = self.axis == "horizontal"
        upright = Geometry.circle(
            sod=self.sod,
            sdd=self.sdd,
            pixel=self.pixel[::-1] if lying else self.pixel,
            shape=self.shape[::-1] if lying else self.shape,
            angles_deg=self.angles_deg,
        )
        placed = upright.rolled(self.roll).shifted(columns=-self.offset / self.pitch)
        return placed.transposed() if lying else placed


def pixel_pair(pixel: object) -> tuple[float, float]:
    """The pitch along a row and down a column, from one number or two."""
    along, down = np.broadcast_to(np.asarray(pixel, dtype=np.float64), 2)
    return float(along), float(down)


def direction_of(angles_deg: np.ndarray) -> str:
    """The word "ccw" if the angles mostly rise from view to view, else "cw"."""
    return "ccw" if np.sign((np.diff(angles_deg) + 180) % 360 - 180).sum() >= 0 else "cw"


def check_view_count(described: int, shape: tuple[int, int, int], what: str) -> None:
    """Refuse a geometry or a list of angles that is for another number of views."""
    if described == shape[0]:
        return
    if described in shape[1:]:
        raise InputError(
            f"The stack is {' x '.join(map(str, shape))} and {what} is for {described} views, so the "
            "stack is probably transposed: save it as [view, row, column]."
        )
    raise InputError(f"The scan has {shape[0]} views, but {what} is for {described}.")


def _angles(settings: Settings, shape: tuple[int, int, int], warnings: list[str]) -> np.ndarray:
    if settings.angles is None:
        return np.linspace(0, settings.arc or 360, shape[0], endpoint=False)
    if settings.arc is not None:
        raise InputError("Both an arc and a list of angles are given: keep one.")
    if isinstance(settings.angles, str | Path):
        angles = read_angles(settings.angles)
    else:
        try:
            angles = np.array(settings.angles, dtype=np.float64).ravel()
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError("The angles must be a list of numbers or the name of a file.") from error
    check_view_count(len(angles), shape, "the list of angles")
    if not (np.abs(angles) < 1e6).all():
        raise InputError("The angles must be finite numbers of degrees.")
    if looks_like_radians(angles):
        warnings.append(f"The angles span only {np.ptp(angles):.3g}, so they were read as radians.")
        return np.degrees(angles)
    return angles
