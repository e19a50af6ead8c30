"""Masks of the views, brought together in space."""

import numpy as np

from ..geometry import Geometry
from ..grid import Grid
from ..methods import Projector, Views
from ..runtime.progress import Progress, renamed, silent
from ..tomography.shadows import all_ones


class Ballot:
    """For each voxel of a grid, the share of the views that see it in which it falls on a mask."""

    def __init__(self, geometry: Geometry, grid: Grid, projector: Projector, *, quorum: float) -> None:
        """Voxels that under `quorum` of the views see get no votes."""
        self._geometry, self._grid, self._projector = geometry, grid, projector
        seen = self._back(all_ones(geometry, projector), silent)
        on_axis = float(np.sum((geometry.sdd / geometry.sod) ** 2))
        self._weights = np.divide(1, seen, out=np.zeros_like(seen), where=seen >= quorum * on_axis)

    def shares(self, masks: np.ndarray, progress: Progress = silent) -> np.ndarray:
        votes = self._back(masks, renamed(progress, "Comparing the views"))
        votes *= self._weights
        return votes

    def _back(self, masks: Views, progress: Progress) -> np.ndarray:
        radius = 0.6 * float(self._geometry.sod.min())
        out = np.empty(self._grid.shape, np.float32)
        return self._projector.back(masks, self._geometry, self._grid, progress, radius=radius, out=out)


def evenly(count: int, most: int) -> slice:
    """At most `most` of `count` views."""
    return slice(None, None, -(-count // most))


class Cells:
    """A detector's pixels joined into blocks about `size_mm` wide at the axis, with none left over."""

    def __init__(self, geometry: Geometry, size_mm: float) -> None:
        pitch = np.array(geometry.pixel[::-1]) * np.mean(geometry.sod / geometry.sdd)
        self.block = np.maximum(size_mm / pitch + 0.25, 1).astype(int)
        self._shape = geometry.shape
        rows, columns = -(-np.array(geometry.shape) // self.block) * self.block
        self.geometry = geometry.cropped(rows=(0, rows), columns=(0, columns)).binned(*self.block)

    def touched(self, mask: np.ndarray) -> np.ndarray:
        """The cells that hold any pixel of one view's mask."""
        for step in self.block:
            joined = mask[::step].copy()
            for first in range(1, step):
                part = mask[first::step]
                joined[: len(part)] |= part
            mask = joined.T
        return mask

    def pixels(self, cells: np.ndarray) -> np.ndarray:
        """One view's cells at the detector's own size."""
        wide = cells.repeat(self.block[1], 1)[:, : self._shape[1]]
        return wide.repeat(self.block[0], 0)[: self._shape[0]]
