"""Interpolating each view at its own pixel size, and correcting that at the networks' pixel size."""

from __future__ import annotations

from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch.nn import functional

from ..networks.first_guess import PIXEL_MM, FirstGuess
from ..networks.view_inpainter import ViewInpainter
from ..networks.weights import load_network
from ..resampling import coarser
from ..runtime.progress import Progress, silent, tracked
from ..scan import Scan
from ..tomography.upright import squared_up
from .interpolation import interpolate
from .tiles import refill

CHUNK_PIXELS = 2_000_000
USUAL_FIELD_MM = 200.0
"""The field's width, assumed where there is no geometry."""


def shipped_first_guess() -> FirstGuess:
    return cast(FirstGuess, load_network("first-guess", role="first guess"))


def binned(views: np.ndarray, trace: np.ndarray, factor: int) -> tuple[np.ndarray, np.ndarray]:
    """New arrays [view, row, column] of the means over blocks, and of the blocks that touch the trace."""
    whole_blocks = [(0, 0), *((0, -side % factor) for side in views.shape[1:])]
    means, shares = (coarser(np.pad(x, whole_blocks, "edge"), (factor, factor)) for x in (views, trace))
    return means, shares > 0


def binning(pixel_mm: float, pixel_at_axis: float) -> int:
    """How many pixels a side to join, to come nearest to `pixel_mm`."""
    return max(round(pixel_mm / pixel_at_axis), 1)


@dataclass(frozen=True)
class ViewFiller:
    """An inpainter from a first guess, a network, or one after the other."""

    first_guess: FirstGuess | None
    network: ViewInpainter | None

    @classmethod
    def around(cls, network: ViewInpainter) -> ViewFiller:
        """The network, after the shipped first guess if it corrects one."""
        return cls(shipped_first_guess() if network.residual else None, network)

    def inpaint(self, scan: Scan, trace: np.ndarray, progress: Progress = silent) -> np.ndarray:
        filled = scan.projections.copy()
        views, pixel_at_axis = filled, USUAL_FIELD_MM / max(filled.shape[1:])
        if scan.geometry is not None:
            # The networks have learned which way limbs run.
            views, trace = (squared_up(stack, scan.geometry)[0] for stack in (filled, trace))
            pixel_at_axis = scan.geometry.pixel_at_axis
        with_metal = np.flatnonzero(trace.any(axis=(1, 2)))
        step = max(CHUNK_PIXELS // views[0].size, 1)
        for first in tracked(range(0, len(with_metal), step), "Filling the trace", progress):
            chosen = with_metal[first : first + step]
            views[chosen] = self.filled(views[chosen], trace[chosen], pixel_at_axis)
        return filled

    def filled(self, views: np.ndarray, trace: np.ndarray, pixel_at_axis: float) -> np.ndarray:
        """A copy of a few views [view, row, column], with the rotation axis upright, and the trace filled."""
        views, trace = np.ascontiguousarray(views), np.ascontiguousarray(trace)
        views = interpolate(views, trace)
        factor = binning(self.network.pixel_mm if self.network else PIXEL_MM, pixel_at_axis)
        before, mask = binned(views, trace, factor)
        after = before.copy()
        if self.first_guess:
            self.first_guess.improve(after, mask)
        if self.network:
            refill(self.network, after, mask)
        change = functional.interpolate(
            torch.from_numpy(after - before)[:, None], scale_factor=factor, mode="bilinear"
        )
        views[trace] += change[:, 0, : views.shape[1], : views.shape[2]].numpy()[trace]
        return views
