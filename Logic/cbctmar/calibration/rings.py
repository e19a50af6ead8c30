"""Evening out the pixels' gains, which would otherwise draw rings."""

import numpy as np

from ..geometry import Geometry
from ..runtime.progress import Progress, run_threaded
from .axis import near_axis
from .blocks import despeckled, spread, windows

_FEWEST_VIEWS = 30
_MOST_VIEWS = 200
_LARGEST_GAIN_ERROR = 0.15
_STEP = "Removing rings"


def remove_rings(views: np.ndarray, geometry: Geometry, progress: Progress) -> float:
    """Subtract the fine pattern that all views share, in place, and return its root mean square.

    The pattern is taken from two halves of the scan, and kept only as far as they agree. What stands out
    of it is the object's: the edge of something round, or a wire on the axis.
    """
    if len(views) < _FEWEST_VIEWS:
        return 0.0
    sample = spread(views, _MOST_VIEWS)
    first, second = (_fine(half.mean(axis=0)) for half in np.array_split(sample, 2))
    pattern = (first + second) / 2
    scale = 1.5 * float(np.median(np.abs(pattern[::3, ::3])))
    noise = 1.5 * float(np.median(np.abs((first - second)[::3, ::3]))) / 2
    if scale <= 1.5 * noise:
        return 0.0
    size = np.abs(pattern)
    objects = (size > _LARGEST_GAIN_ERROR) | (size > 4 * scale) & near_axis(geometry, 8)
    pattern = pattern.clip(-6 * scale, 6 * scale) * np.float32(1 - (noise / scale) ** 2)
    pattern[windows(objects, np.maximum)] = 0
    run_threaded(lambda view: np.subtract(view, pattern, out=view), views, _STEP, progress)
    return float(np.sqrt(np.mean(pattern**2)))


def _fine(image: np.ndarray) -> np.ndarray:
    return image - despeckled(image)
