"""The regular grid that stands for a series, and the way back from it to the slices' own places."""

import json
import logging
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

from ...errors import InputError
from .files import frame_value, path_of, reading
from .series import Series, number_of, repeats, stated_step

logger = logging.getLogger(__name__)

_KEY = "cbctmar.slices"
_TOLERANCE = 0.1  # Of the spacing: how far a slice may lie from its plane of the grid.
_COARSEST_ROUNDING_MM = 0.1  # Positions are written with at least one decimal.
_NEGLIGIBLE_MM = 0.01
_FINEST_SPLIT = 5  # With this many planes to a slice, the nearest is always within the tolerance.


class Place(NamedTuple):
    """A slice's plane in the grid, the exact (i, j, k) of its first pixel, and its thickness in mm."""

    plane: int
    at: tuple[float, ...]
    thickness: float


def grid_for(series: Series, *, allow_missing: bool) -> tuple[np.ndarray, np.ndarray]:
    """The plane of the grid that each slice lies in, and the step in mm from one plane to the next."""
    first, names = series[0], [path_of(one.tags).name for one in series]
    offsets = np.array([one.position - first.position for one in series])
    normal = np.cross(*first.axes)
    heights = offsets @ normal
    if repeats(series):
        at = np.diff(heights).argmin()
        raise InputError(
            f"Two slices of the series lie in the same place, in {names[at]} and {names[at + 1]}."
        )
    astray = np.linalg.norm(offsets - np.outer(heights / heights[-1], offsets[-1]), axis=1)
    if astray.max() > max(min(first.pixel) / 2, _COARSEST_ROUNDING_MM):
        raise InputError(f"The slice in {names[astray.argmax()]} is out of line with the rest of its series.")
    lean = np.linalg.norm(offsets[-1] - heights[-1] * normal)
    along = offsets[-1] / heights[-1] if lean > _TOLERANCE * min(first.pixel) + 2 * astray.max() else normal
    if (rise := _even_rise(series, heights)) is not None:
        return np.arange(len(series)), along * rise

    gaps = np.diff(heights)
    with reading(path_of(first.tags)):
        counted = np.abs(np.diff([number_of(one.tags, one.frame) or 0 for one in series]))
    # A scan may change its spacing on purpose, and then the slices' numbers run on as before.
    skipped = (counted != max(counted.min(), 1)) & (gaps > 1.5 * gaps.min())
    if skipped.any() and not allow_missing:
        at = np.argmax(gaps * skipped)
        raise InputError(
            f"Slices are missing between {names[at]} and {names[at + 1]}, which are {gaps[at]:.3g} mm apart "
            f"where others are {gaps.min():.3g} mm; add them, or write DICOM, which keeps the gap."
        )
    logger.warning(
        f"The slices are unevenly spaced, {gaps.min():.3g} to {gaps.max():.3g} mm apart"
        f"{', and their numbers show that some are missing' * bool(skipped.any())}. DICOM output has each "
        "slice where it was; other formats have interpolated slices between them."
    )
    planes = _planes(heights)
    return planes, along * heights[-1] / planes[-1]


def _even_rise(series: Series, heights: np.ndarray) -> float | None:
    """The spacing, if the slices are even but for the rounding of their positions."""
    steps, gaps = len(heights) - 1, np.diff(heights)
    rise = heights[-1] / steps
    error = np.abs(heights - rise * np.arange(steps + 1)).max()
    if error < 1e-6:
        return rise
    with reading(path_of(series[0].tags)):
        stated = abs(stated_step(series[0].tags, series[0].frame) or 0)
    confirmed = abs(stated * steps - heights[-1]) < min(2 * error, stated / 2)
    # A missing slice doubles a gap, and so can rounding; then only the stated spacing tells them apart.
    if error <= min(_COARSEST_ROUNDING_MM, rise) and (confirmed or gaps.max() < 1.75 * gaps.min()):
        return stated if confirmed else rise
    return rise if error <= _TOLERANCE * rise else None


def _planes(heights: np.ndarray) -> np.ndarray:
    """The coarsest grid with a plane for every slice, so that no measured value is interpolated."""
    fine, order = np.percentile(np.diff(heights), 10, method="nearest"), np.arange(len(heights))
    for split in range(1, _FINEST_SPLIT + 1):
        exact = heights / heights[-1] * round(split * heights[-1] / fine)
        planes = np.maximum.accumulate(np.rint(exact).astype(int) - order) + order  # No two share a plane.
        if np.abs(planes - exact).max() <= _TOLERANCE * split:
            break
    return planes


def remember_places(image: sitk.Image, series: Series, planes: np.ndarray) -> None:
    """Note in the image where the slices were, unless its grid says so already."""
    places = []
    for one, plane in zip(series, planes.tolist(), strict=True):
        with reading(path_of(one.tags)):
            thickness = frame_value(one.tags, one.frame, "PixelMeasuresSequence", "SliceThickness")
        at = image.TransformPhysicalPointToContinuousIndex(one.position.tolist())
        places.append(Place(plane, at, thickness or image.GetSpacing()[2]))
    off = np.abs([np.subtract(place.at, (0, 0, place.plane)) for place in places]) * image.GetSpacing()
    if image.GetDepth() > len(places) or off.max() > _NEGLIGIBLE_MM:
        image.SetMetaData(_KEY, json.dumps([image.GetSize(), places]))


def remembered_places(image: sitk.Image) -> list[Place]:
    """What `remember_places` noted. Nothing if the image has been given another size since."""
    size, places = json.loads(image.GetMetaData(_KEY)) if image.HasMetaDataKey(_KEY) else ((), [])
    return [Place(*place) for place in places] if tuple(size) == image.GetSize() else []
