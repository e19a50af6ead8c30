"""The safety margin around a trace."""

from typing import Any

import numpy as np

from ..arrays import on_gpu, unwraps_cpu_tensors
from ..boxes import bounding_box
from ..geometry import Geometry
from ..runtime.progress import run_threaded

_MARGIN_MM = 0.3


def default_margin(geometry: Geometry) -> int:
    """Pixels that cover the detector's blur and a trace drawn a pixel too thin."""
    return int(np.clip(round(_MARGIN_MM / geometry.pixel_at_axis), 1, 3))


@unwraps_cpu_tensors
def with_margin(trace: Any, pixels: int) -> Any:
    """A trace grown within each view by so many pixels, diagonally too."""
    if on_gpu(trace):
        return _grow(trace.clone(), pixels)
    result = np.zeros(trace.shape, bool)
    run_threaded(lambda view: grown(trace[view], pixels, result[view]), range(len(trace)))
    return result


def grown(mask: np.ndarray, pixels: int, zeros: np.ndarray | None = None) -> np.ndarray:
    """The same for one view's mask, written into `zeros` if they are given."""
    result = np.zeros(mask.shape, bool) if zeros is None else zeros
    if box := bounding_box(mask, pixels):
        result[box] = mask[box]
        _grow(result[box], pixels)
    return result


def _grow(mask: Any, pixels: int) -> Any:
    for lines in [mask, mask.swapaxes(-1, -2)] * pixels:
        lines[..., 1:, :] = lines[..., 1:, :] | lines[..., :-1, :]
        lines[..., :-1, :] = lines[..., :-1, :] | lines[..., 1:, :]
    return mask
