"""From whatever a detector recorded to finite line integrals, in place."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from ..geometry import Geometry
from ..runtime.progress import Progress, run_threaded
from . import air
from .blocks import thumbnails
from .lighting import lighting
from .saturation import Saturation, ceiling_of
from .usable import Filler, fill, usable_box, usable_in_counts, within
from .values import DIMMEST_AIR, is_in_hu, is_whole, is_wrapped, kind_of, refuse_bright_object

DISPLAY_RANGE = 4.0
"""The line integral that a picture's white stands for."""

_OPAQUE_TRANSMISSION = 1e-4
_STEP = "Preparing the views"


def to_line_integrals(
    views: np.ndarray,
    *,
    values: str | None,
    flat: np.ndarray | None,
    dark: np.ndarray | None,
    geometry: Geometry | None,
    names: Sequence[str] | None,
    report: dict[str, Any],
    progress: Progress,
) -> np.ndarray | None:
    """Convert float32 `views` of the kind `values` (None: find out), and say in `report` what was done.

    Of counts, it returns the map of usable pixels, having filled the others. Finite line integrals are not
    touched. `names` are the views' files, for messages.
    """
    if values is None and len(views) > 1 and dark is None and is_in_hu(views):
        raise InputError(
            "These values are those of a reconstructed volume in HU: use 'cbctmar correct-volume'."
        )
    if values in (None, "counts") and is_wrapped(views):
        for image in (*views, *(field for field in (flat, dark) if field is not None)):
            image[image < 0] += 65_536
        report["warnings"].append("The counts were unsigned but saved as signed, and were read as unsigned.")
    has_fields = flat is not None or dark is not None
    kind = values or ("counts" if has_fields else None)
    kind = kind or kind_of(views, is_scan=geometry is not None, warnings=report["warnings"])
    if has_fields and kind not in ("counts", "transmission"):
        raise InputError(f"Flat and dark fields are for counts, but the values are said to be {kind}.")
    report |= {"values": kind, "values_estimated": values is None}
    if filled := _make_finite(views, progress):
        report["warnings"].append(f"{filled:,} values were not finite and were filled from their neighbours.")
    if kind == "display":
        for view in views:
            view -= view.min()
            view *= DISPLAY_RANGE / max(view.max(), 1e-30)
    elif kind != "line-integrals":
        return _take_logarithm(views, kind, flat, dark, geometry, names, report, progress)
    return None


def _make_finite(views: np.ndarray, progress: Progress) -> int:
    """Fill NaN and -infinity from around; +infinity becomes the view's highest value."""
    counts = np.zeros(len(views), int)
    last: list[Filler] = []

    def repair(index: int) -> None:
        view = views[index]
        finite = np.isfinite(view)
        if finite.all():
            return
        if not finite.any():
            raise InputError(f"View {index + 1} holds no finite values.")
        counts[index] = finite.size - np.count_nonzero(finite)
        infinite = view == np.inf
        view[infinite] = max(view[finite].max(), -np.log(_OPAQUE_TRANSMISSION))
        bad = ~(finite | infinite)
        filler = next((known for known in last[-1:] if np.array_equal(known.bad, bad)), None) or Filler(bad)
        last[:] = [filler]
        filler.fill(view)

    run_threaded(repair, range(len(views)), "Checking the views", progress)
    return int(counts.sum())


def _take_logarithm(
    views: np.ndarray,
    kind: str,
    flat: np.ndarray | None,
    dark: np.ndarray | None,
    geometry: Geometry | None,
    names: Sequence[str] | None,
    report: dict[str, Any],
    progress: Progress,
) -> np.ndarray:
    whole, has_fields = is_whole(views), flat is not None or dark is not None
    dark = None if dark is None else np.nan_to_num(dark, posinf=0, neginf=0)
    gain = None
    if flat is not None:
        gain = flat if dark is None else flat - dark
        if not np.nanpercentile(gain, 75) > 0:
            raise InputError(
                "The flat field is no brighter than the dark field, so the two are probably swapped."
            )
    usable = usable_in_counts(views, dark, gain, geometry, whole=whole)
    ceiling = ceiling_of(views, usable) if whole else None
    if gain is None and kind == "counts" and (gain := lighting(views, dark, usable, ceiling)) is not None:
        usable &= np.isfinite(gain)
        flat = gain if dark is None else gain + dark
        report["lighting"] = {"lowest": float(gain[usable].min()), "highest": float(gain[usable].max())}
    gain = None if gain is None else np.where(usable, gain, np.median(gain[usable]))
    filler, box = None if usable.all() else Filler(~usable), usable_box(usable)
    saturation = None if ceiling is None else Saturation(ceiling, usable, flat)
    cells = np.empty((len(views), *thumbnails(views[:1, *box]).shape[1:]), np.float32)

    def normalise(index: int) -> None:
        view = views[index]
        if saturation is not None:
            saturation.mark(index, view)
        if dark is not None:
            view -= dark
        if whole:
            np.maximum(view, 0.5, out=view)  # No count at all is darker than one, and not infinitely dark.
        if gain is not None:
            view /= gain
        if filler is not None:
            filler.fill(view)
        cells[index] = thumbnails(view[None, *box])[0]

    run_threaded(normalise, range(len(views)), _STEP, progress)
    if not np.median(cells.max(axis=(1, 2))) > (0.5 if whole and gain is None else 0):
        raise InputError("The views are no brighter than the dark level, so they show nothing.")
    if report["values_estimated"] and has_fields and len(views) > 1:
        refuse_bright_object(cells * np.float32(1e4 / cells.max()), has_fields=True)
    if saturation is not None and saturation.air_known:
        levels = np.ones(len(views))
    else:
        lit = geometry and within(geometry, box)
        levels = _levels(cells, kind == "transmission" or gain is not None, lit, report)
    _refuse_blank(cells, levels, names)

    def logarithm(index: int) -> None:
        view, level = views[index], np.float32(levels[index])
        if not whole and (lowest := view.min()) < 1e-30 * level:
            darkest = np.min(view, where=view > 1e-9 * level, initial=level) if lowest <= 0 else level
            view[view < 1e-30 * level] = min(darkest, _OPAQUE_TRANSMISSION * level)
        np.divide(level, view, out=view)
        np.log(view, out=view)

    run_threaded(logarithm, range(len(views)), "Taking the logarithm", progress)
    if saturation is not None:
        saturation.restore(views, report, needs_air=flat is None and geometry is not None)
        fill(views, ~usable)
    return usable


def _levels(
    cells: np.ndarray, normalised: bool, geometry: Geometry | None, report: dict[str, Any]
) -> np.ndarray:
    """What each view is divided by. Views that are `normalised` keep 1 unless their air says otherwise."""
    levels = air.air_levels(cells)
    seen = np.isfinite(levels)
    if normalised:
        usual = np.nanmedian(levels) if seen.mean() > 0.9 else 1.0
        drifts = seen.mean() > 0.9 and np.nanstd(levels) > 0.005 * usual and abs(usual - 1) < 0.1
        if usual < 0.5 or not (drifts or abs(usual - 1) > 0.05):
            if (
                report["values"] == "transmission"
                and report["values_estimated"]
                and cells.max() < DIMMEST_AIR
            ):
                report["warnings"].append(
                    "No view shows air, so the values were taken for transmission, with air at 1: if they "
                    "are not, give --flat or --values."
                )
            return np.ones(len(cells))
    if seen.any():
        levels = air.filled_in(levels)
    else:
        levels = np.full(len(cells), air.hidden_air_level(cells, geometry))
        if geometry is not None:
            report["warnings"].append(
                "No view shows air, so its level is a guess and HU may be off: give --flat, even as "
                "one number, or --values if these are not counts."
            )
    low, middle, high = np.percentile(levels, [0, 50, 100]).tolist()
    report["air_level"] = {
        "lowest": low,
        "median": middle,
        "highest": high,
        "views_with_air": int(seen.sum()),
    }
    return levels


def _refuse_blank(cells: np.ndarray, levels: np.ndarray, names: Sequence[str] | None) -> None:
    """Name a view that shows nothing, next to one that shows the object."""
    if len(cells) < 8:
        return
    brightness = np.percentile(cells, 90, axis=(1, 2))
    shadow = np.log(levels[:, None, None] / np.maximum(cells, 1e-4 * levels[:, None, None])).mean(axis=(1, 2))
    usual = np.median(shadow)
    jump = np.maximum(np.abs(np.diff(shadow, prepend=shadow[0])), np.abs(np.diff(shadow, append=shadow[-1])))
    flat = (usual > 0.02) & (shadow < 0.35 * usual) & (jump > 0.6 * usual)
    for blank, what in ((brightness < 0.05 * np.median(brightness), "dark"), (flat, "flat")):
        if blank.any():
            index = int(blank.argmax())
            view = f"'{names[index]}'" if names else f"View {index + 1} of {len(cells)}"
            raise InputError(f"{view} shows no object, as a {what} field does: take it out of the views.")
