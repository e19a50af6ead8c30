"""The stages between a scan and its fill from a learned prior, shared by inpainting and training."""

import numpy as np
from torch import nn

from ..boxes import bounding_box
from ..methods import Inpainter, Projector
from ..networks.slabs import run_in_slabs
from ..progress import Progress, renamed, silent, tracked
from ..reconstruction.fdk import fdk
from ..reconstruction.field_of_view import Coverage
from ..reconstruction.hounsfield import water_attenuation
from ..reconstruction.shadows import hidden_share
from ..scan import Scan
from .interpolation import interpolate
from .prior import is_truncated, prior_grid, projected_around

CONTEXT = 16
"""Pixels around the trace in which the prior is projected."""
_NEIGHBOUR_DEG = 1.8


class PriorSearch:
    """`guess` is the scan filled view by view. `improve` adds the prior's projection and `filled`."""

    def __init__(
        self,
        scan: Scan,
        trace: np.ndarray,
        projector: Projector,
        guesser: Inpainter,
        progress: Progress = silent,
    ) -> None:
        self.measured, self.trace, self.geometry = scan.projections, trace, scan.require_geometry()
        self._projector, self._water = projector, water_attenuation(scan, projector)
        self.guess = self.model = self.filled = guesser.inpaint(scan, trace, progress)
        self.grid = prior_grid(trace, self.geometry, truncated=is_truncated(self.guess, self.geometry))

    def reconstructed(self, views: np.ndarray) -> np.ndarray:
        """FDK on the prior's grid, in units of water's attenuation."""
        mu = fdk(views, self.geometry, self.grid, self._projector, masked=False)
        mu /= self._water
        return mu

    def volumes(self, progress: Progress = silent) -> list[np.ndarray]:
        """What a `VolumeCleaner` takes."""
        stacks = self.guess, interpolate(self.measured, self.trace), self.measured
        volumes = [self.reconstructed(views) for views in tracked(stacks, "Reconstructing", progress)]
        return [*volumes, hidden_share(self.trace, self.geometry, self.grid, self._projector)]

    def improve(self, cleaner: nn.Module, progress: Progress = silent) -> None:
        """Fill the trace with the cleaned volume's projection, plus the interpolated misfit at the rim."""
        volumes = self.volumes(renamed(progress, "", 0, 0.5))
        prior = run_in_slabs(cleaner, volumes, renamed(progress, "", 0.5, 1))
        del volumes
        x, y, _ = self.grid.axes()
        prior *= np.where(np.hypot(x, y) < x.max(), np.float32(self._water), np.float32(0))
        self.filled, self.model = self.guess.copy(), self.guess.copy()
        for box, model in projected_around(
            self.trace, prior, self.grid, self.geometry, self._projector, CONTEXT
        ):
            estimate = model + interpolate(self.measured[box] - model, self.trace[box])
            np.copyto(self.filled[box], estimate, where=self.trace[box])
            self.model[box] = model

    def neighbourhoods(self) -> list[tuple[tuple[slice, ...], np.ndarray]]:
        """For each view with metal: the box around its trace, and its index between two neighbours'."""
        coverage = Coverage.of(self.geometry)
        order = np.argsort(coverage.angles)
        apart = max(round(_NEIGHBOUR_DEG * len(order) / np.degrees(coverage.arc)), 1)
        places = np.arange(len(order))[:, None] + (-apart, 0, apart)
        triples = order.take(places, mode="wrap" if coverage.full_turn else "clip")
        boxes = [(bounding_box(self.trace[views[1]], CONTEXT), views) for views in triples]
        return [(tuple(map(_widened, box, self.geometry.shape)), views) for box, views in boxes if box]

    def neighbourhood(self, box: tuple[slice, ...], views: np.ndarray) -> np.ndarray:
        """What a `ViewRefiner` takes."""
        stacks = self.filled, self.model, self.measured, self.trace, self.guess
        return np.stack([stack[:, box[0], box[1]][views] for stack in stacks], axis=1, dtype=np.float32)


def _widened(span: slice, limit: int) -> slice:
    """A span of a round length, because torch builds and keeps its kernels anew for each size."""
    length = min(-(-(span.stop - span.start) // 48) * 48, limit)
    start = min(span.start, limit - length)
    return slice(start, start + length)
