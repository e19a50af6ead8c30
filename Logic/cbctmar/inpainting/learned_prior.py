"""The default inpainter: what the trace hides in one view is taken from the others."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..arrays import as_numpy, as_tensor, like, on_gpu, run_beside
from ..boxes import bounding_box
from ..geometry import Geometry
from ..methods import MethodOptions, make_projector
from ..networks.runtime import inference
from ..networks.weights import load_network, role_of
from ..resampling import coarser, finer
from ..runtime.progress import Progress, renamed, silent, tracked
from ..scan import Scan
from ..tomography.upright import binning_for, lies_sideways
from .interpolation import interpolate
from .prior import prior_voxel
from .prior_search import CONTEXT, PriorSearch
from .view_filler import ViewFiller, shipped_first_guess

ROLES = {
    "prior": "volume cleaner",
    "metal-shape": "metal shaper",
    "prior-revision": "prior reviser",
    "prior-views": "view refiner",
}
"""The shipped networks, in the order of their work."""
_STEP = "Inpainting"
_REFINED_SHARE = 0.7
"""Of the last network's correction. It also guesses at scatter, which differs between scanners."""
_VIEWS_AT_ONCE, _VIEWS_AT_ONCE_ON_GPU = 2, 50


class LearnedPrior:
    """A first guess in each view, a learned prior volume, a second that also sees under the metal, and a
    network for what is left.

    All work on views binned to the prior's voxels. The fill then meets the rim at full size.
    """

    takes_tensors = True

    def __init__(self, options: MethodOptions) -> None:
        self._backend = options.backend
        self._guesser = ViewFiller(shipped_first_guess(), None)
        sources: dict[str, str | Path] = {role: name for name, role in ROLES.items()}
        if given := options.inpainter_weights:
            # A file for none of the roles is refused as the first.
            sources[role if (role := role_of(given)) in sources else ROLES["prior"]] = given
        self._cleaner, self._shaper, self._reviser, self._refiner = (
            load_network(source, role=role) for role, source in sources.items()
        )

    def inpaint(self, scan: Scan, trace: Any, progress: Progress = silent) -> Any:
        geometry, measured = scan.require_geometry(), as_tensor(scan.views)
        holes = as_tensor(trace, measured.device)
        binned, binned_holes = working_scan(scan, holes)
        if not binned_holes.any():  # Binning drops a few rows and columns at the far edges.
            return like(interpolate(measured, holes), trace)
        projector = make_projector(self._backend)
        search = PriorSearch(
            binned, binned_holes, projector, self._guesser, renamed(progress, _STEP, 0, 0.05)
        )
        search.begin(self._cleaner, renamed(progress, _STEP, 0.05, 0.4))
        search.model_metal(self._shaper, renamed(progress, _STEP, 0.4, 0.5))
        search.revise(self._reviser, renamed(progress, _STEP, 0.5, 0.85))
        estimate = refined(search, self._refiner, renamed(progress, _STEP, 0.85, 1))
        del search, binned
        estimate = estimate.mT.contiguous() if lies_sideways(geometry) else estimate
        factor = _binning(geometry)
        return like(estimate if factor == 1 else _at_full_size(estimate, factor, measured, holes), trace)


def working_scan(scan: Scan, trace: Tensor) -> tuple[Scan, Tensor]:
    """The scan and its trace as the networks know them: binned, and with the axis along the columns."""
    factor = _binning(scan.require_geometry())
    geometry, measured = scan.require_geometry().binned(factor, factor), as_tensor(scan.views)
    views = measured.new_empty(len(geometry), *geometry.shape)
    holes = torch.empty_like(views, dtype=torch.bool)

    def shrink(part: slice) -> None:
        views[part] = coarser(measured[part], (factor, factor))
        holes[part] = coarser(trace[part], (factor, factor)) > 0

    run_beside(views, shrink, _runs(views))
    if lies_sideways(geometry):
        views, holes, geometry = views.mT.contiguous(), holes.mT.contiguous(), geometry.transposed()
    return Scan(as_numpy(views), geometry, mu_water=scan.mu_water, kv=scan.kv).on(views.device.type), holes


def _binning(geometry: Geometry) -> int:
    return binning_for(prior_voxel(geometry), geometry)


def refined(search: PriorSearch, refiner: nn.Module, progress: Progress = silent) -> Tensor:
    """The search's fill, after the network has corrected each view."""
    fills, neighbours = search.filled.clone(), search.neighbours()
    with inference(refiner) as device:
        for part in tracked(_runs(fills, _VIEWS_AT_ONCE), _STEP, progress):
            views = as_tensor(neighbours[part, 1], fills.device)
            if box := bounding_box(search.trace[views].any(0), CONTEXT):
                rows, columns = map(_widened, box, search.geometry.shape)
                place = views, rows, columns
                fill = refiner(search.neighbourhoods(neighbours[part], (rows, columns)).to(device))
                fill = fills[place].lerp(fill.to(fills.device), _REFINED_SHARE)
                fills[place] = fill.where(search.trace[place], fills[place])
    return fills


def _widened(span: slice, limit: int) -> slice:
    """A span of a round length, because torch builds and keeps its kernels anew for each size."""
    length = min(-(-(span.stop - span.start) // 48) * 48, limit)
    start = min(span.start, limit - length)
    return slice(start, start + length)


def _at_full_size(estimate: Tensor, factor: int, measured: Tensor, trace: Tensor) -> Tensor:
    filled = torch.empty_like(measured)

    def fill(part: slice) -> None:
        filled[part] = measured[part]
        if box := bounding_box(trace[part], 1):
            model, views = finer(estimate[part], (1, factor, factor), box), filled[part][box]
            holes = trace[part][box]
            views.copy_((model + interpolate(views - model, holes)).where(holes, views))

    run_beside(filled, fill, _runs(filled))
    return filled


def _runs(views: Tensor, in_main_memory: int = 1) -> list[slice]:
    """A GPU needs many views at once, and a CPU's cache few."""
    step = _VIEWS_AT_ONCE_ON_GPU if on_gpu(views) else in_main_memory
    return [slice(first, first + step) for first in range(0, len(views), step)]
