"""FDK's work on one view: extend truncated rows, weight, and apply the ramp filter."""

from typing import Any

import numpy as np
from scipy import fft

from ..arrays import as_float32, library, like, on_gpu
from ..errors import InputError
from ..geometry import Geometry
from ..methods import WINDOWS
from ..runtime.jit import kernel
from .field_of_view import Coverage, fan_angles
from .redundancy import redundancy

_MU_BEYOND = 0.02  # per mm: anatomy beyond the detector is taken for water


def ramp_filter(length: int, window: str) -> np.ndarray:
    """The real spectrum of the Ram-Lak kernel for unit spacing, under a window."""
    if window not in WINDOWS:
        raise InputError(f"There is no filter window named {window!r}; choose from {', '.join(WINDOWS)}.")
    distance = np.minimum(np.arange(length), length - np.arange(length))
    taps = np.where(distance % 2, -1 / (np.pi * np.maximum(distance, 1)) ** 2, 0.0)
    taps[0] = 0.25
    frequency = fft.rfftfreq(length)
    taper = {
        "ram-lak": 1.0,
        "shepp-logan": np.sinc(frequency),
        "cosine": np.cos(np.pi * frequency),
        "hamming": 0.54 + 0.46 * np.cos(2 * np.pi * frequency),
        "hann": 0.5 + 0.5 * np.cos(2 * np.pi * frequency),
    }[window]
    return (fft.rfft(taps).real * taper).astype(np.float32)


class RampFilter:
    """Filters the views of an upright detector, giving `beyond` more columns on its (low, high) side."""

    def __init__(self, geometry: Geometry, coverage: Coverage, window: str, beyond: tuple[int, int]) -> None:
        rows, columns = geometry.shape
        self._beyond, self._columns, self._window = beyond, columns, window
        self._reach = columns // 2
        self._spectra = {1: ramp_filter(1, window)}
        places = np.arange(-self._reach, columns + self._reach)
        fan = fan_angles(geometry, places)
        middle = geometry.detector - geometry.source
        rays = middle[:, None, :2] + (places - (columns - 1) / 2)[:, None] * geometry.u[:, None, :2]
        run = np.linalg.norm(rays, axis=2)
        scale = geometry.sod * coverage.steps / (geometry.sdd * np.linalg.norm(geometry.u, axis=1))
        self._weights = (redundancy(coverage, fan) * scale[:, None] * np.cos(fan) * run).astype(np.float32)
        self._run_squared = (run**2).astype(np.float32)
        rise = middle[:, 2:] + (np.arange(rows) - (rows - 1) / 2) * geometry.v[:, 2:]
        self._rise_squared = (rise**2).astype(np.float32)
        self._pitch = geometry.pixel[0] * float(np.mean(geometry.sod / geometry.sdd))
        self._edges = np.abs(geometry.sod[:, None] * np.sin(fan[:, [self._reach, -self._reach - 1]]))

    def __call__(self, views: Any, index: Any) -> Any:
        """One view and its number or, on a GPU, a stack of views and their slice."""
        # Each row goes on as the shadow of the centred water cylinder that has the row's value at the edge.
        xp = library(views)
        values = xp.stack([views[..., :3].mean(-1), views[..., -3:].mean(-1)], -1).clip(min=0)
        edges = like(self._edges[index][..., None, :], views)
        lengths = (xp.hypot(edges, values / (2 * _MU_BEYOND)) - edges) / self._pitch
        lengths = as_float32(lengths.clip(self._reach / 8, self._reach))
        return (self._on_gpu if on_gpu(views) else self._on_cpu)(views, index, values, lengths)

    def _layout(self, longest: int) -> tuple[int, int, np.ndarray]:
        """For extensions up to so long: a row's first column, the padded length, and the filter."""
        margin = max(longest + 1, *self._beyond)
        length = fft.next_fast_len(2 * self._columns + max(self._beyond) + margin + longest, real=True)
        if length not in self._spectra:
            self._spectra[length] = ramp_filter(length, self._window)
        return margin, length, self._spectra[length]

    def _on_gpu(self, views: Any, index: slice, values: Any, lengths: Any) -> Any:
        """Every row is given room for the longest extension, so that one FFT plan serves all."""
        torch, reach = library(views), self._reach
        margin, length, ramp = self._layout(reach)
        away = like(np.arange(1, reach + 1, dtype=np.float32), views)
        ends = values[..., None] * (1 - away / lengths[..., None]).clip(min=0).sqrt()
        lines = torch.cat([ends[:, :, 0].flip(-1), views, ends[:, :, 1]], -1)
        weights, run_squared, rise_squared = (
            like(term[index], views) for term in (self._weights, self._run_squared, self._rise_squared)
        )
        lines *= weights[:, None] / (run_squared[:, None] + rise_squared[:, :, None]).sqrt()
        padded = torch.nn.functional.pad(lines, (margin - reach, length - margin - self._columns - reach))
        spectrum = torch.fft.rfft(padded)
        spectrum *= like(ramp, views)
        low, high = self._beyond
        return torch.fft.irfft(spectrum, length)[..., margin - low : margin + self._columns + high]

    def _on_cpu(self, view: np.ndarray, index: int, values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        margin, length, ramp = self._layout(int(lengths.max()))
        low, high = self._beyond
        filtered = np.empty((len(view), low + self._columns + high), np.float32)
        terms = self._weights[index], self._run_squared[index]
        for first in range(0, len(view), 32):  # a block stays in the cache
            rows = slice(first, first + 32)
            padded = np.zeros((len(view[rows]), length), np.float32)
            _weigh(
                view[rows],
                values[rows],
                lengths[rows],
                *terms,
                self._rise_squared[index, rows],
                padded,
                margin,
            )
            spectrum = fft.rfft(padded)
            spectrum *= ramp
            filtered[rows] = fft.irfft(spectrum, length)[:, margin - low : margin + self._columns + high]
        return filtered


@kernel
def _weigh(
    view: np.ndarray,
    values: np.ndarray,
    lengths: np.ndarray,
    weights: np.ndarray,
    run_squared: np.ndarray,
    rise_squared: np.ndarray,
    out: np.ndarray,
    margin: int,
) -> None:
    """Write each row, from column `margin`, with its two extensions, times weight / ray length."""
    columns = view.shape[1]
    reach = (len(weights) - columns) // 2
    for row in range(len(view)):
        low, high = int(lengths[row, 0]), int(lengths[row, 1])
        line = out[row, margin - low : margin + columns + high]
        measured = line[low:]
        for i in range(columns):
            measured[i] = view[row, i]
        for i in range(low):
            line[low - 1 - i] = values[row, 0] * np.sqrt(max(1 - (i + 1) / lengths[row, 0], 0))
        for i in range(high):
            measured[columns + i] = values[row, 1] * np.sqrt(max(1 - (i + 1) / lengths[row, 1], 0))
        weight, run, rise = weights[reach - low :], run_squared[reach - low :], rise_squared[row]
        for i in range(len(line)):
            line[i] *= weight[i] / np.sqrt(run[i] + rise)
