"""The safety margin around a trace."""

import numpy as np

from ..boxes import bounding_box
from ..geometry import Geometry
from ..progress import run_threaded

_MARGIN_MM = 0.3


def default_margin(geometry: Geometry) -> int:
    """Pixels that cover the detector's blur and a trace drawn a pixel too thin."""
    return int(np.clip(round(_MARGIN_MM / geometry.pixel_at_axis), 1, 3))


def with_margin(trace: np.ndarray, pixels: int) -> np.ndarray:
    """A trace grown within each view by so many pixels, diagonally too."""
    grown = np.zeros(trace.shape, bool)

    def grow(index: int) -> None:
        if box := bounding_box(trace[index], pixels):
            part = grown[index][box]
            part[:] = trace[index][box]
            for lines in [part, part.T] * pixels:
                lines[1:] |= lines[:-1]
                lines[:-1] |= lines[1:]

    run_threaded(grow, range(len(trace)))
    return grown
