"""Small filters on tensors. Shifted copies are several times faster on a CPU than torch's pooling in 3D."""

from collections.abc import Iterable

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..arrays import as_numpy, as_tensor
from ..boxes import bounding_box


def ramp(values: Tensor, low: float, high: float) -> Tensor:
    """From 0 at `low` to 1 at `high`."""
    return ((values - low) / (high - low)).clamp_(0, 1)


def local_max(values: Tensor, reach: int = 1, axes: Iterable[int] = (0, 1, 2)) -> Tensor:
    """The largest value within `reach` along each axis. It grows a boolean mask."""
    for axis in [*axes] * reach:
        lines, values = values.movedim(axis, 0), values.clone()
        out = values.movedim(axis, 0)
        torch.maximum(out[1:], lines[:-1], out=out[1:])
        torch.maximum(out[:-1], lines[1:], out=out[:-1])
    return values


def blurred(values: Tensor, times: int = 1, axes: Iterable[int] = (0, 1, 2)) -> Tensor:
    """Weights of a quarter, a half and a quarter along each axis, with zeros beyond the ends."""
    for axis in [*axes] * times:
        lines, values = values.movedim(axis, 0), values * 0.5
        out = values.movedim(axis, 0)
        out[1:].add_(lines[:-1], alpha=0.25)
        out[:-1].add_(lines[1:], alpha=0.25)
    return values


def thick_parts(mask: Tensor, radius: float) -> Tensor:
    """All that a ball of so many voxels can cover while it stays inside a mask."""
    thick = np.zeros(mask.shape, bool)
    if box := bounding_box(~local_max(~mask, int(radius / 2)), int(radius) + 1):
        centres = (
            ndimage.distance_transform_edt(np.pad(as_numpy(mask[box]), ((0, 0), (1, 1), (1, 1)))) > radius
        )
        if centres.any():
            thick[box] = ndimage.distance_transform_edt(~centres[:, 1:-1, 1:-1]) <= radius
    return as_tensor(thick, mask.device)


def labelled(mask: Tensor) -> tuple[Tensor, list[tuple[slice, ...]]]:
    """The connected objects of a mask, numbered from 1, and the box round each."""
    labels = ndimage.label(as_numpy(mask), np.ones((3, 3, 3)))[0]
    return as_tensor(labels, mask.device), ndimage.find_objects(labels)


def touching(mask: Tensor, seeds: Tensor) -> Tensor:
    """The connected objects of a mask that hold any of the seeds."""
    labels, boxes = labelled(mask)
    return (labels[mask & seeds].bincount(minlength=len(boxes) + 1) > 0)[labels]
