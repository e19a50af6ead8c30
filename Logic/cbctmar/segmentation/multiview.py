"""The default segmenter: the network's masks, checked and completed by the other views."""

import logging

import numpy as np
from scipy import ndimage

from ..arrays import as_numpy, store
from ..boxes import bounding_box
from ..errors import InputError
from ..geometry import Geometry
from ..methods import MethodOptions, make_projector
from ..progress import Progress, renamed, run_threaded, silent
from ..reconstruction.fdk import fdk
from ..reconstruction.field_of_view import Coverage, default_grid
from ..scan import Scan
from .cmar import project_mask
from .margin import grown, with_margin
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
DENSE = 4.2
"""Times water's attenuation. In a coarse volume, what the network marks is metal above this."""
STRIKING = 1.5
"""A sure shadow this many times denser than anatomy may be metal even with no place in the volume."""
LASTING_DEG = 10.0
"""A table or a cast seen edge on can look like metal, but not for this long."""
SURE_LOGIT = 4.0
FEWEST_PIXELS = 3
STEP = "Checking the metal"


class MultiView:
    """Keeps the shadows of dense objects that most views agree on, and those that can be nothing else.

    What the network is sure of is kept or dropped whole, as it was drawn, so motion does not eat into it.
    """

    def __init__(self, options: MethodOptions) -> None:
        self._unet = Unet(options)
        self._options = options

    def segment(self, scan: Scan, progress: Progress = silent) -> np.ndarray:
        if scan.geometry is None or not _surrounds(scan.geometry):
            logger.info("There are not enough views from known directions to check the network's masks.")
            return self._unet.segment(scan, progress)
        trace = np.empty(scan.projections.shape, bool)
        sure: list[np.ndarray] = []
        for views, logits in self._unet.logits(scan, progress):
            store(trace[views], logits > 0)
            sure.extend(np.packbits(as_numpy(logits > SURE_LOGIT), axis=-1))
        check = _Check(scan, scan.geometry, sure, self._options)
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

    def __init__(
        self, scan: Scan, geometry: Geometry, sure: list[np.ndarray], options: MethodOptions
    ) -> None:
        """`sure` holds, as packed bits, the pixels of each view that the network is sure of."""
        self.scan, self.geometry, self._sure = scan, geometry, sure
        self.projector = make_projector(options.backend)
        # An estimate errs low under scatter, and a low one would make bone look like metal.
        self.water = max(scan.mu_water or 0.02, 0.018)
        self.coverage = Coverage.of(geometry)
        cell = 2 * self.coverage.radius / CELLS_ACROSS
        self.grid = default_grid(geometry, cell, enlarge=max(options.enlarge, 2.0))
        self.cells = Cells(geometry, cell)
        self.marked, self.dense, self.striking = np.zeros(
            (3, len(geometry), *self.cells.geometry.shape), bool
        )
        self.excess: list[np.ndarray] = [np.zeros(1)] * len(geometry)
        """For each view's sure shadows, their density over the most that anatomy of their width reaches."""

    def sure(self, view: int) -> np.ndarray:
        return np.unpackbits(self._sure[view], axis=-1, count=self.geometry.shape[1]).view(bool)

    def weigh(self, trace: np.ndarray, progress: Progress) -> None:
        pixel_mm = self.geometry.pixel_at_axis

        def weigh_view(view: int) -> None:
            shadows = Shadows.of(trace[view])
            if shadows.count:
                diameter, mu = shadows.as_rods(self.scan.projections[view], trace[view], pixel_mm)
                # Blur hides much of a thin wire's density, and no bone is both so thin and so dense.
                excess = mu / self.water / np.interp(diameter, (1.5, 4), (1.5, 2.8))
                counts = (shadows.areas >= FEWEST_PIXELS) & ~_blades(shadows, trace[view].shape)
                excess *= counts
                self.excess[view] = excess * (shadows.totals(self.sure(view)) > 0.25 * shadows.areas)
                self.marked[view] = self.cells.touched(trace[view])
                self.dense[view] = self.cells.touched(shadows.mask(excess >= 1, trace[view].shape))
                if (striking := self.excess[view] >= STRIKING).any():
                    self.striking[view] = self.cells.touched(shadows.mask(striking, trace[view].shape))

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
        """Take from `trace` what does not fall on `metal`, unless the network is sure of it.

        Even then it must belong to a shadow that partly falls on `metal`, or is too dense for anatomy.
        """
        expected = project_mask(metal, self.grid, self.cells.geometry, self.projector)
        least = self._least_excess(expected)

        def prune_view(view: int) -> None:
            shadows = Shadows.of(trace[view])
            if shadows.count:
                on_metal, shape = self.cells.pixels(expected[view]), trace[view].shape
                kept = (shadows.totals(on_metal) > 0.1 * shadows.areas) | (self.excess[view] >= least[view])
                # The network is never sure of an outline, so that goes with what it surrounds.
                trace[view] = shadows.mask(kept, shape) & (on_metal | grown(self.sure(view), 2))

        run_threaded(prune_view, range(len(trace)), STEP, progress)

    def _least_excess(self, expected: np.ndarray) -> np.ndarray:
        """For each view, how dense a shadow must be to stand outside the `expected` cells."""
        located = expected.any()
        strays = (self.striking & ~expected).any(axis=(1, 2))
        if not located and strays.mean() > 0.7:  # Wild motion, or a wrong geometry.
            return np.ones(len(strays))
        least = np.full(len(strays), np.inf)
        for run in self._runs(strays):
            if located or self._crosses(run):
                least[run] = 1
        return least

    def _runs(self, flagged: np.ndarray) -> list[np.ndarray]:
        """The long runs of neighbouring views that are all flagged."""
        order = np.argsort(self.coverage.angles)
        length = max(len(order) * LASTING_DEG / np.degrees(self.coverage.arc), 3)
        runs = [order[span] for span in ndimage.find_objects(ndimage.label(flagged[order])[0])]
        return [run for run in runs if len(run) >= length]

    def _crosses(self, run: np.ndarray) -> bool:
        """Whether the dense shadows sweep over the detector, as those of something far outside do."""
        centres = np.array([np.argwhere(self.striking[view]).mean(axis=0) for view in run])
        travel = np.median(np.diff(centres, axis=0), axis=0) * len(run)
        return bool((np.abs(travel) > 0.5 * np.array(self.cells.geometry.shape)).any())

    def _attenuation(self, views: slice) -> np.ndarray:
        """Per mm on the grid, and 0 where it cannot be trusted."""
        inner = trusted(self.geometry, self.grid)
        mu = np.zeros(self.grid.shape, np.float32)
        if box := bounding_box(inner):
            grid = self.grid.cropped(box)
            mu[box] = as_numpy(fdk(self.scan.views[views], self.geometry[views], grid, self.projector))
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
