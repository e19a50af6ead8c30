"""A coarse volume that is fitted to the views, and what its misfit says about each view's pose.

A plain reconstruction draws the motion into itself as streaks and doubled edges, and then agrees with the
views all the same. This one is kept non-negative and flat between its edges, so that it cannot.
"""

import numpy as np

from ..geometry import Geometry
from . import NothingToFollow
from .kernels import flatten, pose_products
from .sketch import PROJECTOR, Sketch
from .views import CoarseViews

# As shares of the object's usual attenuation.
_FLATTENING = 0.025  # About 25 HU. More begins to round the anatomy off, which the poses would follow.
_REAL_EDGE = 0.05  # A step of this height is flattened half as much, and higher ones less still.

_ROUNDS = 4  # Of flattening in each step, which goes on from where the last one stopped.
_STEP = 1.25  # Of FDK's own, which the band-pass filter and the projectors' blur leave room for.
_VIEWS_A_VOXEL = 0.45  # With fewer for each voxel across, each view overshoots, so the step is shorter.
_SETTLING_STEPS, _SETTLING_MOMENTUM = 4, 0.7  # Enough to take out FDK's own streaks and shading.
_OUTLIER = 2.0  # A pixel counts half where the local squared misfit is this many times the median.


class Model:
    """The volume, settled at a geometry. Each `compare` may give it another."""

    def __init__(self, views: CoarseViews, geometry: Geometry) -> None:
        self.views = views
        sketch = Sketch(views, geometry)
        self._grid, self._radius, self._within = sketch.grid, sketch.radius, sketch.within
        self._usual = sketch.usual
        self._flow = np.zeros((3, *np.add(self._grid.shape, 1)), np.float32)
        self._volume = self._ahead = self._flattened(sketch.volume, 2 * _ROUNDS)
        self._moment: np.ndarray | None = None
        self.compare(geometry)
        for _ in range(_SETTLING_STEPS):
            self.improve(_SETTLING_MOMENTUM)
            self.compare(geometry)

    def compare(self, geometry: Geometry) -> None:
        """Project the volume, and weigh each pixel by how well its surroundings agree.

        So metal guides the poses as far as it fits, and counts for little where hardening, starvation or a
        motion of its own keeps it from fitting.
        """
        self._geometry = geometry
        self._projected = self.views.edges(PROJECTOR.forward(self._ahead, self._grid, geometry))
        self._residual = self.views.measured_edges - self._projected
        self._misfit = self.views.local_mean(self._residual**2 * self.views.inside) + np.float32(1e-12)
        limit = _OUTLIER * np.median(self.misfit[::7])
        self._trust = limit / (self._misfit + limit)

    @property
    def misfit(self) -> np.ndarray:
        """The local mean of the squared residual, at the pixels behind the patient."""
        return self._misfit[self.views.body]

    def improve(self, momentum: float) -> None:
        """Take one step towards the views, from the last comparison."""
        geometry, views = self._geometry, self.views
        share = np.pi / max(len(geometry), _VIEWS_A_VOXEL * self._grid.size[0])
        scale = _STEP * share * np.mean(geometry.sod / geometry.sdd) ** 2 / views.voxel[0]
        # The root lets the volume draw an edge that it still lacks, which the poses should not yet follow.
        pull = views.edges_adjoint(np.sqrt(self._trust) * self._residual * (views.inside * np.float32(scale)))
        moved = self._ahead + PROJECTOR.back(pull, geometry, self._grid, radius=self._radius)
        volume = self._flattened(moved * self._within, _ROUNDS)
        self._volume, self._ahead = volume, volume + np.float32(momentum) * (volume - self._volume)

    def pose_equations(self, *, strictness: float, refresh: bool) -> np.ndarray:
        """Gauss and Newton's equations for each view's shift in mm and turn in radians, as 7 x 7 products.

        The last row and column are the residual's. `strictness` is the power of each pixel's weight. The
        parallax changes slowly, and is kept unless `refresh`.
        """
        geometry, normal = self._geometry, self._geometry.normal
        if refresh or self._moment is None:
            x, y = (
                PROJECTOR.forward(self._ahead * place.astype(np.float32), self._grid, geometry)
                for place in self._grid.axes()[:2]
            )
            toward = normal.astype(np.float32)[:, :, None, None]
            self._moment = self.views.edges(x * toward[:, 0] + y * toward[:, 1])
        axes = np.stack([geometry.u / geometry.pixel[0], geometry.v / geometry.pixel[1], normal], axis=2)
        middle = np.einsum("vi,vij->jv", geometry.detector - geometry.source, axes)
        slopes = tuple(
            ((start[:, None] + (np.arange(n) - (n - 1) / 2) * pitch) / middle[2, :, None]).astype(np.float32)
            for start, n, pitch in zip(middle[:2], geometry.shape[::-1], geometry.pixel, strict=True)
        )
        distance = -np.einsum("vi,vi->v", geometry.source, normal)
        weights, pixel = self._trust**strictness * self.views.inside, tuple(self.views.voxel[1:])
        own = pose_products(self._projected, self._moment, self._residual, weights, slopes, pixel, distance)
        if not np.median(own[:, 0, 0]) > 0:
            raise NothingToFollow

        pivot = geometry.source + distance[:, None] * normal
        to_space = np.zeros_like(own)
        to_space[:, :3, :3], to_space[:, 6, 6] = axes, 1
        to_space[:, 3:6, :3] = np.cross(pivot[:, :, None], axes, axis=1)
        to_space[:, 3:6, 3:6] = axes * np.sign(np.linalg.det(axes))[:, None, None]
        return to_space @ own @ to_space.transpose(0, 2, 1)

    def _flattened(self, volume: np.ndarray, rounds: int) -> np.ndarray:
        return flatten(volume, self._flow, _FLATTENING * self._usual, _REAL_EDGE * self._usual, rounds)
