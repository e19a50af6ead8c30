"""Parallel projections of slices and their filtered back-projection, through the Fourier slice theorem.

Unlike a `Projector`, this pair blurs nothing, so a streak one pixel wide survives the round trip, and torch
can differentiate it, so networks can be trained through it. Lengths are in pixels.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from scipy import fft, sparse, special
from torch import Tensor
from torch.nn import functional

from .filtering import ramp_filter

_OVERSAMPLING, _TAPS, _BETA = 1.5, 4, 7.9
"""The Kaiser-Bessel window that interpolates the spectrum. It is right to about three digits."""
_BORDER = _TAPS // 2
_VIEWS_A_PIXEL = 1.125

_Rows = tuple[Tensor, Tensor, Tensor]


class SliceRadon:
    """Slices are [batch, y, x] and views [batch, angle, offset], over half a turn about the slice's middle.

    `shape` is that of the views. It defaults to enough of them for streaks as fine as the pixels.
    """

    def __init__(
        self, size: tuple[int, int], device: torch.device, shape: tuple[int, int] | None = None
    ) -> None:
        self.size = size
        self.shape = angles, offsets = shape or (
            32 * int(np.ceil(_VIEWS_A_PIXEL * max(*size, 128) / 32)),
            32 * fft.next_fast_len(int(np.ceil(np.hypot(*size) / 32 + 0.3))),
        )
        self._padded = tall, wide = [
            2 * fft.next_fast_len(int(_OVERSAMPLING * side / 2) + 1) for side in size
        ]
        self._columns = wide // 2 + 1 + 2 * _BORDER

        turn = (np.arange(angles, dtype=np.float32)[:, None] + 0.5) * np.float32(np.pi / angles)
        frequency = np.arange(offsets // 2, dtype=np.float32) / offsets
        (rows, down), (columns, across) = (
            _taps((direction * frequency).ravel(), padded)
            for direction, padded in zip((np.cos(turn), np.sin(turn)), self._padded, strict=True)
        )
        down[1::2] *= -1  # moves the middle of a view to the middle of its offsets
        cells = (rows % tall * self._columns)[:, :, None] + (columns + _BORDER)[:, None]
        weights = down[:, :, None] * across[:, None]
        matrix = sparse.csr_array(
            (weights.ravel(), cells.ravel(), np.arange(0, cells.size + 1, _TAPS**2, dtype=np.int32)),
            shape=(len(cells), tall * self._columns),
        )
        self._gather, self._spread = (_rows_of(each, device) for each in (matrix, matrix.T.tocsr()))

        def tensor(values: np.ndarray) -> Tensor:
            return torch.as_tensor(values, dtype=torch.float32, device=device)

        self._unwindow = tensor(np.outer(*map(_unwindow, size, self._padded)))
        self.frequency = tensor(frequency)
        self._ramp = tensor(ramp_filter(offsets, "ram-lak")[:-1])
        self._share = tensor(np.where(frequency > 0, 2, 1) / (angles * offsets))

    def spectra(self, slices: Tensor) -> Tensor:
        """The Fourier transform of each view, at `frequency` cycles a pixel."""
        (tall, wide), (top, left) = self._padded, self._corner()
        lines = torch.fft.rfft(functional.pad(slices * self._unwindow, (left, wide - left - self.size[1])))
        mirrored = lines[..., 1 : _BORDER + 1], lines[..., -_BORDER - 1 : -1]
        lines = torch.cat([mirrored[0].flip(-1).conj(), lines, mirrored[1].flip(-1).conj()], -1)
        plane = torch.fft.fft(functional.pad(lines, (0, 0, top, tall - top - self.size[0])), dim=1)
        return _product(plane, self._gather, self._spread).unflatten(1, (self.shape[0], -1))

    def views(self, spectra: Tensor) -> Tensor:
        return torch.fft.irfft(spectra, self.shape[1])

    def fbp(self, views: Tensor) -> Tensor:
        """The slices that have these views."""
        return self._back(views, np.pi * self._ramp * self._share)

    def mean_back(self, views: Tensor) -> Tensor:
        """For each pixel, the mean over the views of the value behind it."""
        return self._back(views, self._share)

    def _back(self, views: Tensor, response: Tensor) -> Tensor:
        (_, wide), (top, left) = self._padded, self._corner()
        plane = _product(torch.fft.rfft(views)[..., :-1] * response, self._spread, self._gather)
        lines = torch.fft.ifft(plane.unflatten(1, (-1, self._columns)), dim=1, norm="forward")
        lines = lines[:, top : top + self.size[0]]
        # A real transform counts every column but its first and last twice, and has none beyond those.
        first, last = (
            torch.cat([2 * edge[..., _BORDER, None], edge[..., _BORDER + 1 :] + _mirror(edge)], -1)
            for edge in (lines[..., : 2 * _BORDER + 1], lines[..., -2 * _BORDER - 1 :].flip(-1))
        )
        lines = torch.cat([first, lines[..., 2 * _BORDER + 1 : -2 * _BORDER - 1], last.flip(-1)], -1)
        slices = torch.fft.irfft(lines, wide, norm="forward")[..., left : left + self.size[1]]
        return slices * (self._unwindow / 2)

    def _corner(self) -> list[int]:
        return [padded // 2 - side // 2 for side, padded in zip(self.size, self._padded, strict=True)]


@lru_cache(maxsize=4)
def radon_pair(size: tuple[int, int], device: torch.device) -> tuple[SliceRadon, SliceRadon]:
    """The transform for slices of an even size, and one for slices and views that are both half as large."""
    fine = SliceRadon(size, device)
    return fine, SliceRadon((size[0] // 2, size[1] // 2), device, (fine.shape[0] // 2, fine.shape[1] // 2))


def _mirror(edge: Tensor) -> Tensor:
    return edge[..., :_BORDER].flip(-1).conj()


def _taps(frequency: np.ndarray, padded: int) -> tuple[np.ndarray, np.ndarray]:
    """The spectrum's cells around each frequency, and their weights, signed to centre the slice."""
    place = frequency * np.float32(padded)
    cells = np.floor(place).astype(np.int32)[:, None] + np.arange(1 - _BORDER, _BORDER + 1, dtype=np.int32)
    away = (place[:, None] - cells.astype(np.float32)) / _BORDER
    weights = special.i0(_BETA * np.sqrt(np.maximum(1 - away**2, 0))) / np.float32(special.i0(_BETA))
    return cells, np.where(cells % 2, -weights, weights)


def _unwindow(side: int, padded: int) -> np.ndarray:
    """The reciprocal of the window's own transform, which interpolation multiplies a slice by."""
    root = np.sqrt(_BETA**2 - (np.pi * _TAPS * (np.arange(side) - side // 2) / padded) ** 2)
    return root * special.i0(_BETA) / (_TAPS * np.sinh(root))


def _rows_of(matrix: sparse.csr_array, device: torch.device) -> _Rows:
    cells, starts = (torch.as_tensor(each.astype(np.int32)) for each in (matrix.indices, matrix.indptr[:-1]))
    return cells.to(device), starts.to(device), torch.as_tensor(matrix.data).to(device)


def _product(values: Tensor, matrix: _Rows, transposed: _Rows) -> Tensor:
    """A real sparse matrix times each complex member of a batch."""
    table = torch.view_as_real(values.flatten(1).T.contiguous()).flatten(1)
    return torch.view_as_complex(
        _Sparse.apply(table, matrix, transposed).unflatten(1, (-1, 2))
    ).T.contiguous()


class _Sparse(torch.autograd.Function):
    """`embedding_bag` is a sparse product that every device has, and is fast along the batch."""

    @staticmethod
    def forward(context: Any, table: Tensor, matrix: _Rows, transposed: _Rows) -> Tensor:
        context.matrices = transposed, matrix
        cells, starts, weights = matrix
        return functional.embedding_bag(cells, table.detach(), starts, mode="sum", per_sample_weights=weights)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _Sparse.apply(gradients[0].contiguous(), *context.matrices), None, None
