"""The box of voxels that a volume array fills."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Grid:
    """An axis-aligned LPS grid. Its fields are in (x, y, z) order and in mm; its arrays are [z, y, x]."""

    size: tuple[int, int, int]
    spacing: tuple[float, float, float]
    center: tuple[float, float, float] = (0.0, 0.0, 0.0)

    @classmethod
    def of(cls, *, size: ArrayLike, voxel: ArrayLike, center: ArrayLike = 0.0) -> Grid:
        """A grid from arrays or from single numbers that hold for all three axes."""

        def triple(values: ArrayLike, kind: type) -> tuple:
            return tuple(kind(value) for value in np.broadcast_to(values, 3))

        return cls(triple(size, int), triple(voxel, float), triple(center, float))

    @classmethod
    def covering(cls, low: ArrayLike, high: ArrayLike, *, voxel: ArrayLike) -> Grid:
        """The smallest grid that holds the box between two corners."""
        size = np.maximum(np.ceil(np.subtract(high, low) / voxel - 1e-6), 1)
        return cls.of(size=size, voxel=voxel, center=np.add(low, high) / 2)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of an array on this grid."""
        return self.size[::-1]

    @property
    def origin(self) -> np.ndarray:
        """The centre of the first voxel."""
        return np.array(self.center) - (np.array(self.size) - 1) / 2 * self.spacing

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest corner of the box."""
        half = np.multiply(self.size, self.spacing) / 2
        return self.center - half, self.center + half

    def axes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The voxels' x, y and z, shaped to broadcast against an array on this grid."""
        x, y, z = (o + s * np.arange(n) for o, s, n in zip(self.origin, self.spacing, self.size, strict=True))
        return x[None, None, :], y[None, :, None], z[:, None, None]

    def coarser(self, step: int) -> Grid:
        """A grid of voxels `step` times as wide, from the same lowest corner, that covers this one."""
        size, voxel = -(-np.array(self.size) // step), np.multiply(self.spacing, step)
        return Grid.of(size=size, voxel=voxel, center=self.bounds[0] + size * voxel / 2)

    def around(self, other: Grid) -> Grid:
        """These voxels, continued or cut so that they just hold another grid."""
        low, high = (np.array(other.bounds) - self.bounds[0]) / self.spacing
        first, stop = np.floor(low + 1e-6), np.ceil(high - 1e-6)
        return Grid.of(
            size=stop - first, voxel=self.spacing, center=self.bounds[0] + (first + stop) / 2 * self.spacing
        )

    def box_of(self, other: Grid) -> tuple[slice, ...] | None:
        """The voxels [z, y, x] that another grid touches, if any."""
        ends = np.rint((np.array(self.around(other).bounds) - self.bounds[0]) / self.spacing)
        first, stop = ends.clip(0, self.size).astype(int)[:, ::-1].tolist()
        return tuple(map(slice, first, stop)) if np.less(first, stop).all() else None

    def cropped(self, box: tuple[slice, ...]) -> Grid:
        """The grid of `array[box]`."""
        start, stop = np.array([s.indices(n)[:2] for s, n in zip(box, self.shape, strict=True)])[::-1].T
        center = self.origin + (start + stop - 1) / 2 * self.spacing
        return Grid.of(size=stop - start, voxel=self.spacing, center=center)
