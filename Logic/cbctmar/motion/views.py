"""A scan's views at a coarse scale, and the filter through which they are compared with a volume."""

from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from ..inpainting.interpolation import interpolate
from ..runtime.progress import run_threaded
from ..scan import Scan
from ..tomography.field_of_view import Coverage
from ..tomography.upright import lies_sideways, squared_up

FEWEST_ROWS = 16
"""The rims take eight rows, so a flat beam is binned less along the axis than across it."""

# Standard deviations of Gaussians, in coarse pixels.
_AGAINST_ALIASING = 0.55
_FINEST = 0.5  # Finer detail than this is more than the voxels can draw.
_BROADEST = 3.0  # Scatter, hardening and truncation are smoother than this.
_NEIGHBOURHOOD = 2.0

_AIR = 0.1  # Of a view's largest value.
_RIM = 4  # Pixels. Filters and derivatives go wrong at the detector's edges.


class CoarseViews:
    """Up to `count` views from all over a scan, binned to about `across` pixels in width.

    Tall and half-fan detectors get fewer, which keeps their volumes as small.

    `numbers` are their places in the scan, and `voxel` is their pixel at the axis, (x, y, z) in mm.
    """

    def __init__(self, scan: Scan, *, across: float, count: int) -> None:
        total = len(scan.projections)
        self.numbers = np.linspace(0, total - 1, min(count, total)).round().astype(int)
        geometry = scan.usable_geometry()
        self.coverage = Coverage.of(geometry)
        geometry = geometry[self.numbers]

        up = int(lies_sideways(geometry))
        pitch = np.array(geometry.pixel[::-1]) * np.mean(geometry.sod / geometry.sdd)
        height, width = (pitch * geometry.shape)[[up, 1 - up]]
        size = np.full(2, max(width, height / 1.5, 1.6 * self.coverage.radius) / across)
        size[up] = min(size[up], height / FEWEST_ROWS)
        factors = np.maximum(size / pitch, 1)
        down, along = (
            gaussian_matrix(length, _AGAINST_ALIASING * factor, step=factor)
            for length, factor in zip(geometry.shape, factors, strict=True)
        )
        values = np.empty((len(geometry), len(down), len(along)), np.float32)
        sources = self.numbers
        if scan.has_gaps:
            scan = replace(scan, projections=scan.projections[sources], geometry=None).with_gaps_filled()
            sources = np.arange(len(sources))
        whole = scan.projections[:, *scan.usable_box]
        run_threaded(
            lambda i: np.matmul(down @ whole[sources[i]], along.T, out=values[i]), range(len(values))
        )

        coarse = replace(
            geometry, u=geometry.u * factors[1], v=geometry.v * factors[0], shape=values.shape[1:]
        )
        values, self.geometry = squared_up(values, coarse)
        self.voxel = (factors * pitch)[[1 - up, 1 - up, up]]

        rows, columns = self.geometry.shape
        fine, broad, self._near = (
            (gaussian_matrix(rows, sigma), gaussian_matrix(columns, sigma))
            for sigma in (_FINEST, _BROADEST, _NEIGHBOURHOOD)
        )
        ramp = _root_of_ramp(columns)
        self._fine = fine[0], ramp @ fine[1]
        self._broad = fine[0] @ broad[0], ramp @ fine[1] @ broad[1]
        self._hold(values, _away_from_ends(rows)[:, None] * _away_from_ends(columns))

    def without(self, trace: np.ndarray) -> Self:
        """The same views with a trace smoothed over, and given no weight."""
        views = copy(self)
        views._hold(interpolate(self.values, trace), self.inside * ~trace)
        return views

    def _hold(self, values: np.ndarray, inside: np.ndarray) -> None:
        self.values = np.ascontiguousarray(values)
        self.measured_edges = self.edges(self.values)
        self.inside = inside
        """Each pixel's weight: 0 at the detector's edges and 1 within."""
        self.air = _AIR * float(np.median(values.max(axis=(1, 2))))
        self.body = (self.values > self.air) & (inside > 0)
        """The pixels that lie behind the patient, and count."""

    def edges(self, views: np.ndarray) -> np.ndarray:
        """A band-pass filter. Applied twice, it includes FDK's ramp."""
        return _separable(views, *self._fine) - _separable(views, *self._broad)

    def edges_adjoint(self, views: np.ndarray) -> np.ndarray:
        fine, broad = ([matrix.T for matrix in pair] for pair in (self._fine, self._broad))
        return _separable(views, *fine) - _separable(views, *broad)

    def local_mean(self, views: np.ndarray) -> np.ndarray:
        return _separable(views, *self._near)


def gaussian_matrix(length: int, sigma: float, step: float = 1.0) -> np.ndarray:
    """The matrix that blurs a line of samples and reads it at every `step`, about the same centre."""
    count = int(length / step + 1e-6)
    places = (np.arange(count) - (count - 1) / 2) * step + (length - 1) / 2
    distance = np.abs(np.arange(length) - places[:, None]) / sigma
    weights = np.where(distance < 4, np.exp(-0.5 * distance**2), 0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _root_of_ramp(length: int) -> np.ndarray:
    """The filter whose square is the ramp, as a matrix that takes an even line to zero."""
    taps = np.fft.irfft(np.sqrt(np.fft.rfftfreq(4 * length)))
    matrix = taps[np.abs(np.arange(length) - np.arange(length)[:, None])]
    return (matrix - np.diag(matrix.sum(axis=1))).astype(np.float32)


def _away_from_ends(length: int) -> np.ndarray:
    distance = np.minimum(np.arange(length), np.arange(length)[::-1])
    return np.clip((distance - 1) / (_RIM - 1), 0, 1).astype(np.float32)


def _separable(views: np.ndarray, down: np.ndarray, along: np.ndarray) -> np.ndarray:
    return down @ (views.reshape(-1, views.shape[2]) @ along.T).reshape(views.shape)
