"""The traced rays of a scan, a few views at a time, as the fit takes them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..grid import Grid
from ..tomography.operator import Operator
from . import tuning
from .curve import Rays
from .working import Views


class Subset:
    """Some views, spread round the orbit. `rays` has one entry for each of their traced pixels."""

    def __init__(
        self, views: Views, filled: Tensor, trace: Tensor, which: slice, means: Tensor | None = None
    ) -> None:
        self.which, self._views, self._shape = which, views[which], trace[which].shape
        self.index = trace[which].flatten().nonzero()[:, 0]
        tissue, sparse = filled[which].take(self.index), filled[which, ::4, ::4].clamp(min=0)
        # A ray scatters in proportion to its path, and what it scatters is attenuated as it is.
        glow = ((sparse * torch.exp(-sparse)).mean((1, 2)) + 1e-4).log()[self.index // trace[0].numel()]
        self.means = torch.stack([tissue.mean(), glow.mean()]).nan_to_num() if means is None else means
        added = self._views.measured.take(self.index) - tissue
        self.rays = Rays(added, (tissue - self.means[0]).clamp_(-4, 4), (glow - self.means[1]).clamp_(-4, 4))
        self._operators: dict[Grid, tuple[Operator, tuple[slice, ...]]] = {}

    def stack(self, values: Tensor, rest: float = 0.0) -> Tensor:
        """Whole views with these values in the trace."""
        return values.new_full(self._shape, rest).put_(self.index, values)

    def projected(self, volumes: Sequence[Tensor], grids: Sequence[Grid]) -> Tensor:
        """Whole views of the sum of some volumes."""
        views = self.rays.added.new_zeros(self._shape)
        for volume, (operator, window) in zip(volumes, map(self._operator, grids), strict=True):
            views[window] += operator(volume)
        return views

    def back(self, views: Tensor, grids: Sequence[Grid]) -> list[Tensor]:
        return [operator.back(views[window]) for operator, window in map(self._operator, grids)]

    def _operator(self, grid: Grid) -> tuple[Operator, tuple[slice, ...]]:
        if grid not in self._operators:
            whole = Operator(self._views.geometry, grid, self._views.projector)
            window = whole.window()
            self._operators[grid] = whole.on_pixels(window), (slice(None), *window)
        return self._operators[grid]


def subsets(views: Views, filled: Tensor, trace: Tensor) -> list[Subset]:
    """All the views, in an order in which each subset lies far from the one before."""
    count = max(len(filled) // tuning.VIEWS_A_STEP, 1)
    golden = np.argsort(np.arange(count) * 0.618 % 1).tolist()
    first = Subset(views, filled, trace, slice(0, None, count))
    return [first, *(Subset(views, filled, trace, slice(at, None, count), first.means) for at in golden[1:])]
