"""Moving metal artifact reduction, after the outline of Hahn et al. (2018)."""

import numpy as np
from scipy import ndimage

from ...boxes import bounding_box
from ...methods import MethodOptions
from ...runtime.progress import Progress, renamed, run_threaded, silent
from ...scan import Scan
from .cmar import Cmar

REACH_MM = 2.5
"""How far the metal may lie from where the volume puts it."""
EDGE_SHARE = 0.25
"""An edge is at least this share as steep as the steep ones around the metal."""


class Mmar:
    """CMAR's trace, widened, and then cut back to the edges that each view shows within it."""

    def __init__(self, options: MethodOptions) -> None:
        self._cmar = Cmar(options)

    def segment(self, scan: Scan, progress: Progress = silent) -> np.ndarray:
        trace = self._cmar.segment(scan, renamed(progress, "Finding metal", 0, 0.7))
        reach = max(round(REACH_MM / scan.require_geometry().pixel_at_axis), 2)

        def refine(view: int) -> None:
            if box := bounding_box(trace[view], reach + 3):
                trace[view][box] = refined(scan.projections[view][box], trace[view][box], reach)

        run_threaded(refine, range(len(trace)), "", renamed(progress, "Finding metal", 0.7, 1))
        return trace


def refined(view: np.ndarray, coarse: np.ndarray, reach: int) -> np.ndarray:
    """What the Sobel edges within `reach` pixels of a coarse mask enclose."""
    around = ndimage.maximum_filter(coarse, 2 * reach + 1)
    # However the metal moved, it covers this. It also closes outlines that the detector's edge cuts.
    core = ndimage.minimum_filter(coarse, reach + 1)
    slope = np.hypot(ndimage.sobel(view, 0), ndimage.sobel(view, 1))
    edges = around & (slope > EDGE_SHARE * np.percentile(slope[around], 97))
    closed = ndimage.minimum_filter(ndimage.maximum_filter(edges | core, 3), 3)
    filled = ndimage.binary_fill_holes(closed) & around
    # Sobel's response reaches one pixel beyond the metal.
    return ndimage.binary_erosion(filled, border_value=1)
