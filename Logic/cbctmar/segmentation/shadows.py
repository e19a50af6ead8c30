"""The separate shadows in one view's mask, and how dense a thing each of them implies."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from ..boxes import bounding_box
from ..runtime.jit import kernel

RIM = 2
"""A shadow's surroundings are read this many pixels outside it."""
_NEIGHBOURS = np.ones((3, 3), bool)


@dataclass(frozen=True)
class Shadows:
    """`labels` numbers the shadows from 1 within `box`. Arrays with a value a shadow have one for 0 too."""

    box: tuple[slice, ...]
    labels: np.ndarray
    count: int

    @classmethod
    def of(cls, mask: np.ndarray) -> "Shadows":
        if box := bounding_box(mask, RIM):
            return cls(box, *ndimage.label(mask[box], _NEIGHBOURS))
        return cls((slice(0, 0), slice(0, 0)), np.zeros((0, 0), np.int32), 0)

    @cached_property
    def areas(self) -> np.ndarray:
        """The pixels in each shadow."""
        return _totals(self.labels, self.labels > 0, self.count)

    def totals(self, image: np.ndarray) -> np.ndarray:
        """The sum over each shadow of an image of the view's size."""
        return _totals(self.labels, np.ascontiguousarray(image[self.box]), self.count)

    def mask(self, chosen: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """The view's mask with the chosen shadows alone."""
        mask = np.zeros(shape, bool)
        mask[self.box] = _looked_up(self.labels, chosen)
        return mask

    def contrasts(self, view: np.ndarray, metal: np.ndarray, *, strict: bool = False) -> np.ndarray:
        """How far each stands above its surroundings, leaving out those of them that are `metal`.

        If `strict`, the highest of its long sides counts, so that the rim of a body has no contrast.
        """
        view, metal = (np.ascontiguousarray(image[self.box]) for image in (view, metal))
        inside = _totals(self.labels, view, self.count) / np.maximum(self.areas, 1)
        total, number = _surroundings(self.labels, view, metal, self.count)
        if not strict:
            return inside - total.sum(axis=0) / np.maximum(number.sum(axis=0), 1)
        sides = total / np.maximum(number, 1)
        return inside - sides.max(axis=0, where=number >= 0.5 * number.max(axis=0), initial=-np.inf)

    def as_rods(self, view: np.ndarray, mask: np.ndarray, pixel_mm: float) -> tuple[np.ndarray, np.ndarray]:
        """For each, the diameter in mm and the added attenuation per mm of a rod that would cast it.

        Neither depends on the other views, so both hold for metal that moves or lies outside the field.
        """
        diameter = np.maximum(2 * _depths(self.labels, self.count) - 1.5, 1) * pixel_mm
        return diameter, self.contrasts(view, mask, strict=True) / (np.pi / 4 * diameter)


@kernel
def _totals(labels: np.ndarray, image: np.ndarray, count: int) -> np.ndarray:
    totals = np.zeros(count + 1)
    for row in range(labels.shape[0]):
        for column in range(labels.shape[1]):
            if labels[row, column]:
                totals[labels[row, column]] += image[row, column]
    return totals


@kernel
def _looked_up(labels: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    mask = np.zeros(labels.shape, np.bool_)
    for row in range(labels.shape[0]):
        for column in range(labels.shape[1]):
            if labels[row, column]:
                mask[row, column] = chosen[labels[row, column]]
    return mask


@kernel
def _surroundings(
    labels: np.ndarray, view: np.ndarray, metal: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The sum and the number of the pixels above, below, left and right of each shadow."""
    rows, columns = labels.shape
    total, number = np.zeros((4, count + 1)), np.zeros((4, count + 1))
    for i in range(rows):
        for j in range(columns):
            if labels[i, j]:
                for side, (y, x) in enumerate(((i - RIM, j), (i + RIM, j), (i, j - RIM), (i, j + RIM))):
                    if 0 <= y < rows and 0 <= x < columns and not metal[y, x]:
                        total[side, labels[i, j]] += view[y, x]
                        number[side, labels[i, j]] += 1
    return total, number


@kernel
def _depths(labels: np.ndarray, count: int) -> np.ndarray:
    """Each shadow's greatest chamfer distance from its outside."""
    rows, columns = labels.shape
    distance = np.zeros((rows + 2, columns + 2), np.float32)
    # What the detector's edge cuts off goes on beyond it.
    distance[0] = distance[-1] = distance[:, 0] = distance[:, -1] = rows + columns
    depth = np.zeros(count + 1)
    for i in range(1, rows + 1):
        for j in range(1, columns + 1):
            if labels[i - 1, j - 1]:
                corner = min(distance[i - 1, j - 1], distance[i - 1, j + 1]) + 1.4
                distance[i, j] = min(corner, distance[i - 1, j] + 1, distance[i, j - 1] + 1)
    for i in range(rows, 0, -1):
        for j in range(columns, 0, -1):
            label = labels[i - 1, j - 1]
            if label > 0:
                corner = min(distance[i + 1, j - 1], distance[i + 1, j + 1]) + 1.4
                distance[i, j] = min(distance[i, j], corner, distance[i + 1, j] + 1, distance[i, j + 1] + 1)
                depth[label] = max(depth[label], distance[i, j])
    return depth
