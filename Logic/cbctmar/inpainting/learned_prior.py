"""The default inpainter: what the trace hides in one view is taken from the others."""

import numpy as np
import torch

from ..boxes import bounding_box
from ..methods import MethodOptions, make_projector
from ..networks.runtime import inference
from ..networks.weights import load_network
from ..progress import Progress, renamed, run_threaded, silent, tracked
from ..reconstruction.upright import binning_for
from ..resampling import coarser, finer
from ..scan import Scan
from .interpolation import interpolated_view
from .nmar import Nmar
from .prior import prior_voxel
from .prior_search import PriorSearch
from .view_filler import ViewFiller, shipped_first_guess

_NMAR_SHARE = 0.3
"""The networks tend to overshoot a bone's contrast and NMAR to fall short, so a blend beats both."""
_STEP = "Inpainting"


class LearnedPrior:
    """A first guess in each view, a learned prior volume made from those, and a network for what is left.

    All work on views binned to the prior's voxels. The fill then meets the rim at full size.
    """

    def __init__(self, options: MethodOptions) -> None:
        self._backend, self._nmar = options.backend, Nmar(options)
        self._cleaner = load_network(options.inpainter_weights or "prior", role="volume cleaner")
        self._refiner = load_network("prior-views", role="view refiner")
        self._guesser = ViewFiller(shipped_first_guess(), None)

    def inpaint(self, scan: Scan, trace: np.ndarray, progress: Progress = silent) -> np.ndarray:
        geometry = scan.require_geometry()
        if not trace.any():
            return scan.projections.copy()
        factor = binning_for(prior_voxel(geometry), geometry)
        binned, binned_trace = _binned(scan, trace, factor)
        projector = make_projector(self._backend)
        search = PriorSearch(binned, binned_trace, projector, self._guesser, renamed(progress, _STEP, 0, 0.2))
        search.improve(self._cleaner, renamed(progress, _STEP, 0.2, 0.7))
        estimate = self._refined(search, renamed(progress, _STEP, 0.7, 0.8))
        del search
        classical = self._nmar.inpaint(binned, binned_trace, renamed(progress, _STEP, 0.8, 1))
        estimate[binned_trace] += _NMAR_SHARE * (classical[binned_trace] - estimate[binned_trace])
        del classical, binned
        return estimate if factor == 1 else _at_full_size(estimate, factor, scan.projections, trace)

    def _refined(self, search: PriorSearch, progress: Progress) -> np.ndarray:
        refined = search.filled.copy()
        with inference(self._refiner) as device:
            for box, views in tracked(search.neighbourhoods(), _STEP, progress):
                fill = self._refiner(torch.from_numpy(search.neighbourhood(box, views))[None].to(device))
                np.copyto(refined[views[1], *box], fill[0].cpu().numpy(), where=search.trace[views[1], *box])
        return refined


def _binned(scan: Scan, trace: np.ndarray, factor: int) -> tuple[Scan, np.ndarray]:
    if factor == 1:
        return scan, trace
    geometry = scan.require_geometry().binned(factor, factor)
    views = np.empty((len(geometry), *geometry.shape), np.float32)
    holes = np.empty(views.shape, bool)

    def shrink(index: int) -> None:
        views[index] = coarser(scan.projections[index], (factor, factor))
        holes[index] = coarser(trace[index], (factor, factor)) > 0

    run_threaded(shrink, range(len(views)))
    return Scan(views, geometry, mu_water=scan.mu_water, kv=scan.kv), holes


def _at_full_size(estimate: np.ndarray, factor: int, measured: np.ndarray, trace: np.ndarray) -> np.ndarray:
    filled = np.empty_like(measured)

    def fill(index: int) -> None:
        filled[index] = measured[index]
        if box := bounding_box(trace[index], 1):
            model, holes = finer(estimate[index], (factor, factor), box), trace[index][box]
            misfit = interpolated_view(measured[index][box] - model, holes)
            np.copyto(filled[index][box], model + misfit, where=holes)

    run_threaded(fill, range(len(filled)))
    return filled
