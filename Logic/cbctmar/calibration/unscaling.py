"""Line integrals that were multiplied by an unknown number, brought back to about their true size."""

import numpy as np

from ..geometry import Geometry
from .air import MU_WATER
from .axis import field_width, lies_horizontally
from .blocks import spread, thumbnails

_THICKEST_MM = 2000
_USUAL_WIDTH_MM = 150


def unscale(views: np.ndarray, geometry: Geometry | None, mu_water: float | None) -> float | None:
    """Divide in place, so that the object attenuates about as a cylinder of water of its width would.

    Returns the divisor. That is None, and nothing changes, if `mu_water` is in the views' own unit.
    """
    cells = thumbnails(spread(views, 12))
    shadow = cells > 0.02 * cells.max()
    if not shadow.any():
        return None
    depth = float(np.median(cells[shadow]))
    if mu_water is not None and depth / mu_water < _THICKEST_MM:
        return None
    width = float(_USUAL_WIDTH_MM)
    if geometry is not None:
        across = int(lies_horizontally(geometry))
        width = field_width(geometry) * float(shadow.mean(axis=2 - across).max(axis=1).mean())
    divisor = depth / (0.8 * MU_WATER * width)
    views /= np.float32(divisor)
    return divisor
