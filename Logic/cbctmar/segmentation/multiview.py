"""The default segmenter: the network's masks, checked and completed by the other views."""

import logging

import numpy as np
from scipy import ndimage

from ..boxes import bounding_box
from ..errors import InputError
from ..geometry import Geometry
from ..methods import MethodOptions, make_projector
from ..progress import Progress, renamed, run_threaded, silent
from ..reconstruction.fdk import fdk
from ..reconstruction.field_of_view import Coverage, default_grid
from ..scan import Scan
from .cmar import project_mask
from .margin import with_margin
from .recovery import UNMISTAKABLE, recover, trusted
from .shadows import Shadows
from .unet import Unet
from .votes import Ballot, Cells, evenly

logger = logging.getLogger(__name__)

FEWEST_VIEWS = 16
SHORTEST_ARC_DEG = 90
VOTING_VIEWS = 120
CELLS_ACROSS = 96
MAJORITY = 0.45
"""Metal is marked in at least this share of the views that see it."""
DENSE_SHARE = 0.25
"""A plate looks dense only edge on, so this share of the views will do."""
DENSE = 3.5
"""Times water's attenuation. In a coarse volume, what the network marks is metal above this."""
LASTING_DEG = 10.0
"""A table or a cast seen edge on can look like metal, but not for this long."""
FEWEST_PIXELS = 3
STEP = "Checking the metal"


class MultiView:
    """Keeps the shadows of dense objects that most views agree on, and those that can be nothing else.

    Shadows are kept or dropped whole, as the network drew them, so motion does not eat into them.
    """

    def __init__(self, options: MethodOptions) -> None:
        self._unet = Unet(options)
        self._options = options

    def segment(self, scan: Scan, progress: Progress = silent) -> np.ndarray:
        trace = self._unet.segment(scan, progress)
        if scan.geometry is None or not _surrounds(scan.geometry):
            logger.info("There are not enough views from known directions to check the network's masks.")
            return trace
        check = _Check(scan, scan.geometry, self._options)
        check.weigh(trace, renamed(progress, STEP, 0, 0.25))
        metal = check.locate()
        progress(STEP, 0.45)
        check.prune(trace, metal, renamed(progress, STEP, 0.45, 0.6))
        recover(trace, scan, metal, check.grid, check.water, check.projector, renamed(progress, STEP, 0.6, 1))
        progress(STEP, 1.0)
        return trace


def _surrounds(geometry: Geometry) -> bool:
    try:
        return len(geometry) >= FEWEST_VIEWS and np.degrees(Coverage.of(geometry).arc) >= SHORTEST_ARC_DEG
    except InputError:  # No orbit about the z axis, so nothing can be reconstructed.
        return False


class _Check:
    """One scan's masks and attenuation on a coarse grid twice as wide as the field of view."""

    def __init__(self, scan: Scan, geometry: Geometry, options: MethodOptions) -> None:
        self.scan, self.geometry = scan, geometry
        self.projector = make_projector(options.backend)
        # An estimate errs low under scatter, and a low one would make bone look like metal.
        self.water = max(scan.mu_water or 0.02, 0.018)
        self.coverage = Coverage.of(geometry)
        cell = 2 * self.coverage.radius / CELLS_ACROSS
        self.grid = default_grid(geometry, cell, enlarge=max(options.enlarge, 2.0))
        self.cells = Cells(geometry, cell)
        self.marked, self.dense = np.zeros((2, len(geometry), *self.cells.geometry.shape), bool)
        self.excess: list[np.ndarray] = [np.zeros(1)] * len(geometry)
        """For each view's shadows, their density over the most that anatomy of their width reaches."""

    def weigh(self, trace: np.ndarray, progress: Progress) -> None:
        pixel_mm = self.geometry.pixel_at_axis

        def weigh_view(view: int) -> None:
            shadows = Shadows.of(trace[view])
            if shadows.count:
                diameter, mu = shadows.as_rods(self.scan.projections[view], trace[view], pixel_mm)
                # Blur hides much of a thin wire's density, and no bone is both so thin and so dense.
                excess = mu / self.water / np.interp(diameter, (1.5, 4), (1.5, 2.8))
                counts = (shadows.areas >= FEWEST_PIXELS) & ~_blades(shadows, trace[view].shape)
                self.excess[view] = excess = excess * counts
                self.marked[view] = self.cells.touched(trace[view])
                self.dense[view] = self.cells.touched(shadows.mask(excess >= 1, trace[view].shape))

        run_threaded(weigh_view, range(len(trace)), STEP, progress)

    def locate(self) -> np.ndarray:
        """The voxels that hold metal."""
        views = evenly(len(self.geometry), VOTING_VIEWS)
        relative = self._attenuation(views) / self.water
        metal = relative > UNMISTAKABLE
        if self.marked.any():
            ballot = Ballot(self.cells.geometry[views], self.grid, self.projector, quorum=0.2)
            marked, dense = (
                ballot.shares(with_margin(masks[views], 1)) for masks in (self.marked, self.dense)
            )
            metal |= (marked >= MAJORITY) & ((dense >= DENSE_SHARE) | (relative > DENSE))
        return metal

    def prune(self, trace: np.ndarray, metal: np.ndarray, progress: Progress) -> None:
        """Take from `trace` the shadows that neither fall on `metal` nor stand on their own."""
        expected = project_mask(metal, self.grid, self.cells.geometry, self.projector)
        alone = self._lasting(np.array([(excess >= 2).any() for excess in self.excess]))
        least = np.where(alone, 2, np.inf) if not metal.any() else np.ones(len(trace))

        def prune_view(view: int) -> None:
            shadows = Shadows.of(trace[view])
            if shadows.count:
                on_metal = shadows.totals(self.cells.pixels(expected[view])) > 0.1 * shadows.areas
                trace[view] = shadows.mask(on_metal | (self.excess[view] >= least[view]), trace[view].shape)

        run_threaded(prune_view, range(len(trace)), STEP, progress)

    def _lasting(self, views: np.ndarray) -> np.ndarray:
        """Those of the flagged views that are part of a long run."""
        order = np.argsort(self.coverage.angles)
        length = max(round(len(views) * LASTING_DEG / np.degrees(self.coverage.arc)), 4)
        return ndimage.binary_opening(views[order], np.ones(length, bool))[np.argsort(order)]

    def _attenuation(self, views: slice) -> np.ndarray:
        """Per mm on the grid, and 0 where it cannot be trusted."""
        inner = trusted(self.geometry, self.grid)
        mu = np.zeros(self.grid.shape, np.float32)
        if box := bounding_box(inner):
            grid = self.grid.cropped(box)
            mu[box] = fdk(self.scan.projections[views], self.geometry[views], grid, self.projector)
        return mu * inner


def _blades(shadows: Shadows, shape: tuple[int, ...]) -> np.ndarray:
    """The shadows that run along most of one side of the detector, as a collimator's do."""
    blades = np.zeros(shadows.count + 1, bool)
    for labels, span, size, length in zip(
        (shadows.labels, shadows.labels.T), shadows.box, shape, shape[::-1], strict=True
    ):
        for side in [labels[0]] * (span.start == 0) + [labels[-1]] * (span.stop >= size):
            blades |= np.bincount(side, minlength=len(blades)) > 0.6 * length
    return blades
