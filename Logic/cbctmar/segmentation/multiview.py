"""The default segmenter: the network's masks, checked and completed by the other views."""

import logging

import numpy as np
from scipy import ndimage

from ..arrays import as_numpy, store
from ..boxes import bounding_box
from ..errors import InputError
from ..geometry import Geometry
from ..methods import MethodOptions, make_projector
from ..runtime.progress import Progress, renamed, run_threaded, silent
from ..scan import Scan
from ..tomography.fdk import fdk
from ..tomography.field_of_view import Coverage, default_grid
from .classical.cmar import project_mask
from .lookalikes import Fixtures, LongPaths, blades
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
ALMOST_ALL = 0.9
DENSE_SHARE = 0.25
"""A plate looks dense only edge on, so this share of the views will do."""
DENSE = 4.2
"""Times water's attenuation. In a coarse volume, what the network marks is metal above this."""
SOLID = 3.0
"""Times water's attenuation. Anatomy explains no shadow whose rays meet this much."""
SHEET_VOXELS, SHEET_CONTRAST = 4, 0.3
"""A sheet is thinner than this, and stands so many times water's attenuation above its surroundings."""
STRIKING = 1.5
"""A sure shadow this many times denser than anatomy may be metal even with no place in the volume."""
LASTING_DEG = 10.0
"""A table or a cast seen edge on can look like metal, but not for this long."""
PARTLY, MOSTLY = 0.1, 0.5
"""Shares of a shadow that fall on metal."""
SURE_LOGIT = 4.0
FEWEST_PIXELS = 3
STEP = "Checking the metal"


class MultiView:
    """Keeps the shadows of dense objects that most views agree on, and those that can be nothing else.

    What the network is sure of is kept as it was drawn, so motion does not eat into it. Only the parts that
    anatomy or plastic explains are cut off.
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
        metal, suspect = check.locate()
        progress(STEP, 0.45)
        check.prune(trace, metal, renamed(progress, STEP, 0.45, 0.6))
        recover(
            trace,
            check.sure,
            scan,
            suspect,
            check.grid,
            check.water,
            check.projector,
            renamed(progress, STEP, 0.6, 1),
        )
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
        self.coverage, self._pixel_mm = Coverage.of(geometry), geometry.pixel_at_axis
        cell = 2 * self.coverage.radius / CELLS_ACROSS
        self.grid = default_grid(geometry, cell, enlarge=max(options.enlarge, 2.0))
        self.cells = Cells(geometry, cell)
        self.voters = evenly(len(geometry), VOTING_VIEWS)
        self.relative, self.paths = self._reconstruct()
        self.solid = project_mask(self.relative > SOLID, self.grid, self.cells.geometry, self.projector)
        self.marked, self.explained, self.dense, self.striking = np.zeros(
            (4, len(geometry), *self.cells.geometry.shape), bool
        )
        self._sheets = np.zeros(self.grid.shape, bool)
        """Anatomy or plastic that most views see edge on."""
        self._strong = [np.zeros_like(sure[0])] * len(geometry)
        """As packed bits, each view's sure shadows that are denser than anatomy of their width."""

    def sure(self, view: int) -> np.ndarray:
        return self._unpacked(self._sure[view])

    def _unpacked(self, bits: np.ndarray) -> np.ndarray:
        return np.unpackbits(bits, axis=-1, count=self.geometry.shape[1]).view(bool)

    def weigh(self, trace: np.ndarray, progress: Progress) -> None:
        """Judge each view's shadows, and take those of the scanner itself from `trace`."""
        cells, solid = self.cells, self.solid
        fixtures = Fixtures(self.scan.projections, self.geometry, cells, self.coverage.radius)

        def weigh_view(view: int) -> None:
            image, mask = self.scan.projections[view], trace[view]
            shadows = Shadows.of(mask)
            if not shadows.count:
                return
            if (fixed := fixtures.among(shadows, image, mask))[1:].any():
                mask &= ~shadows.mask(fixed, mask.shape) | cells.pixels(solid[view])
                shadows = Shadows.of(mask)
            self.marked[view] = cells.touched(mask)
            self.explained[view] = self.paths.explained(view, image, mask, self.marked[view] & ~solid[view])
            if (lookalikes := self.paths.lookalikes(image, shadows, mask, self.explained[view])).any():
                shadows = Shadows.of(mask & ~lookalikes)
            if not shadows.count:
                return
            excess = self._excess(shadows, image, mask)
            excess *= (shadows.areas >= FEWEST_PIXELS) & ~blades(shadows, mask.shape)
            self.dense[view] = cells.touched(shadows.mask(excess >= 1, mask.shape)) & ~self.explained[view]
            excess *= shadows.totals(self.sure(view)) > 0.25 * shadows.areas
            self._strong[view] = np.packbits(shadows.mask(excess >= 1, mask.shape), axis=-1)
            if (striking := excess >= STRIKING).any():
                self.striking[view] = cells.touched(shadows.mask(striking, mask.shape))

        run_threaded(weigh_view, range(len(trace)), STEP, progress)

    def _excess(self, shadows: Shadows, image: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """The density of each shadow of a view's `mask`, over the most that anatomy of its width reaches."""
        diameter, mu = shadows.as_rods(image, mask, self._pixel_mm)
        # Blur hides much of a thin wire's density, and no bone is both so thin and so dense.
        return mu / self.water / np.interp(diameter, (1.5, 4), (1.5, 2.8))

    def locate(self) -> tuple[np.ndarray, np.ndarray]:
        """The voxels that hold metal, and those that may: a sheet seen edge on can hide a wire."""
        views, relative = self.voters, self.relative
        suspect = metal = relative > UNMISTAKABLE
        if self.marked.any():
            ballot = Ballot(self.cells.geometry[views], self.grid, self.projector, quorum=0.2)
            marked, dense, explained = (
                ballot.shares(with_margin(masks[views], 1))
                for masks in (self.marked, self.dense, self.explained)
            )
            self._sheets = self._sheets_among(
                explained >= MAJORITY, (marked >= ALMOST_ALL) & (dense >= MAJORITY)
            )
            suspect = metal | (marked >= MAJORITY)
            metal = metal | suspect & ((dense >= np.maximum(DENSE_SHARE, explained)) | (relative > DENSE))
        return metal, suspect

    def _sheets_among(self, explained: np.ndarray, agreed: np.ndarray) -> np.ndarray:
        """The wide parts that stand above the slices beside them.

        Level with metal that the views agree is outside the field, they may be its streaks, so none count.
        """
        relative = self.relative
        around = np.maximum(np.roll(relative, SHEET_VOXELS, axis=0), np.roll(relative, -SHEET_VOXELS, axis=0))
        sheets = explained & (relative > around + SHEET_CONTRAST) & (relative < SOLID)
        outside = (agreed & ~trusted(self.geometry, self.grid)).any(axis=(1, 2))
        sheets[ndimage.binary_dilation(outside, iterations=SHEET_VOXELS)] = False
        return ndimage.grey_opening(sheets, (1, SHEET_VOXELS + 2, SHEET_VOXELS + 2))

    def prune(self, trace: np.ndarray, metal: np.ndarray, progress: Progress) -> None:
        """Take from `trace` what does not fall on `metal`, unless the network is sure of it.

        Even then it must be no lookalike, and belong to a shadow that partly falls on `metal` or is too dense
        for anatomy.
        """
        expected = project_mask(metal, self.grid, self.cells.geometry, self.projector)
        # Votes alone also place metal where a sheet's shadows cross. The reconstruction has the last word.
        if self._sheets.any():
            sheets = project_mask(self._sheets, self.grid, self.cells.geometry, self.projector)
            expected &= ~(sheets & with_margin(self.explained, 1)) | self.solid
        homeless, crossing = self._homeless(expected), 2 * int(self.cells.block.max())

        def prune_view(view: int) -> None:
            mask, on_metal = trace[view], self.cells.pixels(expected[view])
            if not mask.any():
                return
            image, off_metal = self.scan.projections[view], mask & ~on_metal
            if (self.explained[view] & ~expected[view]).any():
                found = self.paths.lookalikes(image, Shadows.of(off_metal), mask, self.explained[view])
                # Metal that crosses a lookalike keeps the crossing.
                mask &= ~found | grown(off_metal & ~found, crossing)
            shadows = Shadows.of(mask)
            share = shadows.totals(on_metal) / np.maximum(shadows.areas, 1)
            kept = shadows.mask(share > PARTLY, mask.shape)
            if (loose := (share > PARTLY) & (share < MOSTLY)).any():
                # Too much of these sticks out for motion to be the cause, so it must be dense itself.
                parts = Shadows.of(shadows.mask(loose, mask.shape) & ~on_metal)
                kept &= ~parts.mask(self._excess(parts, image, mask) < 1, mask.shape)
            if homeless[view]:
                kept |= grown(self._unpacked(self._strong[view]), crossing)
            # The network is never sure of an outline, so that goes with what it surrounds.
            mask &= kept & (on_metal | grown(self.sure(view), 2))

        run_threaded(prune_view, range(len(trace)), STEP, progress)

    def _homeless(self, expected: np.ndarray) -> np.ndarray:
        """The views that show metal outside the `expected` cells."""
        located = expected.any()
        strays = (self.striking & ~expected).any(axis=(1, 2))
        if not located and strays.mean() > 0.7:  # Wild motion, or a wrong geometry.
            return np.ones_like(strays)
        homeless = np.zeros_like(strays)
        for run in self._runs(strays):
            homeless[run] = located or self._crosses(run)
        return homeless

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

    def _reconstruct(self) -> tuple[np.ndarray, LongPaths]:
        """Attenuation over water's on the grid, 0 where it is not trusted, and the paths through it."""
        (x, y, z), radius = self.grid.axes(), self.coverage.radius
        radii, (bottom, top) = np.hypot(x, y), self.coverage.heights()
        inside = (radii <= radius) & (np.abs(z - np.clip(z, bottom, top)) <= self.grid.spacing[2])
        box = bounding_box(inside)
        assert box
        grid, views = self.grid.cropped(box), self.voters
        # Unmasked, since the edge of a mask would be one more long structure.
        field = as_numpy(
            fdk(self.scan.views[views], self.geometry[views], grid, self.projector, masked=False)
        )
        field *= inside[box] / np.float32(self.water)
        relative = np.zeros(self.grid.shape, np.float32)
        relative[box] = field
        bottom, top = self.coverage.heights(radii)
        relative *= trusted(self.geometry, self.grid) & (z >= bottom) & (z <= top)
        return relative, LongPaths(field, grid, self.geometry, self.cells, self.water)
