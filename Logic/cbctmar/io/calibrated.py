"""The geometry that a scan is given: what was stated, completed and checked by its own views."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..calibration.alignment import GOOD_MATCH, Alignment, align
from ..calibration.axis import lies_horizontally
from ..calibration.closure import repeats_first_view, stops_short, views_per_turn
from ..calibration.opposite_rays import is_full_turn
from ..calibration.order import gap, jumps
from ..errors import InputError
from ..geometry import Geometry
from .acquisition import Settings
from .choices import AXES
from .circle import Circle, direction_of
from .scanners.orbits import rotation

_TOLERATED_PIXELS = 1.5
_NO_MATCH = 0.6


@dataclass(frozen=True)
class GeometryCheck:
    """Holds a geometry against line integrals that are usable within `box`, and refuses a contradiction.

    Findings go into the report's "estimated" and "warnings". `names` are the views' files, for messages.
    """

    views: np.ndarray
    box: tuple[slice, slice]
    settings: Settings
    names: Sequence[str] | None
    report: dict[str, Any]

    def of_geometry(self, geometry: Geometry, *, refine: bool) -> Geometry:
        """A stated geometry as it is or, to `refine` a scanner's nominal one, with what the views ask for."""
        found = align(self.views, geometry, find_roll=refine, box=self.box)
        self._check_order(geometry, found)
        if found is None:
            return geometry
        self._judge(found, geometry)
        pitch = geometry.pixel[lies_horizontally(geometry)]
        if not refine:
            self._warn_of_offset(found, pitch)
            self._warn_of_direction(found)
            return geometry
        self.report["estimated"] = {
            "offset_change_mm": found.offset * pitch,
            "roll_change_deg": found.roll,
            "direction_reversed": bool(found.reverse),
        }
        geometry = found.applied_to(geometry)
        if not found.reverse:
            return geometry
        self.report["handedness_known"] = False
        return geometry.moved(rotation((0, 0, 1), -2 * geometry.angles_deg))

    def of_circle(self, circle: Circle) -> Geometry:
        """The circle, with what the settings leave open found from the views."""
        settings, estimated, lit = self.settings, self.report["estimated"], self.views[:, *self.box]
        assumed = settings.angles is None and settings.arc is None
        if assumed and (per_turn := views_per_turn(lit)):
            circle = replace(circle, angles_deg=circle.angles_deg * len(lit) / per_turn)
            estimated["arc_deg"] = round(_arc_of(circle.angles_deg), 2)
        elif settings.angles is None and _ends_on_arc(lit, settings.arc):
            circle = replace(circle, angles_deg=circle.angles_deg * len(lit) / (len(lit) - 1))
            estimated["last_view_ends_arc"] = True
        aligned = partial(align, self.views, find_roll=settings.roll is None, box=self.box)
        found = aligned(circle.geometry)
        if settings.axis is None and (found is None or found.mismatch > GOOD_MATCH / 3):
            lying = replace(circle, axis="horizontal")
            other = aligned(lying.geometry, judge=False)
            if other and _lies_better(other, found, full_turn=is_full_turn(circle.angles_deg)):
                circle, found, estimated["axis"] = lying, aligned(lying.geometry), "horizontal"
        mismatch = found.mismatch if found else 1.0
        confirmed = found is not None and found.reverse is not None and not found.contradicted
        unexplained = found is None or found.stretch == 1
        doubtful = not confirmed or mismatch > GOOD_MATCH / 3
        if unexplained and doubtful and self.report["format"] == "stack" and settings.angles is None:
            _refuse_transposed(self.views, circle, settings.arc or 360, mismatch)
        self._check_order(circle.geometry, found)
        if unexplained and assumed and "arc_deg" not in estimated and stops_short(lit, confirmed=confirmed):
            raise InputError(
                "The last view does not lead back to the first: give the arc, even if it is 360."
            )
        if found is not None:
            self._judge(found, circle.geometry)
            circle = self._completed(circle, found)
        elif settings.direction is None or settings.offset is None:
            self._warn(
                "No ray is measured twice, so the views show neither the axis offset nor the direction."
            )
        return circle.geometry

    def _completed(self, circle: Circle, found: Alignment) -> Circle:
        settings, estimated = self.settings, self.report["estimated"]
        if settings.offset is None:
            circle = replace(circle, offset=found.offset * circle.pitch)
            estimated |= {"offset_mm": round(circle.offset, 4), "offset_pixels": round(found.offset, 3)}
        else:
            _refuse_offset_in_pixels(circle, found)
            self._warn_of_offset(found, circle.pitch)
        if settings.roll is None:
            circle = replace(circle, roll=found.roll)
            estimated["roll_deg"] = round(found.roll, 3)
        if settings.direction is not None:
            self._warn_of_direction(found)
            return circle
        circle = replace(circle, angles_deg=-circle.angles_deg) if found.reverse else circle
        estimated |= {
            "direction": direction_of(circle.angles_deg),
            "direction_clear": found.reverse is not None,
        }
        if found.reverse is None and found.mismatch <= _NO_MATCH and settings.angles is None:
            self._warn(
                "The views fit both directions of rotation, so ccw was taken: if edges are doubled, "
                "give --direction cw."
            )
        if found.reverse and settings.angles is not None:
            self._warn("The views fit the listed angles with the other sign, so that was used.")
        return circle

    def _check_order(self, geometry: Geometry, found: Alignment | None) -> None:
        lit, listed = (
            self.views[:, *self.box],
            self.settings.angles is not None or self.settings.geometry is not None,
        )
        pairs = jumps(lit, geometry.angles_deg)
        clipped = self.report.get("saturation", {}).get("air_over_level")
        floor = np.log(clipped) if clipped else -np.inf
        if not listed and len(pairs) < 2 and (last := gap(lit, floor)) is not None:
            self._object(f"Views are missing after {self._name(last)}: put them back, or list the angles.")
        elif pairs:
            jump = " does not lead on to ".join(map(self._name, pairs[0]))
            # A lone jump that is no gap is a patient's start, which leaves most opposite rays in agreement.
            if len(pairs) == 1 and found and found.mismatch < GOOD_MATCH and found.reverse is not None:
                self._warn(f"The object moved: {jump}.")
            else:
                self._object(
                    f"The views are out of order, or some are missing: {jump}. Sort them, or list "
                    "their angles."
                )

    def _judge(self, found: Alignment, geometry: Geometry) -> None:
        """Object to a geometry that no offset or direction makes fit."""
        self.report["opposite_ray_mismatch"] = round(found.mismatch, 4)
        if found.stretch != 1:
            arc = _arc_of(geometry.angles_deg)
            self._object(
                f"The views fit an arc of about {arc * found.stretch:.0f} degrees, not {arc:.0f}: give "
                "the arc or the angles that the scan really had."
            )
        elif found.contradicted:
            self._object(
                "Opposite views do not show the same object: check the arc, the angles and the offset of a "
                "shifted detector, and that the views are of one scan."
            )
        elif found.mismatch > _NO_MATCH:
            self._warn(
                "Opposite views hardly match, as in a very noisy scan, so the geometry is unconfirmed: check "
                "the arc and the axis."
            )

    def _warn_of_offset(self, found: Alignment, pitch: float) -> None:
        if abs(found.offset) > _TOLERATED_PIXELS and found.mismatch < GOOD_MATCH:
            self._warn(
                f"The views put the axis {found.offset * pitch:+.3g} mm from where the geometry does, so "
                "edges may be doubled: check that the offset is in mm, not pixels, and has the right sign."
            )

    def _warn_of_direction(self, found: Alignment) -> None:
        if found.reverse and found.mismatch < _NO_MATCH:
            self.report["handedness_known"] = False
            self._warn(
                "The views fit rotation the other way than stated, so edges will be doubled: check "
                "the direction."
            )

    def _object(self, fault: str) -> None:
        """Refuse a scan that has a fault, unless the user has taken its geometry in hand."""
        if self.settings.offset is None or self.settings.direction is None:
            raise InputError(fault)
        self._warn(fault)

    def _warn(self, sentence: str) -> None:
        self.report["warnings"].append(sentence)

    def _name(self, index: int) -> str:
        return f"'{self.names[index]}'" if self.names else f"view {index + 1}"


def _lies_better(lying: Alignment, upright: Alignment | None, *, full_turn: bool) -> bool:
    """Whether the views show a horizontal axis. In a short scan, two still edges mirror by chance."""
    rival = upright.mismatch if upright else 1.0
    shown = full_turn or (lying.reverse is not None and rival > GOOD_MATCH)
    return shown and lying.mismatch < min(_NO_MATCH, 0.6 * rival)


def _arc_of(angles_deg: np.ndarray) -> float:
    """The views' count times their mean step."""
    return float(np.ptp(np.unwrap(angles_deg, period=360))) * len(angles_deg) / (len(angles_deg) - 1)


def _ends_on_arc(views: np.ndarray, arc: float | None) -> bool:
    """Whether the last view stands at the arc's end, and not one step before it."""
    if arc is None or abs(arc) == 360:
        return repeats_first_view(views)
    count = len(views)
    return count > 8 and (20 * arc / (count - 1)) % 1 == 0 and (20 * arc / count) % 1 != 0


def _refuse_transposed(views: np.ndarray, circle: Circle, arc: float, mismatch: float) -> None:
    """Try the other two axes as the views' axis, on a thinned stack."""
    for axis, place in ((1, "second"), (2, "last")):
        turned = np.moveaxis(views, axis, 0)
        step, down, along = (-(-n // 96) for n in turned.shape)
        angles = np.linspace(0, arc, len(turned), endpoint=False)[::step]
        thin = np.ascontiguousarray(turned[::step, ::down, ::along])
        pixel = circle.pixel[0] * along, circle.pixel[1] * down
        trial = replace(circle, shape=thin.shape[1:], pixel=pixel, angles_deg=angles, offset=0.0)
        for lying in AXES:
            found = align(thin, replace(trial, axis=lying).geometry, find_roll=False, judge=False)
            if found and found.reverse is not None and found.mismatch < min(GOOD_MATCH, mismatch) / 3:
                raise InputError(
                    f"The stack seems to be transposed, with the views along its {place} axis: "
                    "save it as [view, row, column]."
                )


def _refuse_offset_in_pixels(circle: Circle, found: Alignment) -> None:
    pixels = circle.offset / circle.pitch + found.offset
    if abs(found.offset) > 3 * _TOLERATED_PIXELS and abs(pixels - circle.offset) < abs(found.offset) / 5:
        raise InputError(
            f"The offset of {circle.offset:g} seems to be in pixels, as the views put the axis "
            f"{pixels * circle.pitch:.3g} mm off centre: give it in mm, or leave it out."
        )
