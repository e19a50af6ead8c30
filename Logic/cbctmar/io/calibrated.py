"""The geometry that a scan is given: what was stated, completed and checked by its own views."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..calibration.alignment import GOOD_MATCH, Alignment, align
from ..calibration.axis import lies_horizontally
from ..calibration.closure import repeats_first_view, stops_short, views_per_turn
from ..calibration.opposite_rays import is_full_turn
from ..calibration.order import jumps
from ..errors import InputError
from ..geometry import Geometry
from ..runtime.progress import Progress
from .acquisition import Settings
from .choices import AXES
from .circle import Circle, direction_of
from .description import Description
from .scanners.orbits import rotation

_STEP = "Checking the geometry"
_TOLERATED_PIXELS = 1.5
_NO_MATCH = 0.6


def calibrated(
    views: np.ndarray,
    box: tuple[slice, slice],
    description: Description,
    names: Sequence[str] | None,
    report: dict[str, Any],
    progress: Progress,
) -> Geometry | None:
    """The scan's geometry, or a refusal if the views within `box` contradict it.

    Findings go into the report's "estimated" and "warnings". `names` are the views' files, for messages.
    """
    report["estimated"] = {}
    geometry, acquisition = description.geometry, description.acquisition
    if geometry is None:
        return None
    progress(_STEP, 0.0)
    if description.circle is not None:
        geometry = _completed(views, box, description.circle, acquisition.settings, names, report).geometry
    else:
        found = align(views, geometry, find_roll=acquisition.refine, box=box)
        _check_order(views[:, *box], geometry, found, acquisition.settings, names, report)
        if found is not None:
            _judge(found, geometry, acquisition.settings, report)
            if acquisition.refine:
                geometry = _refined(geometry, found, report)
            else:
                _warn_of_offset(report, found, geometry.pixel[lies_horizontally(geometry)])
                _warn_of_direction(report, found)
    progress(_STEP, 1.0)
    return geometry


def _refined(geometry: Geometry, found: Alignment, report: dict[str, Any]) -> Geometry:
    """A scanner's nominal geometry with what the views ask for."""
    report["estimated"] = {
        "offset_change_mm": found.offset * geometry.pixel[lies_horizontally(geometry)],
        "roll_change_deg": found.roll,
        "direction_reversed": bool(found.reverse),
    }
    geometry = found.applied_to(geometry)
    if not found.reverse:
        return geometry
    report["handedness_known"] = False
    return geometry.moved(rotation((0, 0, 1), -2 * geometry.angles_deg))


def _object(fault: str | None, settings: Settings, report: dict[str, Any]) -> None:
    """Refuse a scan that has a fault, unless the user has taken its geometry in hand."""
    if fault is None:
        return
    if settings.offset is None or settings.direction is None:
        raise InputError(fault)
    report["warnings"].append(fault)


def _check_order(
    views: np.ndarray,
    geometry: Geometry,
    found: Alignment | None,
    settings: Settings,
    names: Sequence[str] | None,
    report: dict[str, Any],
) -> None:
    if not (pairs := jumps(views, geometry.angles_deg)):
        return
    first, second = (f"'{names[index]}'" if names else f"view {index + 1}" for index in pairs[0])
    jump = f"{first} does not lead on to {second}"
    # One jump may be a patient's start, which leaves most opposite rays in agreement.
    if len(pairs) == 1 and found is not None and found.mismatch < GOOD_MATCH and found.reverse is not None:
        report["warnings"].append(f"The object moved, or views are missing: {jump}.")
    else:
        fault = f"The views are out of order, or some are missing: {jump}. Sort them, or list their angles."
        _object(fault, settings, report)


def _judge(found: Alignment, geometry: Geometry, settings: Settings, report: dict[str, Any]) -> None:
    """Object to a geometry that no offset or direction makes fit."""
    report["opposite_ray_mismatch"] = round(found.mismatch, 4)
    fault = None
    if found.stretch != 1:
        arc = _arc_of(geometry.angles_deg)
        fault = (
            f"The views fit an arc of about {arc * found.stretch:.0f} degrees, not {arc:.0f}: give the arc "
            "or the angles that the scan really had."
        )
    elif found.contradicted:
        fault = (
            "Opposite views do not show the same object: check the arc, the angles and the offset of a "
            "shifted detector, and that the views are of one scan."
        )
    elif found.mismatch > _NO_MATCH:
        report["warnings"].append(
            "Opposite views hardly match, as in a very noisy scan, so the geometry is unconfirmed: check "
            "the arc and the axis."
        )
    _object(fault, settings, report)


def _completed(
    views: np.ndarray,
    box: tuple[slice, slice],
    circle: Circle,
    settings: Settings,
    names: Sequence[str] | None,
    report: dict[str, Any],
) -> Circle:
    estimated, is_stack, lit = report["estimated"], report["format"] == "stack", views[:, *box]
    assumed = settings.angles is None and settings.arc is None
    if assumed and (per_turn := views_per_turn(lit)):
        circle = replace(circle, angles_deg=circle.angles_deg * len(views) / per_turn)
        estimated["arc_deg"] = round(_arc_of(circle.angles_deg), 2)
    elif settings.angles is None and _ends_on_arc(lit, settings.arc):
        circle = replace(circle, angles_deg=circle.angles_deg * len(views) / (len(views) - 1))
        estimated["last_view_ends_arc"] = True
    find_roll = settings.roll is None
    aligned = partial(align, views, find_roll=find_roll, box=box)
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
    if unexplained and doubtful and is_stack and settings.angles is None:
        _refuse_transposed(views, circle, settings, mismatch)
    _check_order(lit, circle.geometry, found, settings, names, report)
    if unexplained and assumed and "arc_deg" not in estimated and stops_short(lit, confirmed=confirmed):
        raise InputError("The last view does not lead back to the first: give the arc, even if it is 360.")
    if found is None:
        if settings.direction is None or settings.offset is None:
            report["warnings"].append(
                "No ray is measured twice, so the axis offset and the direction could not be found "
                "from the views."
            )
        return circle

    _judge(found, circle.geometry, settings, report)
    if settings.offset is None:
        circle = replace(circle, offset=found.offset * circle.pitch)
        estimated |= {"offset_mm": round(circle.offset, 4), "offset_pixels": round(found.offset, 3)}
    elif abs(found.offset) > _TOLERATED_PIXELS:
        _refuse_offset_in_pixels(circle, found)
        _warn_of_offset(report, found, circle.pitch)
    if find_roll:
        circle = replace(circle, roll=found.roll)
        estimated["roll_deg"] = round(found.roll, 3)
    if settings.direction is None:
        circle = replace(circle, angles_deg=-circle.angles_deg) if found.reverse else circle
        estimated |= {
            "direction": direction_of(circle.angles_deg),
            "direction_clear": found.reverse is not None,
        }
        if found.reverse is None and found.mismatch <= _NO_MATCH and settings.angles is None:
            report["warnings"].append(
                "The views fit both directions of rotation, so ccw was taken: if edges are doubled, "
                "give --direction cw."
            )
        if found.reverse and settings.angles is not None:
            report["warnings"].append(
                "The views fit the listed angles with the other sign, so that was used."
            )
    else:
        _warn_of_direction(report, found)
    return circle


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


def _refuse_transposed(views: np.ndarray, circle: Circle, settings: Settings, mismatch: float) -> None:
    """Try the other two axes as the views' axis, on a thinned stack."""
    for axis, place in ((1, "second"), (2, "last")):
        turned = np.moveaxis(views, axis, 0)
        step, down, along = (-(-n // 96) for n in turned.shape)
        angles = np.linspace(0, settings.arc or 360, len(turned), endpoint=False)[::step]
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


def _warn_of_offset(report: dict[str, Any], found: Alignment, pitch: float) -> None:
    if abs(found.offset) > _TOLERATED_PIXELS and found.mismatch < GOOD_MATCH:
        report["warnings"].append(
            f"The views put the axis {found.offset * pitch:+.3g} mm from where the geometry does, so "
            "edges may be doubled: check that the offset is in mm, not pixels, and has the right sign."
        )


def _warn_of_direction(report: dict[str, Any], found: Alignment) -> None:
    if found.reverse and found.mismatch < _NO_MATCH:
        report["handedness_known"] = False
        report["warnings"].append(
            "The views fit rotation the other way than stated, so edges will be doubled: check the direction."
        )
