"""Masks of the views, brought together in space."""

import numpy as np

from ...geometry import Geometry
from ...grid import Grid
from ...methods import Projector, Views
from ...runtime.progress import Progress, renamed, silent
from ...tomography.shadows import all_ones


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
