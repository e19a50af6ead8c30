"""What a geometry sees: its arc, its fan, its field of view, and a grid to hold it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import InputError
from ..geometry import Geometry
from ..grid import Grid
from .upright import squared_geometry

_DEFAULT_VOXELS_ACROSS = 512
_HALF_FAN_RATIO = 1.15
_LARGEST_USUAL_TILT_DEG = 12  # Dental scanners, whose beam starts at the orbit's plane, stay under it.


def fan_angles(geometry: Geometry, columns: np.ndarray) -> np.ndarray:
    """(views, columns) radians, anticlockwise, from the ray through the axis to each column's middle."""
    offsets = (columns - (geometry.shape[1] - 1) / 2)[None, :, None]
    rays = (geometry.detector - geometry.source)[:, None] + offsets * geometry.u[:, None]
    inward = -(geometry.source[:, 0] + 1j * geometry.source[:, 1])
    return np.angle((rays[..., 0] + 1j * rays[..., 1]) / inward[:, None])


@dataclass(frozen=True, eq=False)
class Coverage:
    """Angles are in radians and lengths in mm."""

    angles: np.ndarray
    """Each view's place along the arc, anticlockwise from its start."""
    steps: np.ndarray
    """The share of the arc that each view stands for."""
    full_turn: bool
    narrow: float
    """The fan's half angle on its narrower side."""
    wide: float
    """The same on its wider side, signed like `fan_angles`."""
    sod: float
    source_z: float
    slopes: tuple[float, float]
    """The rise per mm of the lowest and of the highest ray."""

    @classmethod
    def of(cls, geometry: Geometry) -> Coverage:
        geometry = squared_geometry(geometry)
        rows, columns = geometry.shape
        edges = np.sort(fan_angles(geometry, np.array([-0.5, columns - 0.5])), axis=1)
        low, high = np.median(edges, axis=0)
        if low >= 0 or high <= 0:
            raise InputError(
                "The rotation axis falls outside the detector; check the detector's offset and its unit."
            )
        rays = geometry.detector - geometry.source + np.multiply.outer([-rows / 2, rows / 2], geometry.v)
        run = -(rays[..., :2] * geometry.source[:, :2]).sum(axis=-1) / geometry.sod
        bottom, top = np.median(rays[..., 2] / run, axis=1).tolist()
        return cls(
            *_arc(np.radians(geometry.angles_deg)),
            narrow=min(-low, high),
            wide=high if high > -low else low,
            sod=float(geometry.sod.mean()),
            source_z=float(geometry.source[:, 2].mean()),
            slopes=(bottom, top),
        )

    @property
    def arc(self) -> float:
        return float(self.steps.sum())

    @property
    def half_fan(self) -> bool:
        """Whether a shifted detector and a full turn together widen the field."""
        return self.full_turn and abs(self.wide) > _HALF_FAN_RATIO * self.narrow

    @property
    def kind(self) -> str:
        return "half-fan" if self.half_fan else "full" if self.full_turn else "short"

    @property
    def radius(self) -> float:
        """The radius of the field of view."""
        return self.sod * float(np.sin(abs(self.wide) if self.half_fan else self.narrow))

    def heights(self, radius: np.ndarray | float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and highest z that every view sees, at a distance from the axis."""
        (bottom, top), near, far = self.slopes, self.sod - radius, self.sod + radius
        return (
            self.source_z + np.maximum(bottom * near, bottom * far),
            self.source_z + np.minimum(top * near, top * far),
        )

    def warnings(self) -> list[str]:
        """What a user should be told about this geometry."""
        needed, sentences = np.pi + 2 * self.narrow, []
        if not self.full_turn and self.arc < needed:
            sentences.append(
                f"Data are missing: the views span {np.degrees(self.arc):.0f} degrees, and this fan needs "
                f"{np.ceil(np.degrees(needed)):.0f}, so parts of the volume are shaded or blurred."
            )
        if (tilt := abs(np.degrees(np.arctan(self.slopes).mean()))) > _LARGEST_USUAL_TILT_DEG:
            sentences.append(
                f"Data are missing: the beam is tilted by {tilt:.0f} degrees from the orbit's plane, as in "
                "laminography, so the volume is blurred along the axis and HU are approximate."
            )
        return sentences


def check_reconstructable(geometry: Geometry, grid: Grid) -> None:
    """Refuse an orbit that climbs, and a grid that would hold nothing but air."""
    coverage = Coverage.of(geometry)
    bottom, top = coverage.heights()
    rays = geometry.detector - geometry.source
    to_axis = -(rays[:, :2] * geometry.source[:, :2]).sum(axis=1) / (rays[:, :2] ** 2).sum(axis=1)
    climb = np.ptp(geometry.source[:, 2] + to_axis * rays[:, 2])
    if climb > max((top - bottom) / 2, 0.02 * coverage.sod):
        raise InputError(
            f"The beam climbs {climb:.3g} mm along the axis, but a helix cannot be reconstructed."
        )
    x, y, z = grid.axes()
    nearest = float(np.hypot(np.abs(x).min(), np.abs(y).min()))
    lowest, highest = coverage.heights(nearest)
    if nearest > coverage.radius or z.max() < lowest or z.min() > highest:
        raise InputError(
            f"The volume lies outside the field of view, which reaches {coverage.radius:.3g} mm from the "
            f"axis and from z = {bottom:.3g} to {top:.3g} mm: check its centre."
        )


def _arc(angles: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Each view's angle from the start of the arc, its share of the arc, and whether that is a full turn."""
    order = np.argsort(angles, kind="stable")
    gaps = np.diff(angles[order], append=angles[order[0]] + 2 * np.pi)
    if len(gaps) < 3 or gaps.max() > np.radians(355):
        raise InputError("The views cover under 5 degrees or number under 3; were the angles in radians?")
    second, widest = np.sort(gaps)[-2:]
    full_turn = widest < max(np.radians(12), 3 * second if widest < np.radians(60) else 1.5 * second)
    order, gaps = (np.roll(values, -1 - int(gaps.argmax())) for values in (order, gaps))
    if not full_turn:
        gaps[-1] = gaps[:-1].mean()
    along, steps = np.empty((2, len(angles)))
    along[order] = gaps[-1] / 2 + np.cumsum(gaps) - gaps
    steps[order] = (gaps + np.roll(gaps, 1)) / 2
    return along, steps, bool(full_turn)


def default_grid(
    geometry: Geometry,
    voxel: float | None = None,
    size: Sequence[int] | None = None,
    center: Sequence[float] | None = None,
    enlarge: float = 1.0,
) -> Grid:
    """A grid with whatever is not given chosen to hold the field of view, times `enlarge`.

    Voxels match the pixels at the axis, but are no more than 512 across the field.
    """
    coverage = Coverage.of(geometry)
    width = 2 * coverage.radius
    bottom, top = coverage.heights()
    if size is not None and (len(size) != 3 or min(size) < 1):
        raise InputError(f"The volume's size must be three positive numbers of voxels, not {tuple(size)}.")
    if center is not None and (len(center) != 3 or not np.isfinite(center).all()):
        raise InputError(f"The volume's centre must be three numbers of mm, not {tuple(center)}.")
    if voxel is None:
        voxel = width / max(size[:2]) if size is not None else width / _DEFAULT_VOXELS_ACROSS
        voxel = float(f"{max(voxel, geometry.pixel_at_axis):.3g}")
    elif not voxel > 0:
        raise InputError(f"The voxel size must be a positive number of mm, not {voxel:g}.")
    elif voxel > width / 8:
        raise InputError(
            f"A voxel of {voxel:g} mm is far too large for a field of view {width:.0f} mm wide; "
            f"the pixels are {geometry.pixel_at_axis:.2g} mm at the axis."
        )
    if center is None:
        center = (
            0.0,
            0.0,
            0.0 if size is not None and bottom < 0 < top else round(float(bottom + top) / 2, 6),
        )
    if size is None:
        across = min(width * enlarge, coverage.sod)
        size = np.maximum(np.ceil(np.array([across, across, (top - bottom) * enlarge]) / voxel - 1e-6), 1)
    return Grid.of(size=size, voxel=voxel, center=center)  # type: ignore[arg-type]
