"""The stages between a scan and its fill from a learned prior, shared by inpainting and training."""

import numpy as np
from torch import Tensor, nn

from ..arrays import as_numpy, as_tensor
from ..boxes import bounding_box
from ..metal.model import Metal
from ..metal.working import Views
from ..networks.first_guess import FirstGuess
from ..networks.slabs import run_in_slabs
from ..resampling import finer
from ..runtime.progress import Progress, renamed, silent, tracked
from ..scan import Scan
from ..tomography.operator import Box, Operator
from .interpolation import interpolate
from .prior import is_truncated, prior_grid, projected_around
from .under_metal import evidence
from .view_filler import ViewFiller

WHOLE: Box = (slice(None),) * 3


class PriorSearch:
    """Call `begin` and then `revise`. Volumes are in units of water's attenuation.

    `filled` is the best fill so far. All data stay where the views are.
    """

    def __init__(self, views: Views, trace: Tensor, guesser: FirstGuess) -> None:
        self._views, self._trace = views, trace
        guess = ViewFiller(guesser, None).inpaint(
            Scan(as_numpy(views.measured), views.geometry), as_numpy(trace)
        )
        self.filled = as_tensor(guess, trace.device)
        grid = prior_grid(trace, views.geometry, truncated=is_truncated(self.filled, views.geometry))
        self._operator = Operator(views.geometry, grid, views.projector)

    def reconstructed(self, stack: Tensor, box: Box = WHOLE) -> Tensor:
        return self._operator.on_voxels(box).fdk(stack).div_(self._views.water)

    def first_volumes(self, progress: Progress = silent) -> list[Tensor]:
        """What a `VolumeCleaner` takes."""
        stacks = self.filled, interpolate(self._views.measured, self._trace), self._views.measured
        volumes = [self.reconstructed(stack) for stack in tracked(stacks, "Reconstructing", progress)]
        return [*volumes, self._operator[::2].hidden(self._trace[::2])]

    def begin(self, cleaner: nn.Module, progress: Progress = silent) -> None:
        """Make a first prior, and fill the trace from it."""
        volumes = self.first_volumes(renamed(progress, "", 0, 0.5))
        self._guessed, _, self._uncorrected, self._hidden = volumes
        self._fill_from(run_in_slabs(cleaner, volumes, renamed(progress, "", 0.5, 1)))

    def second_volumes(self, metal: Metal, box: Box = WHOLE, progress: Progress = silent) -> list[Tensor]:
        """What a `PriorReviser` takes."""
        change, trust = evidence(self._views, self.filled, self._trace, metal)
        grid = self._operator.grid.cropped(box)
        recovered = Operator(self._views.geometry, grid.coarser(2), self._views.projector)[::2].hidden(
            trust[::2]
        )
        return [
            self._prior[box],
            *(self.reconstructed(stack, box) for stack in tracked((self.filled, change), "", progress)),
            *(volume[box] for volume in (self._guessed, self._uncorrected, self._hidden)),
            finer(recovered, (2, 2, 2), [slice(0, side) for side in grid.shape]),
            metal.share(grid, self.filled.device),
        ]

    def revise(self, reviser: nn.Module, metal: Metal, box: Box = WHOLE, progress: Progress = silent) -> None:
        """Correct a box of the prior with the signal under the metal, and fill the trace from it again."""
        volumes = self.second_volumes(metal, box, renamed(progress, "", 0, 0.3))
        self._prior[box] = run_in_slabs(reviser, volumes, renamed(progress, "", 0.3, 1))
        del volumes
        self._fill_from(self._prior)

    def around(self, metal: Metal, voxels: int) -> Box | None:
        """The box round the metal. Metal outside the field hides edges all over it."""
        if any(piece.far for piece in metal.pieces):
            return WHOLE
        return bounding_box(metal.share(self._operator.grid, self.filled.device) > 0.3, voxels)

    def _fill_from(self, prior: Tensor) -> None:
        """The fill is the prior's projection, plus the interpolated misfit at the rim."""
        grid, views = self._operator.grid, self._views
        x, y, _ = grid.axes()
        scale = np.where(np.hypot(x, y) < x.max(), np.float32(views.water), np.float32(0))
        self._prior, mu = prior, prior * as_tensor(scale, prior.device)
        self.filled = views.measured.clone()
        for box, model in projected_around(self._trace, mu, grid, views.geometry, views.projector):
            estimate = model + interpolate(views.measured[box] - model, self._trace[box])
            self.filled[box] = estimate.where(self._trace[box], views.measured[box])
