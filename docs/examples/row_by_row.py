"""An inpainter of one's own: a straight line across the trace in each detector row.

cbctmar compare demo/scan -o compared --inpainter auto row_by_row:RowByRow
"""

import numpy as np

from cbctmar import Scan
from cbctmar.runtime.progress import Progress


class RowByRow:
    def inpaint(self, scan: Scan, trace: np.ndarray, progress: Progress) -> np.ndarray:
        """`trace` is boolean [view, row, column], and only its pixels may change."""
        views = scan.projections  # These are line integrals, in a copy that is ours to write to.
        for done, (view, holes) in enumerate(zip(views, trace, strict=True), 1):
            full = holes.all(axis=1)
            for row in np.flatnonzero(holes.any(axis=1) & ~full):
                bridge(view[row], holes[row])
            if full.any():  # A row that is all metal is filled from above and below.
                for column in view.T:
                    bridge(column, full)
            progress("Filling row by row", done / len(views))
        return views


def bridge(line: np.ndarray, hole: np.ndarray) -> None:
    """Replace the values in the hole by a straight line between its two sides."""
    known = np.flatnonzero(~hole)
    line[hole] = np.interp(np.flatnonzero(hole), known, line[known])
