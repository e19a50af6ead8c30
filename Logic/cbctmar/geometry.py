"""Where the source and the detector stand for each view, in LPS millimetres about the +z axis."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from .errors import InputError


@dataclass(frozen=True, eq=False)
class Geometry:
    """Per-view vectors, each of shape (views, 3).

    `detector` is the detector's centre. `u` is the step from one column to the next and `v` from one
    row to the next, so their lengths are the pixel pitch. `shape` is (rows, columns). The detector may
    lie any way round: a scan whose axis is horizontal in its images has `u` along z.
    """

    source: np.ndarray
    detector: np.ndarray
    u: np.ndarray
    v: np.ndarray
    shape: tuple[int, int]

    def __post_init__(self) -> None:
        for name in ("source", "detector", "u", "v"):
            vectors = np.array(getattr(self, name), dtype=np.float64, ndmin=2)
            vectors.flags.writeable = False
            object.__setattr__(self, name, vectors)
            if vectors.shape != (len(self.source), 3) or not np.isfinite(vectors).all():
                raise InputError(f"The geometry needs one finite 3D '{name}' vector for each view.")
        object.__setattr__(self, "shape", (int(self.shape[0]), int(self.shape[1])))
        if not np.einsum("ij,ij->i", np.cross(self.u, self.v), self.detector - self.source).all():
            raise InputError("The geometry has a view with no pixel size or with its source on the detector.")

    @classmethod
    def circle(
        cls,
        *,
        sod: float,
        sdd: float,
        pixel: float | tuple[float, float],
        shape: tuple[int, int],
        angles_deg: ArrayLike,
    ) -> Geometry:
        """A circular orbit. At 0 degrees the source is on -y, at +90 on +x.

        `sod` is the distance from the source to the axis, `sdd` to the detector, and `pixel` the pitch
        (one number, or along u and along v), all in mm.
        """
        pitch = np.broadcast_to(np.asarray(pixel, dtype=np.float64), 2)
        if not (sod > 0 and sdd > 0 and (pitch > 0).all()):
            raise InputError("The two distances and the pixel size must be positive numbers of mm.")
        if sdd < sod:
            raise InputError(
                f"The distance to the detector ({sdd:g} mm) is less than the distance to the axis "
                f"({sod:g} mm), so the two are probably swapped."
            )
        angles = np.radians(np.atleast_1d(np.asarray(angles_deg, dtype=np.float64)))
        sin, cos, zero = np.sin(angles), np.cos(angles), np.zeros_like(angles)
        outward = np.stack([sin, -cos, zero], axis=1)
        u = pitch[0] * np.stack([cos, sin, zero], axis=1)
        v = np.stack([zero, zero, zero + pitch[1]], axis=1)
        return cls(sod * outward, (sod - sdd) * outward, u, v, shape)

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, views: int | slice | np.ndarray | list[int]) -> Geometry:
        return Geometry(self.source[views], self.detector[views], self.u[views], self.v[views], self.shape)

    @property
    def angles_deg(self) -> np.ndarray:
        """Each source's angle about the axis, from 0 to 360."""
        return np.degrees(np.arctan2(self.source[:, 0], -self.source[:, 1])) % 360

    @property
    def normal(self) -> np.ndarray:
        """Each detector's unit normal, pointing away from the source."""
        normal = np.cross(self.u, self.v)
        side = np.sign(np.einsum("ij,ij->i", normal, self.detector - self.source))
        return normal * (side / np.linalg.norm(normal, axis=1))[:, None]

    @property
    def sod(self) -> np.ndarray:
        """Each source's distance from the axis."""
        return np.hypot(self.source[:, 0], self.source[:, 1])

    @property
    def sdd(self) -> np.ndarray:
        """Each source's distance from its detector's plane."""
        return np.einsum("ij,ij->i", self.normal, self.detector - self.source)

    @property
    def pixel(self) -> tuple[float, float]:
        """The mean pitch along u and along v."""
        return float(np.linalg.norm(self.u, axis=1).mean()), float(np.linalg.norm(self.v, axis=1).mean())

    @property
    def pixel_at_axis(self) -> float:
        """The finer pitch, scaled back to the rotation axis."""
        return min(self.pixel) * float(np.mean(self.sod / self.sdd))

    @property
    def matrices(self) -> np.ndarray:
        """(views, 3, 4) matrices that take (x, y, z, 1) to (column, row, 1) times depth / sdd."""
        rows, columns = self.shape
        first_pixel = self.detector - (columns - 1) / 2 * self.u - (rows - 1) / 2 * self.v
        inverse = np.linalg.inv(np.stack([self.u, self.v, first_pixel - self.source], axis=2))
        return np.concatenate([inverse, -inverse @ self.source[:, :, None]], axis=2)

    def project(self, points: ArrayLike) -> np.ndarray:
        """Where (n, 3) points fall in each view, as (views, n, 2) of (row, column)."""
        matrices = self.matrices
        scaled = np.atleast_2d(points) @ matrices[:, :, :3].transpose(0, 2, 1) + matrices[:, None, :, 3]
        return scaled[..., 1::-1] / scaled[..., 2:]

    def shifted(self, *, columns: ArrayLike = 0.0, rows: ArrayLike = 0.0) -> Geometry:
        """The detector moved in its own plane by so many pixels, one number or one for each view."""
        shift = np.reshape(columns, (-1, 1)) * self.u + np.reshape(rows, (-1, 1)) * self.v
        return replace(self, detector=self.detector + shift)

    def rolled(self, degrees: float) -> Geometry:
        """The detector turned in its own plane about its centre, from u towards v."""
        sin, cos = np.sin(np.radians(degrees)), np.cos(np.radians(degrees))
        aspect = self.pixel[0] / self.pixel[1]
        return replace(self, u=cos * self.u + sin * aspect * self.v, v=cos * self.v - sin / aspect * self.u)

    def transposed(self) -> Geometry:
        """The same detector with its rows and columns exchanged."""
        return replace(self, u=self.v, v=self.u, shape=self.shape[::-1])

    def cropped(self, *, rows: tuple[int, int], columns: tuple[int, int]) -> Geometry:
        """The part of the detector in two (start, stop) ranges, which may reach beyond it."""
        moved = self.shifted(rows=(sum(rows) - self.shape[0]) / 2, columns=(sum(columns) - self.shape[1]) / 2)
        return replace(moved, shape=(rows[1] - rows[0], columns[1] - columns[0]))

    def binned(self, rows: int, columns: int) -> Geometry:
        """Blocks of pixels joined into one. Pixels left over at the far edges are dropped."""
        shape = self.shape[0] // rows, self.shape[1] // columns
        whole = self.cropped(rows=(0, shape[0] * rows), columns=(0, shape[1] * columns))
        return replace(whole, u=self.u * columns, v=self.v * rows, shape=shape)

    def moved(self, rotation: ArrayLike, translation: ArrayLike = (0.0, 0.0, 0.0)) -> Geometry:
        """The scanner after a rigid move: a 3 x 3 rotation, then a translation; one, or one for each view."""

        def turn(vectors: np.ndarray) -> np.ndarray:
            return (np.asarray(rotation) @ vectors[:, :, None])[:, :, 0]

        shift = np.asarray(translation)
        return Geometry(
            turn(self.source) + shift, turn(self.detector) + shift, turn(self.u), turn(self.v), self.shape
        )
