"""A network for single pixels that improves on interpolation. The compact inpainters start from its fill."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from ..runtime.progress import run_threaded
from .chords import CONTRAST, CUES, GUESSES, describe
from .runtime import inference

PIXEL_MM = 0.8
"""The pixel size, at the rotation axis, that it works at."""
BATCH = 4096
GROUP_PIXELS = 2**15
"""About as many pixels of trace are described at a time. Each takes 1 kB."""
ROUND_ROWS = 256
"""Batches are padded to a multiple of this, because oneDNN keeps kernels for every length that it meets."""


class FirstGuess(nn.Module):
    """Blends the guesses of the chords through a pixel, and adds a free term. Untrained, it adds nothing."""

    def __init__(self, *, width: int = 192, depth: int = 3) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise([CUES, *[width] * depth]))
        self.output = nn.Linear(width, GUESSES + 1)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, cues: Tensor, guesses: Tensor) -> Tensor:
        """What to add to the interpolation, from `chords.describe`'s arrays with any leading axes."""
        x = nn.functional.silu(self.layers[0](cues))
        for layer in self.layers[1:]:
            x = x + nn.functional.silu(layer(x))
        weights = self.output(x).float() / 4
        return (weights[..., 1:] * guesses.flatten(-2)).sum(-1) + 4 * CONTRAST * weights[..., 0]

    def improve(self, views: np.ndarray, trace: np.ndarray) -> None:
        """Correct the trace of interpolated views [view, row, column] in place."""
        counts = np.count_nonzero(trace, axis=(1, 2))
        groups = np.cumsum(counts) // GROUP_PIXELS
        for group in np.unique(groups[counts > 0]):
            first, stop = np.searchsorted(groups, [group, group + 1])
            views[first:stop][trace[first:stop]] += self._corrections(views[first:stop], trace[first:stop])

    def _corrections(self, views: np.ndarray, trace: np.ndarray) -> np.ndarray:
        starts = np.cumsum([0, *np.count_nonzero(trace, axis=(1, 2))])
        rows = starts[-1] + -starts[-1] % ROUND_ROWS
        cues, guesses = np.zeros((rows, CUES), np.float32), np.zeros((rows, 3, GUESSES // 3), np.float32)

        def fill(view: int) -> None:
            own = slice(starts[view], starts[view + 1])
            cues[own], guesses[own] = describe(views[view], trace[view], np.argwhere(trace[view]))

        run_threaded(fill, range(len(views)))
        with inference(self) as device:
            size = len(cues) if device.type == "cuda" else BATCH
            batches = zip(*(torch.from_numpy(x).to(device).split(size) for x in (cues, guesses)), strict=True)
            return torch.cat([self(*batch) for batch in batches]).cpu().numpy()[: starts[-1]]
