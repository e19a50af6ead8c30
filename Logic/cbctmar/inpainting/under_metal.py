"""The anatomy's signal under the metal: what is measured there, less what the fitted `Metal` adds."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..metal.model import Metal
from ..metal.subsets import Subset, subsets
from ..metal.working import Views
from .local_sums import LocalSums

_SAMPLED_PIXELS = 40_000
_LOCAL_PIXELS = 500_000
_LOCAL_MM, _LOCAL_VIEWS = 8.0, 4
_USUAL_MISFIT = 0.25
"""Where the model misses by more than this, as under motion or for metal outside the grid, it counts less."""


class Evidence(NamedTuple):
    """Stacks that are 0 outside the trace. `change` is `trust` times what the fill lacks, plus noise."""

    change: Tensor
    trust: Tensor


def evidence(views: Views, filled: Tensor, trace: Tensor, metal: Metal) -> Evidence:
    """What the measurement says of a fill, weighed by the beam that got through and by the model's fit."""
    parts = subsets(views, filled, trace)
    every = Subset(views, filled, trace, slice(None), parts[0].means)
    shadow = torch.empty_like(filled)
    for part in parts:
        shadow[part.which] = metal.shadow(part)
    expected, _, clear = metal.curve(shadow.take(every.index), every.rays)
    pixels, side = trace.nonzero(), max(round(_LOCAL_MM / views.geometry.pixel_at_axis), 4)
    wide, narrow = (LocalSums(pixels, trace.shape, size) for size in ((_LOCAL_VIEWS, side, side), (2, 4, 4)))
    misfit = _locally_fitted(every.rays.added - expected, expected, every.rays.tissue, wide)
    squares, count = narrow.sums(torch.stack([misfit.square(), torch.ones_like(misfit)]))
    (variance,) = narrow.at_pixels((squares / count.clamp(min=1))[None])
    weight = clear / (clear.square() + 0.05 + variance / _USUAL_MISFIT**2)
    return Evidence(every.stack(weight * misfit), every.stack(weight * clear))


def _locally_fitted(misfit: Tensor, expected: Tensor, tissue: Tensor, cells: LocalSums) -> Tensor:
    """The misfit, less what a change of alloy or of scatter from place to place would explain."""
    metal = expected.clamp(0, 6)
    scatter = metal.expm1() * tissue.exp()
    metal, scatter = metal / _high(metal).clamp(min=0.1), scatter / _high(scatter).clamp(min=0.1)
    terms = torch.stack([metal, scatter.clamp_(max=10), metal.square(), metal * tissue])
    step = max(len(misfit) // _LOCAL_PIXELS, 1)
    weighted = terms[:, ::step] * (step / (misfit[::step].abs() + 0.1))
    products = weighted[:, None] * torch.cat([terms[:, ::step], misfit[None, ::step]])
    sums = cells.sums(products.flatten(0, 1), step).movedim(0, -1).unflatten(-1, (4, 5))
    diagonal = sums.diagonal(dim1=-2, dim2=-1)
    diagonal += 0.01 * diagonal.mean(-1, keepdim=True) + 50
    factors = torch.linalg.solve(sums[..., :4], sums[..., 4:])[..., 0]
    return misfit - (cells.at_pixels(factors.movedim(-1, 0).contiguous()) * terms).sum(0)


def _high(values: Tensor) -> Tensor:
    return values[:: max(len(values) // _SAMPLED_PIXELS, 1)].quantile(0.9)
