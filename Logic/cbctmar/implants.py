"""The separate pieces of metal in a mask: how large each is, and where it lies."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from .boxes import bounding_box
from .io.image_files import index_to_lps

MOST_IMPLANTS = 200
"""More than a prostate's seeds. A threshold that takes in noise could otherwise list a million specks."""


@dataclass(frozen=True)
class Implant:
    """One connected piece of metal, so a rod with its screws is one implant.

    `size_mm` holds its length, width and thickness along its own axes. `center_mm` is in LPS.
    """

    volume_mm3: float
    size_mm: tuple[float, ...]
    center_mm: tuple[float, ...]


def list_implants(metal: sitk.Image) -> list[Implant]:
    """The largest `MOST_IMPLANTS` pieces of a 0/1 mask, largest first. A shared corner joins voxels."""
    marked = sitk.GetArrayViewFromImage(metal)
    box = bounding_box(marked)
    if box is None:
        return []
    labels, _ = ndimage.label(marked[box], np.ones((3, 3, 3)))
    parts, to_lps = ndimage.find_objects(labels), index_to_lps(metal)
    counts = np.bincount(labels[labels > 0])[1:]
    implants = []
    for number in np.argsort(-counts, kind="stable")[:MOST_IMPLANTS]:
        corner = [outer.start + inner.start for outer, inner in zip(box, parts[number], strict=True)]
        indices = np.argwhere(labels[parts[number]] == number + 1) + corner
        implants.append(_measured(indices[:, ::-1], to_lps))
    return implants


def _measured(indices: np.ndarray, to_lps: np.ndarray) -> Implant:
    steps = to_lps[:3, :3]
    points = indices @ steps.T + to_lps[:3, 3]
    center = points.mean(axis=0)
    offsets = points - center
    # A voxel has a spread of its own, which also settles the axes of a piece that is only one voxel.
    axes = np.linalg.eigh(offsets.T @ offsets / len(points) + steps @ steps.T / 12)[1]
    # The outermost centres lie short of the surface: by half a voxel along the grid, and less on a slant.
    size = np.ptp(offsets @ axes, axis=0) + np.abs(axes.T @ steps).max(axis=1)
    return Implant(
        volume_mm3=round(len(points) * abs(float(np.linalg.det(steps))), 1),
        size_mm=tuple(np.sort(size)[::-1].round(1).tolist()),
        center_mm=tuple(center.round(1).tolist()),
    )
