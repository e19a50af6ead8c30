"""The default inpainter: what the trace hides in one view comes from the others, and from under the metal."""

from typing import Any

from torch import Tensor

from ..arrays import as_tensor, like
from ..metal import tuning
from ..metal.finding import find_metal
from ..metal.model import Metal
from ..metal.networks import Networks
from ..metal.working import Views, Working
from ..methods import MethodOptions, make_projector
from ..runtime.progress import Progress, renamed, silent
from ..scan import Scan
from .interpolation import interpolate
from .prior_search import PriorSearch

_STEP = "Inpainting"


class LearnedPrior:
    """`learned_fill` for a trace alone. `correct` calls that itself, with the metal that it has fitted."""

    takes_tensors = True

    def __init__(self, options: MethodOptions) -> None:
        self._backend, self._networks = options.backend, Networks(options)

    def inpaint(self, scan: Scan, trace: Any, progress: Progress = silent) -> Any:
        work = Working(Views.of(scan, make_projector(self._backend)))
        holes = as_tensor(trace, work.full.measured.device)
        metal = find_metal(work.views, work.binned(holes), self._networks, renamed(progress, _STEP, 0, 0.2))
        return like(learned_fill(work, holes, metal, self._networks, renamed(progress, _STEP, 0.2, 1)), trace)


def learned_fill(
    work: Working, holes: Tensor, metal: Metal, networks: Networks, progress: Progress
) -> Tensor:
    """The scan's views with the holes filled from a prior volume, which two networks estimate in turn."""
    binned = work.binned(holes)
    if not binned.any():  # Binning drops a few rows and columns at the far edges.
        return interpolate(work.full.measured, holes)
    search = PriorSearch(work.views, binned, networks.guesser)
    search.begin(networks.cleaner, renamed(progress, _STEP, 0, 0.4))
    search.revise(networks.reviser, metal, progress=renamed(progress, _STEP, 0.4, 0.8))
    # The network takes only a part of a weak signal at once, so a lesion beside the metal needs two looks.
    if box := search.around(metal, tuning.SECOND_LOOK_VOXELS):
        search.revise(networks.reviser, metal, box, renamed(progress, _STEP, 0.8, 1))
    return work.enlarged_fill(search.filled, holes)
