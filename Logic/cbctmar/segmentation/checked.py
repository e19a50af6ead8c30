"""The default segmenter: the network's marks, checked and completed by the metal that is fitted to them."""

import logging

import numpy as np
from torch import Tensor

from ..arrays import as_numpy, as_tensor
from ..errors import InputError
from ..geometry import Geometry
from ..metal.finding import find_metal, overlooked
from ..metal.model import Metal
from ..metal.networks import Networks
from ..metal.tracing import completed
from ..metal.working import Views, Working
from ..methods import MethodOptions, make_projector
from ..runtime.progress import Progress, silent
from ..scan import Scan
from ..tomography.field_of_view import Coverage
from .unet import Unet

logger = logging.getLogger(__name__)

FEWEST_VIEWS, SHORTEST_ARC_DEG = 16, 90
"""With less, the views do not fix the metal's place in space."""


class Checked:
    def __init__(self, options: MethodOptions) -> None:
        self._unet, self._backend = Unet(options), options.backend
        self._networks = Networks(options, own_weights=False)

    def segment(self, scan: Scan, progress: Progress = silent) -> np.ndarray:
        if scan.geometry is None or not _surrounds(scan.geometry):
            logger.info("There are not enough views from known directions to check the network's marks.")
            return self._unet.segment(scan, progress)
        work = Working(Views.of(scan, make_projector(self._backend)))
        return as_numpy(self.trace_and_metal(scan, work, self._networks, progress)[0])

    def trace_and_metal(
        self, scan: Scan, work: Working, networks: Networks, progress: Progress
    ) -> tuple[Tensor, Metal]:
        marks = as_tensor(self._unet.segment(scan, progress), work.full.measured.device)
        binned = work.binned(marks)
        metal = find_metal(work.views, binned | overlooked(work.views, binned), networks, progress)
        return completed(work, marks, metal), metal


def _surrounds(geometry: Geometry) -> bool:
    try:
        return len(geometry) >= FEWEST_VIEWS and np.degrees(Coverage.of(geometry).arc) >= SHORTEST_ARC_DEG
    except InputError:  # No orbit about the z axis, so nothing can be reconstructed.
        return False
