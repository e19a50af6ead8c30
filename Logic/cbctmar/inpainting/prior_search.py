"""The stages between a scan and its fill from a learned prior, shared by inpainting and training."""

import numpy as np
import torch
from torch import Tensor, nn

from ..arrays import as_numpy, as_tensor
from ..boxes import bounding_box
from ..calibration.hounsfield import water_attenuation
from ..methods import Inpainter, Projector
from ..networks.slabs import run_in_slabs
from ..resampling import finer
from ..runtime.progress import Progress, renamed, silent, tracked
from ..scan import Scan
from ..tomography.fdk import fdk
from ..tomography.field_of_view import Coverage
from ..tomography.shadows import hidden_share
from .interpolation import interpolate
from .prior import is_truncated, prior_grid, projected_around
from .under_metal import UnderMetal

CONTEXT = 16
"""Pixels around the trace in which the prior is projected."""
_NEIGHBOUR_DEG = 3.0
_AROUND_METAL = 16
"""Voxels."""

Box = tuple[slice, ...]
WHOLE: Box = (slice(None),) * 3


class PriorSearch:
    """Call `begin`, `model_metal` and `revise` in turn. Volumes are in units of water's attenuation.

    `guess` is the scan filled view by view. `filled` is the best fill so far, and `model` the projection of
    the prior that it came from. All stay where the scan's views are.
    """

    def __init__(
        self,
        scan: Scan,
        trace: Tensor,
        projector: Projector,
        guesser: Inpainter,
        progress: Progress = silent,
    ) -> None:
        self.measured, self.trace, self.geometry = as_tensor(scan.views), trace, scan.require_geometry()
        self._projector, self._water = projector, water_attenuation(scan, projector)
        guess = guesser.inpaint(scan, as_numpy(trace), progress)
        self.guess = self.model = self.filled = as_tensor(guess, self.measured.device)
        self.grid = prior_grid(trace, self.geometry, truncated=is_truncated(guess, self.geometry))

    def reconstructed(self, views: Tensor, box: Box = WHOLE) -> Tensor:
        mu = fdk(views, self.geometry, self.grid.cropped(box), self._projector, masked=False)
        mu /= self._water
        return mu

    def first_volumes(self, progress: Progress = silent) -> list[Tensor]:
        """What a `VolumeCleaner` takes."""
        stacks = self.guess, interpolate(self.measured, self.trace), self.measured
        volumes = [self.reconstructed(views) for views in tracked(stacks, "Reconstructing", progress)]
        return [*volumes, hidden_share(self.trace, self.geometry, self.grid, self._projector)]

    def begin(self, cleaner: nn.Module, progress: Progress = silent) -> None:
        """Make a first prior, and fill the trace from it."""
        volumes = self.first_volumes(renamed(progress, "", 0, 0.5))
        self._guessed, _, self._uncorrected, self._hidden = volumes
        self._fill_from(run_in_slabs(cleaner, volumes, renamed(progress, "", 0.5, 1)))

    def model_metal(self, shaper: nn.Module, progress: Progress = silent) -> None:
        """Outline the metal, and fit what it adds to the views."""
        self._metal = torch.zeros_like(self._prior)
        if box := bounding_box(self._hidden > 0.5, 6):
            logits = run_in_slabs(shaper, [self._uncorrected[box], self._prior[box], self._hidden[box]])
            self._metal[box] = logits.sigmoid_() * (self._hidden[box] > 0.3)
        self._under = UnderMetal(
            self.measured,
            self.trace,
            self.filled,
            self._metal,
            self.geometry,
            self.grid,
            self._projector,
            progress,
        )
        self._evidence = self._under.evidence(self.filled)

    def second_volumes(self, box: Box = WHOLE, progress: Progress = silent) -> list[Tensor]:
        """What a `PriorReviser` takes."""
        (change, trust), grid = self._evidence, self.grid.cropped(box)
        recovered = hidden_share(trust[::2], self.geometry[::2], grid.coarser(2), self._projector)
        stacks = tracked((self.filled, change), "Reconstructing", progress)
        return [
            self._prior[box],
            *(self.reconstructed(views, box) for views in stacks),
            *(volume[box] for volume in (self._guessed, self._uncorrected, self._hidden)),
            finer(recovered, (2, 2, 2), [slice(0, side) for side in grid.shape]),
            self._metal[box],
        ]

    def revise(self, reviser: nn.Module, progress: Progress = silent) -> None:
        """Correct the prior with the signal under the metal, and fill the trace from it again.

        The network takes only part of that signal on trust, so it gets a second look around the metal.
        """
        boxes = [(WHOLE, renamed(progress, "", 0, 0.75))]
        if around := bounding_box(self._metal > 0.3, _AROUND_METAL):
            boxes.append((around, renamed(progress, "", 0.75, 1)))
        for box, report in boxes:
            volumes = self.second_volumes(box, renamed(report, "", 0, 0.3))
            self._prior[box] = run_in_slabs(reviser, volumes, renamed(report, "", 0.3, 1))
            del volumes
            self._fill_from(self._prior)
            self._evidence = self._under.evidence(self.filled)

    def _fill_from(self, prior: Tensor) -> None:
        """The fill is the prior's projection, plus the interpolated misfit at the rim."""
        x, y, _ = self.grid.axes()
        scale = np.where(np.hypot(x, y) < x.max(), np.float32(self._water), np.float32(0))
        self._prior, mu = prior, prior * as_tensor(scale, prior.device)
        self.filled, self.model = self.guess.clone(), self.guess.clone()
        for box, model in projected_around(
            self.trace, mu, self.grid, self.geometry, self._projector, CONTEXT
        ):
            estimate = model + interpolate(self.measured[box] - model, self.trace[box])
            self.filled[box] = estimate.where(self.trace[box], self.measured[box])
            self.model[box] = model

    def neighbours(self) -> np.ndarray:
        """[view, 3]: each view's index between two neighbours', in the order of the orbit."""
        coverage = Coverage.of(self.geometry)
        order = np.argsort(coverage.angles)
        apart = max(round(_NEIGHBOUR_DEG * len(order) / np.degrees(coverage.arc)), 1)
        places = np.arange(len(order))[:, None] + (-apart, 0, apart)
        return order.take(places, mode="wrap" if coverage.full_turn else "clip")

    def neighbourhoods(self, views: np.ndarray, box: Box) -> Tensor:
        """What a `ViewRefiner` takes, for some rows of `neighbours` and a box of the detector."""
        stacks = self.filled, self.model, self.measured, self.trace, self.guess, *self._evidence
        chosen = as_tensor(views, self.measured.device)
        return torch.stack([stack[:, box[0], box[1]][chosen].float() for stack in stacks], dim=2)
