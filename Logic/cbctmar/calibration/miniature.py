"""A small, metal-free stand-in for a scan, which can be reconstructed many times over while fitting."""

from functools import cached_property

import numpy as np

from ..grid import Grid
from ..resampling import coarser
from ..scan import Scan
from ..tomography.cpu import CpuProjector
from ..tomography.fdk import fdk
from ..tomography.field_of_view import Coverage
from ..tomography.truncation import Body
from ..tomography.upright import squared_up
from .bridging import bridge_metal, bridged

MATTER = 0.008
"""Per mm. Water is above it in any beam and with any scatter, and lung is below."""

_VIEWS = 90
_VOXELS_ACROSS = 64
_PIXELS_ACROSS = 96
_MOST_SLICES = 24
_METAL = 3.5  # Times the commonest matter. Enamel reaches it, and its streaks are no loss either.


class Miniature:
    """Some of a scan's `views`, binned and with the axis upright, and a coarse grid within their field."""

    def __init__(self, scan: Scan) -> None:
        views, geometry = squared_up(scan.projections[:, *scan.usable_box], scan.usable_geometry())
        self.coverage = coverage = Coverage.of(geometry)
        count, radius = len(views), coverage.radius
        chosen = np.argsort(coverage.angles)[
            np.linspace(0, count - 1, min(count, _VIEWS)).round().astype(int)
        ]
        self.pitch = geometry.pixel[0] * float(np.mean(geometry.sod / geometry.sdd))
        """A column's mm at the axis."""
        (rows, columns), across = geometry.shape, 2 * radius / _PIXELS_ACROSS / self.pitch
        down = max(min(across * geometry.pixel[0] / geometry.pixel[1], rows / 8), rows / _PIXELS_ACROSS)
        bins = max(round(down), 1), max(round(min(across, columns / 8)), 1)
        self.pitch *= bins[1]
        self.geometry = geometry[chosen].binned(*bins)
        self.views = np.stack([coarser(views[index], bins) for index in chosen])

        # The cone's corners are left out, where FDK shades even perfect views.
        bottom, top = coverage.heights(radius)
        voxel, height = 2 * radius / _VOXELS_ACROSS, max(0.9 * float(top - bottom), 1e-6)
        slices = int(np.clip(height / voxel, 1, _MOST_SLICES))
        self.grid = Grid.of(
            size=(_VOXELS_ACROSS, _VOXELS_ACROSS, slices),
            voxel=(voxel, voxel, height / slices),
            center=(0, 0, (bottom + top) / 2),
        )
        x, y, _ = self.grid.axes()
        self.inner = np.broadcast_to(np.hypot(x, y) < 0.92 * radius, self.grid.shape)
        """The voxels clear of the field's rim."""

    @cached_property
    def metal_free(self) -> np.ndarray:
        return self.without_metal(self.views)

    def without_metal(self, views: np.ndarray) -> np.ndarray:
        """A copy of views like this one's, interpolated across the metal's shadows."""
        views, crossed = views.copy(), self._hidden.any(axis=-1)
        views[crossed] = bridged(views[crossed], self._hidden[crossed])
        return views

    def volume(self, views: np.ndarray, body: Body | None = None) -> np.ndarray:
        return fdk(views, self.geometry, self.grid, CpuProjector(), window="hann", body=body)

    @cached_property
    def _hidden(self) -> np.ndarray:
        """Narrow metal shows in the views wherever it lies, and thick metal in the volume."""
        trial = self.views.copy()
        bridge_metal(trial, self.pitch)
        hidden = trial != self.views
        volume = self.volume(self.views)
        matter = volume[self.inner & (volume > MATTER)]
        if matter.size and (metal := volume > _METAL * np.median(matter)).any():
            hidden |= CpuProjector().forward(metal.astype(np.float32), self.grid, self.geometry) > 0
        return hidden
