"""The inpainters of Fan et al. 2023, which look at one view at a time."""

from typing import cast

import numpy as np

from ..errors import InputError
from ..methods import MethodOptions
from ..networks.view_inpainter import ViewInpainter
from ..networks.weights import load_network
from ..progress import Progress, silent, tracked
from ..reconstruction.upright import squared_up
from ..scan import Scan
from .interpolation import interpolate
from .tiles import binning, refine

ROLE = "single-view inpainter"
CHUNK_PIXELS = 2_000_000


class SingleView:
    """Needs no geometry, and never reads the values under the trace."""

    name: str

    def __init__(self, options: MethodOptions) -> None:
        source = options.inpainter_weights or self.name
        self.network = cast(ViewInpainter, load_network(source, role=ROLE))
        if self.network.method != self.name:
            raise InputError(
                f"{source} holds weights for the inpainter {self.network.method}, not {self.name}."
            )

    def inpaint(self, scan: Scan, trace: np.ndarray, progress: Progress = silent) -> np.ndarray:
        return fill_views(self.network, scan, trace, progress)


def fill_views(
    network: ViewInpainter, scan: Scan, trace: np.ndarray, progress: Progress = silent
) -> np.ndarray:
    """A copy of the projections with the trace interpolated and then corrected by the network."""
    filled = scan.projections.copy()
    views, pixel_at_axis = filled, None
    if scan.geometry is not None:
        # The networks have learned which way limbs run.
        views, trace = (squared_up(stack, scan.geometry)[0] for stack in (filled, trace))
        pixel_at_axis = scan.geometry.pixel_at_axis
    factor = binning(network.pixel_mm, pixel_at_axis, views.shape[1:])
    with_metal = np.flatnonzero(trace.any(axis=(1, 2)))
    step = max(CHUNK_PIXELS // views[0].size, 1)
    for first in tracked(range(0, len(with_metal), step), "Filling the trace", progress):
        chosen = with_metal[first : first + step]
        mask = np.ascontiguousarray(trace[chosen])
        chunk = interpolate(np.ascontiguousarray(views[chosen]), mask)
        refine(network, chunk, mask, factor=factor)
        views[chosen] = chunk
    return filled


class Mpn(SingleView):
    name = "mpn"


class GatedMpn(SingleView):
    name = "mpn-gated"


class VitCnn(SingleView):
    name = "vit-cnn"


class Swin(SingleView):
    name = "swin"


class SwinSe(SingleView):
    name = "swin-se"


class SwinNe(SingleView):
    name = "swin-ne"
