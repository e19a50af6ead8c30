"""The anatomy's signal under the metal: what is measured there, less a model of the metal.

The model is a volume of metal and a curve from its path lengths to the attenuation that it adds. The curve is
fitted to the scan itself, so it needs neither the spectrum, nor the alloy, nor the scatter.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ..boxes import bounding_box
from ..geometry import Geometry
from ..grid import Grid
from ..methods import Projector
from ..runtime.progress import Progress, silent, tracked
from ..tomography.fdk import fdk
from .local_sums import LocalSums
from .prior import projected_around

_SATURATING_MM = (0.7, 2.0, 5.0, 14.0, 40.0)
"""The curve is a sum of terms that level off after so much metal."""
_FITTED_PIXELS = 40_000
_LOCAL_PIXELS = 500_000
_LOCAL_MM, _LOCAL_VIEWS = 8.0, 4
_SHAPE_ROUNDS = 4
_USUAL_MISFIT = 0.25
"""Where the model misses by more than this, as under motion or for metal outside the grid, it counts less."""


class Evidence(NamedTuple):
    """Stacks that are 0 outside the trace. `change` is `trust` times what the fill lacks, plus noise."""

    change: Tensor
    trust: Tensor


class _Fit(NamedTuple):
    misfit: Tensor
    per_mm: Tensor
    """How fast the measurement grows with the metal's path."""
    gain: Tensor
    """How fast it grows with the anatomy's line integral: 1 with no metal, 0 where no beam gets through."""


class UnderMetal:
    """`metal` is a rough share of metal in each voxel. It is sharpened in place to explain the views."""

    def __init__(
        self,
        measured: Tensor,
        trace: Tensor,
        fill: Tensor,
        metal: Tensor,
        geometry: Geometry,
        grid: Grid,
        projector: Projector,
        progress: Progress = silent,
    ) -> None:
        self._shape, pixels = trace.shape, trace.nonzero()
        self._index = (pixels[:, 0] * self._shape[1] + pixels[:, 1]) * self._shape[2] + pixels[:, 2]
        self._measured = measured.take(self._index)
        side = max(round(_LOCAL_MM / geometry.pixel_at_axis), 4)
        self._wide = LocalSums(pixels, self._shape, (_LOCAL_VIEWS, side, side))
        self._narrow = LocalSums(pixels, self._shape, (2, 4, 4))
        self._path = torch.zeros_like(self._measured)
        if box := bounding_box(metal > 0.3, 2):
            metal, grid = metal[box], grid.cropped(box)
            free = functional.max_pool3d(metal[None], 3, 1, 1)[0] > 0.3
            for remaining in tracked(range(_SHAPE_ROUNDS, -1, -1), "Modelling the metal", progress):
                paths = torch.zeros_like(measured)
                for part, path in projected_around(trace, metal, grid, geometry, projector):
                    paths[part] = path
                self._path = paths.take(self._index).clamp_(min=0)
                del paths
                if remaining:
                    metal += free * fdk(self._missing_metal(fill), geometry, grid, projector, masked=False)

    def evidence(self, fill: Tensor) -> Evidence:
        misfit, _, gain = self._fit(fill)
        squares, count = self._narrow.sums(torch.stack([misfit.square(), torch.ones_like(misfit)]))
        (variance,) = self._narrow.at_pixels((squares / count.clamp(min=1))[None])
        weight = gain / (gain.square() + 0.05 + variance / _USUAL_MISFIT**2)
        return Evidence(self._stack(weight * misfit), self._stack(weight * gain))

    def _missing_metal(self, fill: Tensor) -> Tensor:
        """The path lengths that would remove the misfit, damped where the curve is flat."""
        misfit, per_mm, _ = self._fit(fill)
        steep = 0.4 * _high(per_mm[self._path >= self._path.max().clamp(max=0.5)])
        return self._stack(1.3 * misfit.clamp(-1, 1) * per_mm / (per_mm.square() + steep.square() + 1e-4))

    def _fit(self, fill: Tensor) -> _Fit:
        tissue = fill.take(self._index)
        added = self._measured - tissue
        tissue = (tissue - tissue.mean()).clamp_(-4, 4)
        lengths = tissue.new_tensor(_SATURATING_MM)
        left = torch.exp(self._path / -lengths[:, None])
        some = slice(None, None, max(len(added) // _FITTED_PIXELS, 1))
        curve = _curve(1 - left[:, some], tissue[some], added[some])
        plain, linear, square = curve.sum(1, keepdim=True) - curve @ left
        slopes = (curve / lengths) @ left
        expected = plain + tissue * (linear + tissue * square)
        return _Fit(
            self._locally_fitted(added - expected, expected, tissue),
            slopes[0] + tissue * (slopes[1] + tissue * slopes[2]),
            (1 + linear + 2 * tissue * square).clamp_(0, 1),
        )

    def _locally_fitted(self, misfit: Tensor, expected: Tensor, tissue: Tensor) -> Tensor:
        """The misfit, less what a change of alloy or of scatter from place to place would explain."""
        metal = expected.clamp(0, 6)
        scatter = metal.expm1() * tissue.exp()
        metal, scatter = metal / _high(metal).clamp(min=0.1), scatter / _high(scatter).clamp(min=0.1)
        terms = torch.stack([metal, scatter.clamp_(max=10), metal.square(), metal * tissue])
        step = max(len(misfit) // _LOCAL_PIXELS, 1)
        weighted = terms[:, ::step] * (step / (misfit[::step].abs() + 0.1))
        products = weighted[:, None] * torch.cat([terms[:, ::step], misfit[None, ::step]])
        sums = self._wide.sums(products.flatten(0, 1), step).movedim(0, -1).unflatten(-1, (4, 5))
        diagonal = sums.diagonal(dim1=-2, dim2=-1)
        diagonal += 0.01 * diagonal.mean(-1, keepdim=True) + 50
        factors = torch.linalg.solve(sums[..., :4], sums[..., 4:])[..., 0]
        return misfit - (self._wide.at_pixels(factors.movedim(-1, 0).contiguous()) * terms).sum(0)

    def _stack(self, values: Tensor) -> Tensor:
        return values.new_zeros(self._shape).put_(self._index, values)


def _curve(levels: Tensor, tissue: Tensor, added: Tensor) -> Tensor:
    """[power of the tissue's line integral, term]: the factors with the least absolute error."""
    terms = torch.cat([levels, levels * tissue, levels * tissue.square()]).double()
    weights = torch.ones_like(terms[0])
    ridge = torch.diag(terms.new_tensor([1e-6, 1e-4, 1e-2]).repeat_interleave(len(levels))) * len(added)
    for _ in range(3):
        factors = torch.linalg.solve((terms * weights) @ terms.T + ridge, (terms * weights) @ added.double())
        weights = 1 / ((factors @ terms - added).abs() + 0.02)
    return factors.float().unflatten(0, (3, -1))


def _high(values: Tensor) -> Tensor:
    return values[:: max(len(values) // _FITTED_PIXELS, 1)].quantile(0.9)
