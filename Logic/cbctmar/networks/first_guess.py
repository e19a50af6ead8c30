"""A network for single pixels that improves on interpolation. The compact inpainters start from its fill."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from .chords import CONTRAST, CUES, GUESSES, describe
from .runtime import inference

PIXEL_MM = 0.8
"""The pixel size, at the rotation axis, that it works at."""
BATCH = 4096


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

    def improve(self, view: np.ndarray, trace: np.ndarray) -> None:
        """Correct the trace of one interpolated view in place."""
        cues, guesses = describe(view, trace, np.argwhere(trace))
        with inference(self) as device:
            batches = zip(
                *(torch.from_numpy(x).to(device).split(BATCH) for x in (cues, guesses)), strict=True
            )
            view[trace] += torch.cat([self(*batch) for batch in batches]).cpu().numpy()
