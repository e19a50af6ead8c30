"""The inpainters of Fan et al. 2023, which look at one view at a time."""

from typing import cast

import numpy as np

from ...errors import InputError
from ...methods import MethodOptions
from ...networks.view_inpainter import ViewInpainter
from ...networks.weights import load_network
from ...runtime.progress import Progress, silent
from ...scan import Scan
from ..view_filler import ViewFiller


class SingleView:
    """Needs no geometry, and never reads the values under the trace."""

    name: str

    def __init__(self, options: MethodOptions) -> None:
        source = options.inpainter_weights or self.name
        network = cast(ViewInpainter, load_network(source, role="single-view inpainter"))
        if network.method != self.name:
            raise InputError(f"{source} holds weights for the inpainter {network.method}, not {self.name}.")
        self._filler = ViewFiller.around(network)

    def inpaint(self, scan: Scan, trace: np.ndarray, progress: Progress = silent) -> np.ndarray:
        return self._filler.inpaint(scan, trace, progress)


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
