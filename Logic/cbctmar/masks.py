"""A mask that a user gives, brought onto the grid of the volume that it belongs to."""

import numpy as np
import SimpleITK as sitk

from .errors import InputError

_MOST_LABELS = 64


def mask_on(volume: sitk.Image, mask: sitk.Image | np.ndarray) -> np.ndarray:
    """Boolean [z, y, x], true wherever the mask is not zero.

    An image is placed by its own position in space, so it may be cropped or turned, as Slicer saves segments.
    """
    if isinstance(mask, np.ndarray):
        if mask.shape != (wanted := volume.GetSize()[::-1]):
            raise InputError(f"The metal's mask has the shape {mask.shape}, but the volume has {wanted}.")
        return _marked(mask)
    if mask.GetDimension() != 3 or mask.GetNumberOfComponentsPerPixel() != 1:
        raise InputError("The metal's mask must have three dimensions and one value for each voxel.")
    marked = _marked(sitk.GetArrayViewFromImage(mask))
    marks = sitk.GetImageFromArray(marked.view(np.uint8))
    marks.CopyInformation(mask)
    placed = sitk.GetArrayFromImage(sitk.Resample(marks, volume, interpolator=sitk.sitkNearestNeighbor))
    if marked.any() and not placed.any():
        raise InputError("The metal's mask marks nothing inside the volume; it may belong to another scan.")
    return placed.view(bool)


def labels_on(volume: sitk.Image, labels: sitk.Image) -> np.ndarray:
    """Whole numbers [z, y, x] from a label map, which is placed by its own position in space."""
    values = sitk.GetArrayViewFromImage(labels)
    numbers = np.unique(values[values != 0])
    if values.ndim != 3 or not 0 < len(numbers) <= _MOST_LABELS or (numbers % 1).any() or numbers[0] < 0:
        raise InputError(f"The regions must be a volume of 0 and 1 to {_MOST_LABELS} whole labels above 0.")
    image = sitk.Resample(labels, volume, sitk.Transform(), sitk.sitkNearestNeighbor, 0, sitk.sitkUInt32)
    placed = sitk.GetArrayFromImage(image)
    if len(lost := np.setdiff1d(numbers, placed[placed > 0])):
        raise InputError(f"The label {lost[0]:g} marks no voxel of the volume; is it from this scan?")
    return placed


def _marked(values: np.ndarray) -> np.ndarray:
    marked = values != 0
    labels = values[marked]
    if not (labels > 0).all() or len(np.unique(labels[:: len(labels) // 10**6 + 1])) > _MOST_LABELS:
        raise InputError(
            "The metal's mask holds grey values; it must be 0 outside the metal and a label inside."
        )
    return marked
