"""A region of interest in a stored volume."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import SimpleITK as sitk

from ..errors import InputError


def box_of(image: sitk.Image, region: Sequence[float]) -> tuple[slice, ...]:
    """The part of the [k, j, i] array that covers an upright box: its centre in LPS mm, then its sides."""
    numbers = np.asarray(region, float)
    if numbers.shape != (6,) or not np.isfinite(numbers).all() or (numbers[3:] <= 0).any():
        raise InputError("A region is six numbers in mm: its centre, and three sides that are above 0.")
    corners = numbers[:3] + numbers[3:] * list(product((-0.5, 0.5), repeat=3))
    indices = np.array([image.TransformPhysicalPointToContinuousIndex(at) for at in corners.tolist()])
    first = np.ceil(indices.min(axis=0).round(6)).clip(min=0)
    stop = np.minimum(np.floor(indices.max(axis=0).round(6)) + 1, image.GetSize())
    if (first >= stop).any():
        raise InputError("The region of interest holds no voxel of the volume; move it or enlarge it.")
    return tuple(slice(int(low), int(high)) for low, high in zip(first[::-1], stop[::-1], strict=True))


def cropped(image: sitk.Image, box: tuple[slice, ...]) -> sitk.Image:
    """That part of the image, in its place and with its notes."""
    part = image[box[::-1]]
    for key in image.GetMetaDataKeys():
        part.SetMetaData(key, image.GetMetaData(key))
    return part
