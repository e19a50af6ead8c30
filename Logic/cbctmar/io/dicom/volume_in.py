"""A DICOM series as one image in HU."""

import logging
from collections import defaultdict

import numpy as np
import SimpleITK as sitk

from ...errors import InputError
from ...limits import check_memory, check_volume_size
from ...progress import Progress, silent
from .files import check_pixels, frame_count, path_of, read_frames, reading, rescale_of
from .identity import UNSETTLED
from .series import Series, repeats

logger = logging.getLogger(__name__)

_AIR_HU, _BRIGHT_HU = -1000, 1000
_TOLERANCE = 0.1  # Of a slice's spacing: positions are written with few digits.


def read_series(series: Series, *, progress: Progress = silent) -> sitk.Image:
    """The slices as float32, each in its own place. A tilted gantry gives a sheared direction matrix."""
    first = series[0]
    heights = np.array([one.height - first.height for one in series])
    count = _regular_count(series, heights)
    step = (series[-1].position - first.position) / (count - 1)
    size = first.tags.Columns, first.tags.Rows, count
    check_volume_size(size)
    for tags in {id(one.tags): one.tags for one in series}.values():
        check_pixels(tags)
    check_memory(8.0 * np.prod(size, dtype=np.float64), "export a smaller part of the volume")

    voxels = _read_voxels(series, progress)
    if not _is_even(heights):
        logger.warning("The slices are unevenly spaced, and were interpolated to an even spacing.")
        voxels = _evenly_spaced(voxels, heights, count)
    normal = np.cross(*first.axes)
    if np.linalg.norm(step - (step @ normal) * normal) * count < _TOLERANCE * min(first.pixel):
        step = (step @ normal) * normal
    image = sitk.GetImageFromArray(voxels)
    image.SetOrigin(first.position.tolist())
    image.SetSpacing([*first.pixel, float(np.linalg.norm(step))])
    image.SetDirection(np.column_stack([*first.axes, step / np.linalg.norm(step)]).ravel().tolist())
    image.SetMetaData("cbctmar.source", str(path_of(first.tags).resolve()))
    with reading(path_of(first.tags)):
        if not first.oriented or UNSETTLED in str(first.tags.get("ImageComments")):
            image.SetMetaData("cbctmar.handedness_known", "false")
    return image


def _is_even(heights: np.ndarray) -> bool:
    even = np.linspace(0, heights[-1], len(heights))
    return bool(np.abs(heights - even).max() <= _TOLERANCE * even[1])


def _regular_count(series: Series, heights: np.ndarray) -> int:
    """How many evenly spaced slices stand for the series, if any number can."""
    names = [path_of(one.tags).name for one in series]
    gaps = np.diff(heights)
    if repeats(series):
        at = gaps.argmin()
        raise InputError(
            f"Two slices of the series lie in the same place, in {names[at]} and {names[at + 1]}."
        )
    positions = np.array([one.position - series[0].position for one in series])
    astray = np.linalg.norm(positions - np.outer(heights / heights[-1], positions[-1]), axis=1)
    if astray.max() > min(series[0].pixel) / 2:
        raise InputError(f"The slice in {names[astray.argmax()]} is out of line with the rest of its series.")
    if _is_even(heights):
        return len(series)
    # A scan may change its spacing on purpose; then the slices' numbers run on, and so does the new spacing.
    with reading(path_of(series[0].tags)):
        numbers = [
            one.frame if frame_count(one.tags) > 1 else int(one.tags.get("InstanceNumber") or 0)
            for one in series
        ]
    skipped = np.abs(np.diff(numbers)) != 1
    around = np.pad(gaps, 1)
    lone = gaps > 1.75 * np.maximum(around[:-2], around[2:])
    if (skipped | lone).any():
        at = np.argmax(gaps * (skipped | lone))
        raise InputError(
            f"Slices are missing between {names[at]} and {names[at + 1]}, which are {gaps[at]:.3g} mm apart "
            f"where others are {gaps.min():.3g} mm."
        )
    return round(heights[-1] / np.percentile(gaps, 10, method="nearest")) + 1


def _read_voxels(series: Series, progress: Progress) -> np.ndarray:
    voxels = np.empty((len(series), series[0].tags.Rows, series[0].tags.Columns), np.float32)
    places: dict[int, dict[int, int]] = defaultdict(dict)
    for index, one in enumerate(series):
        places[id(one.tags)][one.frame] = index
    done = 0
    for indices in places.values():
        tags = series[next(iter(indices.values()))].tags
        for frame, stored in enumerate(read_frames(tags)):
            if frame not in indices:
                continue
            with reading(path_of(tags)):
                slope, intercept = rescale_of(tags, frame)
                values = voxels[indices[frame]]
                np.multiply(stored, slope, out=values, casting="unsafe")
                values += intercept
                if (padding := tags.get("PixelPaddingValue")) is not None:
                    _blank_bright_padding(values, stored, padding, tags.get("PixelPaddingRangeLimit"))
            done += 1
            progress("Reading DICOM", done / len(series))
    return voxels


def _blank_bright_padding(values: np.ndarray, stored: np.ndarray, padding: int, limit: int | None) -> None:
    """Padding at the top of the range would pass for metal. Any other is kept as it is."""
    # Writers mix up the tag's signed and unsigned forms, so its bits are read as the pixels' are.
    low, high = np.sort(np.array([padding, padding if limit is None else limit]).astype(stored.dtype))
    values[(stored >= low) & (stored <= high) & (values > _BRIGHT_HU)] = _AIR_HU


def _evenly_spaced(voxels: np.ndarray, heights: np.ndarray, count: int) -> np.ndarray:
    result = np.empty((count, *voxels.shape[1:]), np.float32)
    places = np.interp(np.linspace(0, heights[-1], count), heights, np.arange(len(heights)))
    for even, place in zip(result, places, strict=True):
        below = min(int(place), len(heights) - 2)
        even[:] = voxels[below] + (place - below) * (voxels[below + 1] - voxels[below])
    return result
