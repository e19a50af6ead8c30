"""A scan at the size on which the metal and the anatomy are modelled."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ..arrays import Array, as_tensor, on_gpu, run_beside
from ..boxes import bounding_box
from ..calibration.hounsfield import water_attenuation
from ..geometry import Geometry
from ..inpainting.interpolation import interpolate
from ..inpainting.prior import prior_voxel
from ..methods import Projector
from ..resampling import coarser, finer
from ..scan import Scan
from ..tomography.upright import binning_for, lies_sideways

_VIEWS_AT_ONCE_ON_GPU = 50


@dataclass(frozen=True, eq=False)
class Views:
    """Measured line integrals, with all that is needed to go between them and a volume."""

    measured: Tensor
    geometry: Geometry
    water: float
    projector: Projector

    @classmethod
    def of(cls, scan: Scan, projector: Projector) -> Views:
        water = water_attenuation(scan, projector)
        return cls(as_tensor(scan.views), scan.require_geometry(), water, projector)

    def __getitem__(self, views: slice) -> Views:
        return Views(self.measured[views], self.geometry[views], self.water, self.projector)

    def some(self, most: int) -> slice:
        """At most so many of the views, evenly spread."""
        return slice(None, None, -(-len(self.geometry) // most))


class Working:
    """`views` are the scan's `full` views as the networks know them: binned, with the axis upright."""

    def __init__(self, full: Views) -> None:
        self.full = full
        self._factor = binning_for(prior_voxel(full.geometry), full.geometry)
        self._sideways = lies_sideways(full.geometry)
        geometry = full.geometry.binned(self._factor, self._factor)
        geometry = geometry.transposed() if self._sideways else geometry
        self.views = Views(self.binned(full.measured), geometry, full.water, full.projector)

    def binned(self, stack: Array) -> Tensor:
        """A stack of the scan at the working size. A pixel of a trace is true if any of its parts is."""
        large, factor = as_tensor(stack, self.full.measured.device), self._factor
        small = large
        if factor > 1:
            small = large.new_empty(len(large), *(side // factor for side in large.shape[1:]))

            def shrink(part: slice) -> None:
                small[part] = coarser(large[part], (factor, factor))

            run_beside(small, shrink, _runs(small))
        return small.mT.contiguous() if self._sideways else small

    def enlarged_trace(self, trace: Tensor) -> Tensor:
        """A trace of the working size at the scan's."""
        trace = trace.mT if self._sideways else trace
        for axis in (1, 2):
            places = torch.arange(self.full.measured.shape[axis], device=trace.device) // self._factor
            trace = trace.index_select(axis, places.clamp_(max=trace.shape[axis] - 1))
        return trace

    def enlarged_fill(self, fill: Tensor, trace: Tensor) -> Tensor:
        """The scan's views with `trace` filled from a fill of the working size, so that it meets the rim."""
        fill, measured = fill.mT.contiguous() if self._sideways else fill, self.full.measured
        if self._factor == 1:
            return fill
        filled = torch.empty_like(measured)

        def enlarge(part: slice) -> None:
            filled[part] = measured[part]
            if box := bounding_box(trace[part], 1):
                model, views = finer(fill[part], (1, self._factor, self._factor), box), filled[part][box]
                holes = trace[part][box]
                views.copy_((model + interpolate(views - model, holes)).where(holes, views))

        run_beside(filled, enlarge, _runs(filled))
        return filled


def _runs(views: Tensor) -> list[slice]:
    """A GPU needs many views at once, and a CPU's cache few."""
    step = _VIEWS_AT_ONCE_ON_GPU if on_gpu(views) else 1
    return [slice(first, first + step) for first in range(0, len(views), step)]
