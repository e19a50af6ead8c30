"""Feldkamp, Davis and Kress's reconstruction, on any projector."""

import math
from itertools import product
from typing import Any

import numpy as np

from ..arrays import empty, like, moved, on_gpu, unwraps_cpu_tensors
from ..geometry import Geometry
from ..grid import Grid
from ..methods import WINDOWS, Projector
from ..resampling import coarser
from ..runtime.progress import Progress, renamed, run_threaded, silent
from .field_of_view import Coverage
from .filtering import RampFilter
from .truncation import Body
from .upright import homographies, resampled, squared_geometry, squaring, upright

SLAB_BYTES = 600_000_000
"""The volume is made in slabs along z, so that the filtered rows held at once take about this much."""

_GPU_SLAB_BYTES = 2**31


@unwraps_cpu_tensors
def fdk(
    projections: Any,
    geometry: Geometry,
    grid: Grid,
    projector: Projector,
    *,
    window: str = WINDOWS[0],
    masked: bool = True,
    body: Body | None = None,
    out: Any = None,
    slab_bytes: int = SLAB_BYTES,
    progress: Progress = silent,
) -> Any:
    """Attenuation per mm on `grid`, as [z, y, x]: an array or a tensor, like the projections.

    Voxels outside the field of view are 0 if `masked`. Otherwise they hold an estimate, made by
    extending the views. Truncated rows are extended to fit the scan's `body`, if it is given.
    """
    coverage = Coverage.of(geometry)
    radius = coverage.radius if masked else 0.6 * coverage.sod
    volume = empty(grid.shape, projections) if out is None else out
    slices, bins = grid.size[2], _bins(geometry, coverage, grid)
    slab_bytes = slab_bytes if projector.device == "cpu" else _GPU_SLAB_BYTES
    slabs = min(-(-4 * math.prod(projections.shape) // (bins[0] * bins[1] * slab_bytes)), slices)
    for slab in range(slabs):
        part = slice(slices * slab // slabs, slices * (slab + 1) // slabs)
        box = grid.cropped((part, slice(None), slice(None)))
        views = _FilteredViews(
            projections, geometry, coverage, box, bins, window, masked, body, projector.device
        )
        report = renamed(progress, "Reconstructing", slab / slabs, (slab + 1) / slabs)
        projector.back(views, views.geometry, box, report, radius=radius, out=volume[part])
    if masked:
        x, y, z = grid.axes()
        bottom, top = coverage.heights(np.minimum(np.hypot(x[0], y[0]), radius))
        if on_gpu(volume):
            z, bottom, top = (like(heights, volume) for heights in (z, bottom, top))
            volume.masked_fill_((z < bottom) | (z > top), 0)
        else:
            ends = np.flatnonzero((z < bottom.max()) | (z > top.min()))
            run_threaded(lambda k: np.copyto(volume[k], 0, where=(z[k] < bottom) | (z[k] > top)), ends)
    return volume


def _bins(geometry: Geometry, coverage: Coverage, grid: Grid) -> list[int]:
    """The rows and columns to join, so that pixels much finer than the voxels neither alias nor cost time."""
    geometry = squared_geometry(geometry)
    pitch = np.array(geometry.pixel[::-1]) * np.mean(geometry.sod / geometry.sdd)
    factors = np.array([grid.spacing[2], min(grid.spacing[:2])]) / pitch + 0.25
    # A half-fan's weights rise across its narrow side, which must keep enough columns to draw them.
    most = np.array([geometry.shape[0], coverage.narrow * coverage.sod / pitch[1]]) // 8
    return np.clip(factors, 1, np.maximum(most, 1)).astype(int).tolist()


class _FilteredViews:
    """Each view, made when asked for: binned, upright, cut to the rows that the grid needs, and filtered."""

    def __init__(
        self,
        projections: Any,
        geometry: Geometry,
        coverage: Coverage,
        grid: Grid,
        bins: list[int],
        window: str,
        masked: bool,
        body: Body | None,
        device: str,
    ) -> None:
        self._views, self._device, self._bins = projections, device, bins
        self._turn, geometry = squaring(geometry)
        geometry = geometry.binned(*bins)
        level = upright(geometry)
        rows, columns = level.shape

        # Masked voxels need one repeated row; the others as many as they reach, within reason.
        spare = 1 if masked else rows
        low, high = grid.bounds
        limit = (coverage.radius if masked else 0.4 * coverage.sod) * np.array([1, 1, np.inf])
        corners = np.clip(list(product(*zip(low, high, strict=True))), -limit, limit)
        reached = level.project(corners)
        first = int(np.clip(np.floor(reached[..., 0].min()), -spare, rows - 1))
        stop = int(np.clip(np.ceil(reached[..., 0].max()) + 1, first + 1, rows + spare))
        level = level.cropped(rows=(first, stop), columns=(0, columns))
        self._shape, self._to_real = level.shape, homographies(level, geometry)

        # The filter spreads a row beyond the detector, and voxels that some views miss need that part.
        axis = level.project(np.zeros(3))[:, 0, 1]
        half = max(axis.max(), columns - 1 - axis.min()) if coverage.half_fan or not masked else 0
        half *= 1 if masked else np.clip(np.abs(corners[:, :2]).max() / coverage.radius, 1, 3) * 1.1
        beyond = (int(max(half - axis.min(), 0)) + 2, int(max(axis.max() + half - columns, 0)) + 2)
        self._filter = RampFilter(level, coverage, window, beyond, body)
        self.geometry = level.cropped(rows=(0, stop - first), columns=(-beyond[0], columns + beyond[1]))

    def __getitem__(self, index: Any) -> Any:
        view = coarser(self._turn(moved(self._views[index], self._device)), self._bins)
        return self._filter(resampled(view, self._to_real[index], self._shape, cubic=True), index)
