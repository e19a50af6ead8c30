"""FDK's work on one view: extend truncated rows, weight, and apply the ramp filter."""

from typing import Any

import numpy as np
from scipy import fft

from ..arrays import library, like, on_gpu
from ..errors import InputError
from ..geometry import Geometry
from ..methods import WINDOWS
from ..runtime.jit import kernel
from .field_of_view import Coverage, fan_angles
from .redundancy import redundancy
from .truncation import Body, Extension, Tails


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

    def __init__(
        self, geometry: Geometry, coverage: Coverage, window: str, beyond: tuple[int, int], body: Body | None
    ) -> None:
        rows, columns = geometry.shape
        self._beyond, self._columns, self._window = beyond, columns, window
        self._extension = Extension(geometry, coverage, body)
        self._reach = self._extension.reach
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

    def __call__(self, views: Any, index: Any) -> Any:
        """One view and its number or, on a GPU, a stack of views and their slice."""
        return (self._on_gpu if on_gpu(views) else self._on_cpu)(views, index, self._extension(views, index))

    def _layout(self, longest: int) -> tuple[int, int, np.ndarray]:
        """For extensions up to so long: a row's first column, the padded length, and the filter."""
        margin = max(longest + 1, *self._beyond)
        length = fft.next_fast_len(2 * self._columns + max(self._beyond) + margin + longest, real=True)
        if length not in self._spectra:
            self._spectra[length] = ramp_filter(length, self._window)
        return margin, length, self._spectra[length]

    def _on_gpu(self, views: Any, index: slice, tails: Tails) -> Any:
        """Every row is given room for the longest extension, so that one FFT plan serves all."""
        torch, reach = library(views), self._reach
        margin, length, ramp = self._layout(reach)
        away = like(np.arange(1, reach + 1, dtype=np.float32), views)
        value, span, bulge, excess = (term[..., None] for term in tails)
        ends = value * ((1 - away / span).clip(min=0) * (1 + away * bulge)).sqrt()
        ends += excess * (1 - away / self._extension.shortest).clip(min=0) ** 2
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

    def _on_cpu(self, view: np.ndarray, index: int, tails: Tails) -> np.ndarray:
        margin, length, ramp = self._layout(int(tails.length.max()))
        low, high = self._beyond
        filtered = np.empty((len(view), low + self._columns + high), np.float32)
        terms = self._extension.shortest, self._weights[index], self._run_squared[index]
        ends = np.stack(tails, -1)
        for first in range(0, len(view), 32):  # a block stays in the cache
            rows = slice(first, first + 32)
            padded = np.zeros((len(view[rows]), length), np.float32)
            _weigh(view[rows], ends[rows], *terms, self._rise_squared[index, rows], padded, margin)
            spectrum = fft.rfft(padded)
            spectrum *= ramp
            filtered[rows] = fft.irfft(spectrum, length)[:, margin - low : margin + self._columns + high]
        return filtered


@kernel
def _weigh(
    view: np.ndarray,
    tails: np.ndarray,
    shortest: float,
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
        low, high = int(tails[row, 0, 1]), int(tails[row, 1, 1])
        line = out[row, margin - low : margin + columns + high]
        measured = line[low:]
        for i in range(columns):
            measured[i] = view[row, i]
        _write_tail(tails[row, 0], shortest, line[:low][::-1])
        _write_tail(tails[row, 1], shortest, measured[columns:])
        weight, run, rise = weights[reach - low :], run_squared[reach - low :], rise_squared[row]
        for i in range(len(line)):
            line[i] *= weight[i] / np.sqrt(run[i] + rise)


@kernel
def _write_tail(tail: np.ndarray, shortest: float, out: np.ndarray) -> None:
    value, length, bulge, excess = tail
    one, zero = np.float32(1), np.float32(0)
    for i in range(len(out)):
        away = np.float32(i + 1)
        out[i] = value * np.sqrt(max(one - away / length, zero) * (one + away * bulge))
    for i in range(min(int(shortest), len(out)) if excess else 0):
        out[i] += excess * (1 - (i + 1) / shortest) ** 2
