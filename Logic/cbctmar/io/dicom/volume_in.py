"""A DICOM series as one image in HU."""

from collections import defaultdict
from itertools import pairwise

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset
from pydicom.pixels import apply_modality_lut

from ...errors import InputError
from ...runtime.limits import check_memory, check_volume_size
from ...runtime.progress import Progress, silent
from .files import check_pixels, path_of, read_frames, reading, rescale_of, stated_rescale, unusable
from .identity import UNSETTLED
from .series import Series, Slice
from .spacing import grid_for, remember_places

_AIR_HU, _BRIGHT_HU = -1000, 1000


def read_series(series: Series, *, allow_missing: bool = False, progress: Progress = silent) -> sitk.Image:
    """The slices as float32, each in its own place. A tilted gantry gives a sheared direction matrix."""
    first = series[0]
    planes, step = grid_for(series, allow_missing=allow_missing)
    size = first.tags.Columns, first.tags.Rows, int(planes[-1]) + 1
    check_volume_size(size)
    for tags in {id(one.tags): one.tags for one in series}.values():
        check_pixels(tags)
    check_memory(8.0 * np.prod(size, dtype=np.float64), "export a smaller part of the volume")

    voxels = np.empty(size[::-1], np.float32)
    slices = {one: voxels[plane] for one, plane in zip(series, planes, strict=True)}
    _read_stored(slices, progress)
    _rescale(slices)
    for below, above in pairwise(planes):
        for plane in range(below + 1, above):
            voxels[plane] = voxels[below] + (plane - below) / (above - below) * (
                voxels[above] - voxels[below]
            )
    image = sitk.GetImageFromArray(voxels)
    image.SetOrigin(first.position.tolist())
    image.SetSpacing([*first.pixel, float(np.linalg.norm(step))])
    image.SetDirection(np.column_stack([*first.axes, step / np.linalg.norm(step)]).ravel().tolist())
    image.SetMetaData("cbctmar.source", str(path_of(first.tags).resolve()))
    remember_places(image, series, planes)
    with reading(path_of(first.tags)):
        if not first.oriented or UNSETTLED in str(first.tags.get("ImageComments")):
            image.SetMetaData("cbctmar.handedness_known", "false")
    return image


def read_slices(chosen: list[Slice]) -> dict[Slice, np.ndarray]:
    """The real values of a few slices of one series."""
    slices = {one: np.empty((one.tags.Rows, one.tags.Columns), np.float32) for one in chosen}
    _read_stored(slices, silent)
    _rescale(slices)
    return slices


def _read_stored(slices: dict[Slice, np.ndarray], progress: Progress) -> None:
    files: dict[int, dict[int, Slice]] = defaultdict(dict)
    for one in slices:
        files[id(one.tags)][one.frame] = one
    done = 0
    for frames in files.values():
        for frame, stored in enumerate(read_frames(next(iter(frames.values())).tags)):
            if frame in frames:
                slices[frames[frame]][:] = stored
                progress("Reading DICOM", (done := done + 1) / len(slices))


def _rescale(slices: dict[Slice, np.ndarray]) -> None:
    """Turn stored values into real ones, in place."""
    first = next(iter(slices))
    with reading(path_of(first.tags)):
        bare = [one for one in slices if stated_rescale(one.tags, one.frame) is None]
        if bare and any(rescale_of(one.tags, one.frame) != (1, 0) for one in slices):
            raise unusable(bare[0].tags, "RescaleIntercept")
        top = (
            _top_of_negative(slices) if first.tags.get("PhotometricInterpretation") == "MONOCHROME1" else None
        )
    for one, values in slices.items():
        with reading(path_of(one.tags)):
            padding = _padding(one.tags, values)
            if top is not None:
                np.subtract(top, values, out=values)
            if one.tags.get("ModalityLUTSequence"):
                values[:] = apply_modality_lut(values.astype(np.int64), one.tags)
            else:
                slope, intercept = rescale_of(one.tags, one.frame)
                values[:] = values.astype(np.float64) * slope + intercept
            if padding.any():  # At the top of the range it would pass for metal. Any other is kept as it is.
                values[padding & (values > _BRIGHT_HU)] = _AIR_HU


def _padding(tags: Dataset, stored: np.ndarray) -> np.ndarray:
    if (value := tags.get("PixelPaddingValue")) is None:
        return np.zeros(stored.shape, bool)
    limit = tags.get("PixelPaddingRangeLimit")
    # Writers mix up the tag's signed and unsigned forms, so its bits are read as the pixels' are.
    kind = f"{'i' if tags.PixelRepresentation else 'u'}{max(tags.BitsAllocated // 8, 1)}"
    low, high = np.sort(np.array([value, value if limit is None else limit]).astype(kind))
    return (stored >= low) & (stored <= high)


def _top_of_negative(slices: dict[Slice, np.ndarray]) -> int | None:
    """The number to subtract stored values from, or None if dense things are already high.

    By the standard, MONOCHROME1 concerns only the display, but some writers store a negative with it. The
    values tell which: the object is denser than its surroundings, and bone or metal lies furthest out.
    """
    one = next(iter(slices))
    sampled = list(slices.items())[:: max(len(slices) // 32, 1)]
    sample = np.array([np.where(_padding(s.tags, values), np.nan, values) for s, values in sampled])
    rows, columns = (n // 4 for n in sample.shape[1:])
    inside = np.nanmean(sample[:, rows : -rows or None, columns : -columns or None]) - np.nanmean(sample)
    low, high = np.nanmin(sample), np.nanmax(sample)
    outermost = low + high - 2 * np.nanmedian(sample)
    if not inside * outermost > 0:
        raise InputError(
            f"{path_of(one.tags).name} is MONOCHROME1, and its values do not show whether they are "
            "inverted; export the volume as MONOCHROME2."
        )
    if inside * rescale_of(one.tags, one.frame)[0] > 0:
        return None
    return 2 ** int(high).bit_length() - 1 if low >= 0 else -1
