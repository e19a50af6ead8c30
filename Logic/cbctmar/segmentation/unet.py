"""The network alone, view by view."""

from collections.abc import Iterator

import numpy as np
import torch
from torch.nn import functional as F

from ..methods import MethodOptions
from ..networks.runtime import inference
from ..networks.weights import load_network
from ..progress import Progress, silent, tracked
from ..scan import Scan

SHIPPED_WEIGHTS = "fast-unet"
BATCH_PIXELS = 600_000
USUAL_SIDE = 1200
"""Views with several times this many pixels a side are binned, so that the network sees whole implants."""
COARSEST_BINNED_MM = 0.4


class Unet:
    """Takes line integrals or grey levels with bone bright, of any size, with or without a geometry."""

    def __init__(self, options: MethodOptions) -> None:
        self.network = load_network(options.segmenter_weights or SHIPPED_WEIGHTS, role="segmenter")

    def segment(self, scan: Scan, progress: Progress = silent) -> np.ndarray:
        trace = np.empty(scan.projections.shape, bool)
        for views, logits in self.logits(scan, progress):
            np.greater(logits, 0, out=trace[views])
        return trace

    def logits(self, scan: Scan, progress: Progress = silent) -> Iterator[tuple[slice, np.ndarray]]:
        """A few views at a time: which they are, and the log-odds of metal in each of their pixels."""
        count, rows, columns = scan.projections.shape
        pixel_mm = None if scan.geometry is None else scan.geometry.pixel_at_axis
        binning = min(round(max(rows, columns) / USUAL_SIDE), rows, columns)
        binning = max(min(binning, int(COARSEST_BINNED_MM / pixel_mm)) if pixel_mm else binning, 1)
        step = max(BATCH_PIXELS // (rows * columns), 1)
        for first in tracked(range(0, count, step), "Finding metal", progress):
            views = slice(first, first + step)
            with inference(self.network) as device:
                batch = torch.tensor(scan.projections[views, None], device=device)
                if binning > 1:
                    batch = F.avg_pool2d(batch, binning, ceil_mode=True)
                logits = self.network.metal_logits(batch, pixel_mm and pixel_mm * binning).float()  # type: ignore[operator]
                if binning > 1:
                    logits = F.interpolate(logits, scale_factor=binning, mode="bilinear")
            yield views, logits[:, 0, :rows, :columns].cpu().numpy()
