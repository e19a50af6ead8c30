"""Finding the axis offset, the roll and the direction of rotation, where the views clearly show them."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from ..geometry import Geometry
from .axis import lies_horizontally
from .closure import CLOSED, closing_steps
from .matching import adjusted, clearly_better, descend
from .opposite_rays import Band, Lines
from .symmetry import MeanView
from .usable import within

GOOD_MATCH = 0.35
"""A mismatch below this shows that a geometry fits; near 1 the views say nothing or contradict it."""

_WORST_USABLE_MATCH = 0.75
_SMALLEST_SHIFT_PIXELS = 0.1
_LARGEST_ROLL_DEG = 3.0
_LEAST_EXCESS, _LARGEST_EXCESS = 0.01, 0.33  # Scatter, and motion of a few pixels, give up to about 0.1.
_TRIED_ARCS_DEG = np.geomspace(190, 1100, 120)
_TOLERATED_STRETCH = {True: 0.008, False: 0.03}  # Of a full turn, and of a C-arm's nominal arc.


@dataclass(frozen=True)
class Alignment:
    """What to change in a geometry: the axis by `offset` pixels, the `roll` in degrees, and the direction.

    Each stays at nothing unless the views clearly ask for it. `reverse` is None where they fit both
    directions alike. `mismatch` is that of opposite rays after the change. `stretch` is the factor on the
    arc that the views ask for; the rest holds for the arc as it was. `contradicted` says that opposite
    rays differ far more than noise explains.
    """

    offset: float = 0.0
    roll: float = 0.0
    reverse: bool | None = None
    mismatch: float = 1.0
    stretch: float = 1.0
    contradicted: bool = False

    def applied_to(self, geometry: Geometry) -> Geometry:
        """The geometry with this offset and roll."""
        if lies_horizontally(geometry):
            return adjusted(geometry.transposed(), self.offset, self.roll).transposed()
        return adjusted(geometry, self.offset, self.roll)


def align(
    views: np.ndarray,
    geometry: Geometry,
    *,
    find_roll: bool,
    judge: bool = True,
    box: tuple[slice, slice] | None = None,
) -> Alignment | None:
    """Test a geometry against its line integrals. None if it measures no ray twice, or is no flat orbit.

    Unless asked to `judge`, it only looks for the best fit. `box` holds the usable rows and columns.
    """
    if lies_horizontally(geometry):
        views, geometry, box = views.swapaxes(1, 2), geometry.transposed(), box and box[::-1]
    if box is not None:  # All the rows stay, because a roll is about their middle.
        views, geometry = views[:, :, box[1]], within(geometry, (slice(0, geometry.shape[0]), box[1]))
    if len(views) < 16 or geometry.shape[1] < 24 or not _is_flat_orbit(geometry):
        return None
    band = Band(views, geometry)
    if not len(band.anchors()):
        return None
    bands, (offset, sign, least) = [band], _search(band)
    # The source's plane may be empty or elsewhere, and a short scan has too few opposite rays in it.
    if (least > GOOD_MATCH or not band.full_turn) and geometry.shape[0] >= 28:
        bands.append(Band(views, geometry, tall=True))
        if (found := _search(bands[1]))[2] < 0.8 * least:
            band, (offset, sign, least) = bands[1], found
    # Only the source's plane is measured twice exactly, so only there can the views refute anything.
    plane = band.view.project([0, 0, band.view.source[0, 2]])[0, 0, 0]
    verdict = Alignment()
    if judge and 0 <= plane < geometry.shape[0]:
        verdict = _verdict(bands[0], geometry, offset, sign, closed=closing_steps(views) < CLOSED)
    if least > _WORST_USABLE_MATCH:
        return replace(verdict, mismatch=least)

    if bulk := _bulk_if_apart(band, offset, sign):
        band, offset = bulk
        bands = [band]

    roll = 0.0
    if find_roll and geometry.shape[0] >= 16 and band.full_turn:
        mean = MeanView(views, geometry.angles_deg, band.view, band.axis_column + offset)
        roll = _roll_by_symmetry(mean, band, offset, sign)
    elif find_roll and geometry.shape[0] >= 16:
        roll = _roll_by_opposite_rays(bands[0], offset, sign)
    if roll and band is not bands[-1]:
        band = min(bands, key=lambda other: other.lines(offset, roll).mismatch(offset, sign).sum())
    contradicted = verdict.contradicted and least > GOOD_MATCH
    settled = replace(_settled(band, offset, roll), stretch=verdict.stretch, contradicted=contradicted)
    if settled.reverse is None and len(bands) == 1 and geometry.shape[0] >= 28:
        return replace(settled, reverse=_settled(Band(views, geometry, tall=True), offset, roll).reverse)
    return settled


def _bulk_if_apart(band: Band, offset: float, sign: int) -> tuple[Band, float] | None:
    """The band without its metal and its offset, if that is clearly another: loose metal sags as it turns."""
    if (bulk := band.without_metal()) is None:
        return None
    lines = bulk.lines(offset, 0.0)
    own = _refined(bulk, lines, offset, sign)
    best = lines.mismatch(own, sign)
    apart = abs(own - offset) > band.bins[1] / 4 and clearly_better(
        best, lines.mismatch(offset, sign), by=0.2
    )
    return (bulk, own) if apart and best.sum() < GOOD_MATCH else None


def _verdict(band: Band, geometry: Geometry, offset: float, sign: int, *, closed: bool) -> Alignment:
    """The `stretch` and `contradicted` of a geometry, given its best offset and direction.

    A full turn that is `closed`, with the last view leading back to the first, needs no other arc.
    """
    lines = band.lines(offset, 0.0).moving() if band.full_turn else band.lines(offset, 0.0)
    stated, excess = lines.mismatch(offset, sign), lines.excess(offset, sign)
    verdict = Alignment()
    if band.full_turn and excess > _LARGEST_EXCESS / 2:
        rough = lines.blurred()
        verdict = Alignment(
            contradicted=min(rough.excess(offset, sign), rough.excess(0, 1)) > _LARGEST_EXCESS
        )
    steps = np.diff(np.unwrap(geometry.angles_deg, period=360))
    arc = abs(steps.mean()) * len(geometry)
    in_order = np.abs(steps).sum() < 1.05 * abs(steps.sum())  # Else there is no one step to stretch.
    if not in_order or (band.full_turn and closed and not verdict.contradicted):
        return verdict

    def cost(factor: float, offset: float, sign: int) -> float:
        return float(lines.stretched(factor).mismatch(offset, sign).sum())

    factor, factors = 1.0, _TRIED_ARCS_DEG / arc
    if excess < _LARGEST_EXCESS / 2:
        factors = factors[np.abs(factors - 1) < 0.22] if not band.full_turn else factors[:0]
    if excess > _LEAST_EXCESS:
        trials = product([1.0, 360 / arc, *factors], {0.0, round(offset * 4) / 4}, (1, -1))
        factor, offset, sign = min(trials, key=lambda trial: cost(*trial))
    elif not band.full_turn:
        return verdict
    for step in (2 / arc, 1 / arc, 0.5 / arc):
        factor = descend(partial(cost, offset=offset, sign=sign), factor, step, 12 * step)
        if abs(factor - 1) < _TOLERATED_STRETCH[band.full_turn] / 2:
            return verdict
        offset = _refined(band, lines.stretched(factor), offset, sign)
    best = lines.stretched(factor).mismatch(offset, sign)
    # With few rays measured twice, some of them agree by chance.
    clear = factor * arc >= _TRIED_ARCS_DEG[0] and clearly_better(best, stated, by=0.6)
    clear &= abs(factor - 1) > _TOLERATED_STRETCH[band.full_turn]
    return replace(verdict, stretch=factor) if clear else verdict


def _settled(band: Band, offset: float, roll: float) -> Alignment:
    """The direction and the exact offset, each only if it clearly beats what was stated."""
    lines = band.lines(offset, roll)
    offsets = {way: _refined(band, lines, offset, way) for way in (1, -1)}
    stated, reverse = (lines.mismatch(offsets[way], way) for way in (1, -1))
    reversal = True if clearly_better(reverse, stated, by=0.05) else None
    reversal = False if clearly_better(stated, reverse, by=0.05) else reversal
    sign = -1 if reversal else 1
    offset, best = offsets[sign], reverse if reversal else stated
    nominal = lines.mismatch(0.0, sign)
    far = abs(offset) > 0.05 * band.columns
    if abs(offset) < _SMALLEST_SHIFT_PIXELS or not clearly_better(best, nominal, by=0.4 if far else 0.01):
        offset, best = 0.0, nominal
    return Alignment(offset, roll, reversal, float(best.sum()))


def _is_flat_orbit(geometry: Geometry) -> bool:
    """Whether the source keeps to a circle about z, and the detector to its place opposite."""
    radius = geometry.sod.mean()
    if not (np.ptp(geometry.source[:, 2]) < 0.01 * radius and np.ptp(geometry.sod) < 0.05 * radius):
        return False
    centres = geometry.project([0, 0, geometry.source[:, 2].mean()])[:, 0]
    upright = np.abs(geometry.v[:, 2]).min() > 0.7 * geometry.pixel[1]
    return bool(upright and np.ptp(centres, axis=0).max() < 0.02 * geometry.shape[1])


def _search(band: Band) -> tuple[float, int, float]:
    """The best offset and direction over the whole detector, and their mismatch."""
    lines = band.lines(0.0, 0.0)

    def penalised(offset: float, sign: int) -> float:
        # A narrow overlap matches by chance more easily, most of all in a short scan.
        return float(lines.mismatch(offset, sign).sum()) + (0.1 if band.full_turn else 0.4) * (
            1 - lines.overlap(offset)
        )

    found = []
    for sign in (1, -1):
        start = min([0.0, *lines.likely_offsets(sign)], key=lambda offset: penalised(offset, sign))
        found.append((_refined(band, lines, start, sign), sign))
    offset, sign = min(found, key=lambda candidate: penalised(*candidate))
    return offset, sign, float(lines.mismatch(offset, sign).sum())


def _refined(band: Band, lines: Lines, start: float, sign: int) -> float:
    step = band.bins[1] / 3
    return descend(lambda offset: float(lines.mismatch(offset, sign).sum()), start, step, 12 * step)


def _roll_step(band: Band, pixels: float) -> float:
    """The roll in degrees that moves the detector's edge by so many pixels."""
    return float(np.degrees(pixels / (max(band.view.shape) / 2)))


def _roll_by_symmetry(mean: MeanView, band: Band, offset: float, sign: int) -> float:
    def cost(offset: float, roll: float) -> float:
        return float(mean.mismatch(offset, roll).sum())

    size = mean.bins[1]
    roll = descend(lambda roll: cost(offset, roll), 0.0, _roll_step(band, size / 2), _LARGEST_ROLL_DEG)
    centre = descend(lambda offset: cost(offset, roll), offset, size / 3, size)
    roll = descend(lambda roll: cost(centre, roll), roll, _roll_step(band, size / 3), _roll_step(band, size))
    if abs(roll) < _roll_step(band, 2 * _SMALLEST_SHIFT_PIXELS):
        return 0.0
    new, old = mean.mismatch(centre, roll), mean.mismatch(centre, 0.0)
    clear = new.sum() < 0.7 * old.sum() or clearly_better(new, old, by=0.05)
    rolled, level = (band.lines(offset, turn).mismatch(offset, sign).sum() for turn in (roll, 0.0))
    both = new.sum() < 0.92 * old.sum() and rolled < 0.95 * level
    return roll if both or (clear and rolled < 1.05 * level + 0.002) else 0.0


def _roll_by_opposite_rays(band: Band, offset: float, sign: int) -> float:
    def parts(roll: float) -> np.ndarray:
        return band.lines(offset, roll).mismatch(offset, sign)

    roll = descend(
        lambda roll: float(parts(roll).sum()), 0.0, max(_roll_step(band, 0.5), 0.2), _LARGEST_ROLL_DEG
    )
    large = _roll_step(band, 5 * _SMALLEST_SHIFT_PIXELS) < abs(roll) < _LARGEST_ROLL_DEG
    return roll if large and clearly_better(parts(roll), parts(0.0), by=0.3) else 0.0
