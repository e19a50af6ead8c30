"""The network alone, view by view."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from ..arrays import as_numpy, as_tensor, like
from ..methods import MethodOptions
from ..networks.fast_unet import GREY_PEAK, HIGHEST_PEAK
from ..networks.runtime import device_of, inference
from ..networks.weights import load_network
from ..runtime.progress import Progress, silent, tracked
from ..scan import Scan

SHIPPED_WEIGHTS = "fast-unet"
BATCH_PIXELS = {"cpu": 600_000, "cuda": 12_000_000}
USUAL_SIDE = 1200
"""Views with several times this many pixels a side are binned, so that the network sees whole implants."""
COARSEST_BINNED_MM = 0.4
MOST_PICTURES = 4
"""More views than this are a scan, whatever their values, and get one look each."""
SMALL_VIEW_PIXELS = 200_000
"""Averaging over flips places edges better. Four looks at such a view cost one at a usual view."""
FLIPS = ((2,), (3,), (2, 3))
"""The axes that are flipped for each further look at a picture or a small view."""


class Unet:
    """Takes line integrals or grey levels with bone bright, of any size, with or without a geometry."""

    def __init__(self, options: MethodOptions) -> None:
        self.network = load_network(options.segmenter_weights or SHIPPED_WEIGHTS, role="segmenter")

    def segment(self, scan: Scan, progress: Progress = silent) -> np.ndarray:
        trace = np.empty(scan.projections.shape, bool)
        for views, logits in self.logits(scan, progress):
            trace[views] = as_numpy(logits > 0)
        return trace

    def logits(self, scan: Scan, progress: Progress = silent) -> Iterator[tuple[slice, np.ndarray | Tensor]]:
        """A few views at a time: which they are, and the log-odds of metal, of the kind of `scan.views`."""
        count, rows, columns = scan.projections.shape
        pixel_mm = None if scan.geometry is None else scan.geometry.pixel_at_axis
        binning = min(round(max(rows, columns) / USUAL_SIDE), rows, columns)
        binning = max(min(binning, int(COARSEST_BINNED_MM / pixel_mm)) if pixel_mm else binning, 1)
        step = max(BATCH_PIXELS[device_of(self.network).type] // (rows * columns), 1)
        binned_mm = pixel_mm and pixel_mm * binning
        pictures = _are_pictures(scan)
        cheap = pictures or rows * columns <= SMALL_VIEW_PIXELS
        flips = FLIPS if cheap and getattr(self.network, "averaged", False) else ()
        leaning = 0.0 if pictures else getattr(self.network, "leaning", 0.0)
        for first in tracked(range(0, count, step), "Finding metal", progress):
            views = slice(first, first + step)
            with inference(self.network) as device:
                batch = as_tensor(scan.views[views], device)[:, None]
                if pictures:
                    batch = batch - batch.amin((2, 3), keepdim=True)
                    batch *= GREY_PEAK / batch.amax((2, 3), keepdim=True).clamp(min=1e-30)
                if binning > 1:
                    batch = F.avg_pool2d(batch, binning, ceil_mode=True)
                logits = self._look(batch, binned_mm)
                for axes in flips:
                    logits += self._look(batch.flip(axes), binned_mm).flip(axes)
                if flips:
                    logits /= 1 + len(flips)
                logits += leaning
                if binning > 1:
                    logits = F.interpolate(logits, scale_factor=binning, mode="bilinear")
            yield views, like(logits[:, 0, :rows, :columns], scan.views)

    def _look(self, views: Tensor, pixel_mm: float | None) -> Tensor:
        return self.network.metal_logits(views, pixel_mm).float()  # type: ignore[operator]


def _are_pictures(scan: Scan) -> bool:
    """Whether these are a few displayed radiographs: the reader says so, or their grey levels do."""
    if scan.geometry is not None or len(scan.projections) > MOST_PICTURES:
        return False
    peak = scan.projections.max()
    return bool(scan.report.get("values") == "display" or peak == 1 or peak > HIGHEST_PEAK)
