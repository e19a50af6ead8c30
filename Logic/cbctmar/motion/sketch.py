"""A plain reconstruction of coarse views: where the fit starts, and where the metal is seen."""

import numpy as np

from ..geometry import Geometry
from ..grid import Grid
from ..segmentation.margin import with_margin
from ..tomography.cpu import CpuProjector
from ..tomography.fdk import fdk
from . import NothingToFollow
from .views import CoarseViews

PROJECTOR = CpuProjector()
"""The volumes are small, so they stay on the CPU, and every backend gets the same poses."""

# The volume's radius over the field's. What lies outside the field shades the views too.
_REACH, _TRUNCATED_REACH = 1.1, 1.8
_METAL = 4.0  # Times the usual attenuation, or about 3000 HU. Enamel that passes it is no great loss.
_METAL_MARGIN = 2  # Pixels, for the blur of the binning and of the metal's own motion.


class Sketch:
    """A `volume` on a `grid`, zero except `within` the `radius`, and the object's `usual` attenuation."""

    def __init__(self, views: CoarseViews, geometry: Geometry) -> None:
        self._geometry = geometry
        self.radius, self.grid = _extent(views)
        x, y, _ = self.grid.axes()
        self.within = np.hypot(x, y) < self.radius
        self.volume = fdk(views.values, geometry, self.grid, PROJECTOR, window="hann", masked=False)
        self.volume *= self.within
        self.usual = _median_by_mass(self.volume[::2, ::2, ::2])
        if not (self.usual > 0 and views.body.any()):
            raise NothingToFollow

    def metal_trace(self) -> np.ndarray:
        """The pixels behind metal, with a margin."""
        path = PROJECTOR.forward(self.volume > _METAL * self.usual, self.grid, self._geometry)
        return with_margin(path > self.grid.spacing[0] / 2, _METAL_MARGIN)


def _extent(views: CoarseViews) -> tuple[float, Grid]:
    """The volume's radius, and a grid that holds it as far up and down as the rays go in the field."""
    coverage = views.coverage
    sides = np.percentile(views.values[:, :, [0, -1]], 90, axis=(0, 1))
    truncated = (sides.min() if coverage.half_fan else sides.max()) > views.air
    radius = min(coverage.radius * (_TRUNCATED_REACH if truncated else _REACH), 0.6 * coverage.sod)
    heights = coverage.source_z + np.outer(
        coverage.slopes, coverage.sod + np.array([-1, 1]) * coverage.radius
    )
    low, high = heights.min() - views.voxel[2], heights.max() + views.voxel[2]
    return radius, Grid.covering((-radius, -radius, low), (radius, radius, high), voxel=views.voxel)


def _median_by_mass(volume: np.ndarray) -> float:
    """The attenuation that half of the mass is denser than: soft tissue's, in a patient."""
    values = np.sort(volume.clip(min=0), axis=None)
    mass = np.cumsum(values, dtype=np.float64)
    return float(values[np.searchsorted(mass, mass[-1] / 2)])
