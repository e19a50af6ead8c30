"""A geometry and a grid, bound together once."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from ..arrays import Kind, empty
from ..geometry import Geometry
from ..grid import Grid
from ..methods import Projector
from .fdk import fdk
from .shadows import hidden_share
from .upright import squared_up

Box = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class Operator:
    """`A(volume)` projects, `A.back(views)` back-projects and `A.fdk(views)` reconstructs."""

    geometry: Geometry
    grid: Grid
    projector: Projector

    def __call__(self, volume: Kind) -> Kind:
        return self.projector.forward(volume, self.grid, self.geometry)

    def back(self, views: Kind) -> Kind:
        """The transpose of the projection, but for a factor that is the same for all views' values."""
        views, geometry = squared_up(views, self.geometry)
        return self.projector.back(views, geometry, self.grid, out=empty(self.grid.shape, views))

    def fdk(self, views: Kind, *, masked: bool = False) -> Kind:
        """Attenuation per mm, with an estimate beyond the field of view unless it is `masked`."""
        return fdk(views, self.geometry, self.grid, self.projector, masked=masked)

    def hidden(self, trace: Kind) -> Kind:
        """For each voxel, the share of the views that see it in which it lies behind the trace."""
        return hidden_share(trace, self.geometry, self.grid, self.projector)

    def __getitem__(self, views: slice) -> Operator:
        return replace(self, geometry=self.geometry[views])

    def on_voxels(self, box: Box) -> Operator:
        """The operator for a box [z, y, x] of the grid."""
        return replace(self, grid=self.grid.cropped(box))

    def on_pixels(self, window: Box) -> Operator:
        """The operator for a window [row, column] of the detector."""
        rows, columns = ((span.start, span.stop) for span in window)
        return replace(self, geometry=self.geometry.cropped(rows=rows, columns=columns))

    def window(self) -> Box:
        """The rows and columns, at least one of each, on which the grid falls in any view."""
        corners = self.geometry.project(list(product(*zip(*self.grid.bounds, strict=True))))
        first = np.clip(corners.min((0, 1)) - 1, 0, np.subtract(self.geometry.shape, 1)).astype(int)
        stop = np.clip(corners.max((0, 1)) + 3, first + 1, self.geometry.shape).astype(int)
        return tuple(map(slice, first.tolist(), stop.tolist()))
