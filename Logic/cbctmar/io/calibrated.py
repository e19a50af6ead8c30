"""The geometry that a scan is given: what was stated, completed and checked by its own views."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import InputError
from ..geometry import Geometry
from ..preprocessing.alignment import GOOD_MATCH, Alignment, align, on_markers
from ..preprocessing.axis import lies_horizontally
from ..preprocessing.closure import repeats_first_view, stops_short
from ..progress import Progress
from .acquisition import Settings
from .choices import AXES
from .circle import Circle, direction_of
from .description import Description
from .scanners.orbits import rotation

_STEP = "Checking the geometry"
_TOLERATED_PIXELS = 1.5
_NO_MATCH = 0.6


def calibrated(
    views: np.ndarray, description: Description, report: dict[str, Any], progress: Progress
) -> Geometry | None:
    """The scan's geometry. Findings go into the report's "estimated" and "warnings"."""
    report["estimated"] = {}
    geometry = description.geometry
    if geometry is None:
        return None
    progress(_STEP, 0.0)
    if description.circle is not None:
        geometry = _completed(views, description.circle, description.acquisition.settings, report).geometry
    elif found := align(views, geometry, find_roll=description.acquisition.refine):
        pitch = geometry.pixel[lies_horizontally(geometry)]
        report["opposite_ray_mismatch"] = round(found.mismatch, 4)
        if description.acquisition.refine:
            geometry = found.applied_to(geometry)
            changes = {"offset_change_mm": found.offset * pitch, "roll_change_deg": found.roll}
            report["estimated"] = changes | {"direction_reversed": bool(found.reverse)}
            if found.reverse:
                geometry, report["handedness_known"] = _turning_back(geometry), False
        else:
            _warn_of_offset(report, found, pitch)
            if found.reverse:
                _warn_of_direction(report, found)
    progress(_STEP, 1.0)
    return geometry


def _completed(views: np.ndarray, circle: Circle, settings: Settings, report: dict[str, Any]) -> Circle:
    estimated, is_stack = report["estimated"], report["format"] == "stack"
    if settings.angles is None and _ends_on_arc(views, settings.arc):
        circle = replace(circle, angles_deg=circle.angles_deg * len(views) / (len(views) - 1))
        estimated["last_view_ends_arc"] = True
    find_roll = settings.roll is None
    found = align(views, circle.geometry, find_roll=find_roll)
    if settings.axis is None and (found is None or found.mismatch > GOOD_MATCH / 3):
        lying = replace(circle, axis="horizontal")
        other = align(views, lying.geometry, find_roll=find_roll)
        if other and other.mismatch < min(_NO_MATCH, 0.6 * (found.mismatch if found else 1)):
            circle, found, estimated["axis"] = lying, other, "horizontal"
    if (
        is_stack
        and settings.angles is None
        and (found is None or found.reverse is None or found.mismatch > GOOD_MATCH / 3)
    ):
        _refuse_transposed(views, circle, settings, found.mismatch if found else 1.0)
    if settings.angles is None and settings.arc is None and stops_short(views):
        raise InputError("The last view does not lead back to the first: give the arc, even if it is 360.")
    if found is None:
        if settings.direction is None or settings.offset is None:
            report["warnings"].append(
                "No ray is measured twice, so the axis offset and the direction could not be found "
                "from the views."
            )
        return circle

    report["opposite_ray_mismatch"] = round(found.mismatch, 4)
    if found.mismatch > _NO_MATCH:
        report["warnings"].append(
            "Opposite views do not match, so the geometry is unconfirmed: check the arc, the axis "
            "and the views' order."
        )
    body, found = found, on_markers(views, circle.geometry, found)
    if settings.offset is None:
        if found.offset != body.offset:
            estimated["offset_without_markers_mm"] = round(body.offset * circle.pitch, 4)
            report["warnings"].append(
                "Small dense objects move within the rest, so the axis offset that makes them sharp "
                f"was used; --offset {body.offset * circle.pitch:.3g} makes the rest sharp instead."
            )
        circle = replace(circle, offset=found.offset * circle.pitch)
        estimated |= {"offset_mm": round(circle.offset, 4), "offset_pixels": round(found.offset, 3)}
    elif abs(body.offset) > _TOLERATED_PIXELS:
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
    elif found.reverse:
        _warn_of_direction(report, found)
    return circle


def _turning_back(geometry: Geometry) -> Geometry:
    """Each view moved about the axis to minus its angle."""
    return geometry.moved(rotation((0, 0, 1), -2 * geometry.angles_deg))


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
            found = align(thin, replace(trial, axis=lying).geometry, find_roll=False)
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
    if found.mismatch < _NO_MATCH:
        report["handedness_known"] = False
        report["warnings"].append(
            "The views fit rotation the other way than stated, so edges will be doubled: check the direction."
        )
