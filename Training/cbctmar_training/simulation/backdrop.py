"""Images to cut crops from, and the cheap image operations that compositing needs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from cbctmar.jit import kernel

from .silhouettes import Pose

ANCHORS = 400


@dataclass(frozen=True, eq=False)
class Backdrop:
    """An image with pixels of about `pixel_mm` at the object. `foreign` marks what is not to be learnt."""

    image: np.ndarray
    pixel_mm: float
    foreign: np.ndarray | None = None
    mistakes: np.ndarray | None = None
    """Pixels that a network took for metal. Half of the anchors lie on them."""

    @cached_property
    def anchors(self) -> np.ndarray:
        """(row, column, direction of the local structure in radians) of places on bright ridges.

        Those are where implants lie, and also what is most easily taken for one.
        """
        step = int(np.clip(round(2 / self.pixel_mm), 1, max(min(self.image.shape) // 16, 1)))
        small = ndimage.uniform_filter(self.image, step)[::step, ::step].astype(np.float64)
        small = (small - small.min()) / (np.ptp(small) + 1e-9)
        ridges = (
            np.maximum(small - ndimage.gaussian_filter(small, 6), 0) * (0.3 + small) + 0.01 * small + 1e-9
        )
        if self.foreign is not None:
            ridges[self.foreign[::step, ::step]] *= 0.01
        border = min(small.shape) // 14 + 1
        ridges[border:-border, border:-border] *= 6
        if self.mistakes is not None:
            wrong = ndimage.maximum_filter(self.mistakes, step)[::step, ::step]
            ridges += wrong * (ridges.sum() / max(wrong.sum(), 1))
        chosen = np.random.default_rng(0).choice(small.size, ANCHORS, p=ridges.ravel() / ridges.sum())
        at = np.unravel_index(chosen, small.shape)
        dy, dx = np.gradient(small)
        cross, along = (ndimage.gaussian_filter(part, 5)[at] for part in (2 * dx * dy, dx * dx - dy * dy))
        return np.stack([at[0] * step, at[1] * step, np.arctan2(cross, along) / 2 + np.pi / 2], axis=1)

    def crop(self, rng: np.random.Generator, size: int, zoom: float) -> tuple[np.ndarray, np.ndarray, Pose]:
        """A turned and stretched crop, its foreign pixels, and an anchor's pose in it."""
        *anchor, direction = self.anchors[rng.integers(ANCHORS)]
        square = rng.random() < 0.5
        turn = rng.integers(4) * np.pi / 2 if square else rng.uniform(0, 2 * np.pi)
        matrix = np.diag([rng.choice([-1, 1]), rng.uniform(0.8, 1.25)]) / zoom @ rotation(turn)
        offset = anchor - matrix @ (rng.uniform(0.15, 0.85, 2) * size)
        if square:  # Kept inside the image, so that real borders fall on the crop's.
            ends = np.sort([offset, offset + matrix.sum(axis=1) * (size - 1)], axis=0)
            offset += np.maximum(-ends[0], 0) - np.maximum(ends[1] + 1 - self.image.shape, 0)
        crop = warped(self.image, matrix, offset, size, size)
        foreign = np.zeros(crop.shape, bool)
        if self.foreign is not None:
            foreign = warped(self.foreign.view(np.uint8), matrix, offset, size, size) > 0
        row, column = np.linalg.solve(matrix, anchor - offset)
        down, right = np.linalg.solve(matrix, [np.sin(direction), np.cos(direction)])
        return crop, foreign, Pose((size, size), self.pixel_mm / zoom, row, column, np.arctan2(down, right))

    def laid_at(self, rng: np.random.Generator, pose: Pose) -> np.ndarray:
        """The image with one of its anchors at `pose`, as near its true size as resampling allows."""
        *anchor, direction = self.anchors[rng.integers(ANCHORS)]
        zoom = np.clip(self.pixel_mm / pose.pixel_mm, 0.45, 1.3) * rng.uniform(0.8, 1.2)
        matrix = rotation(pose.angle - direction) / zoom
        return warped(self.image, matrix, anchor - matrix @ (pose.row, pose.column), *pose.shape)


def rotation(angle: float) -> np.ndarray:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


@kernel
def warped(image: np.ndarray, matrix: np.ndarray, offset: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Bilinear samples at `matrix @ (row, column) + offset`. The image's edge goes on for ever."""
    out = np.empty((rows, columns), np.float32)
    last_row, last_column = image.shape[0] - 1.001, image.shape[1] - 1.001
    for row in range(rows):
        for column in range(columns):
            y = min(max(matrix[0, 0] * row + matrix[0, 1] * column + offset[0], 0.0), last_row)
            x = min(max(matrix[1, 0] * row + matrix[1, 1] * column + offset[1], 0.0), last_column)
            i, j = int(y), int(x)
            top = image[i, j] * (j + 1 - x) + image[i, j + 1] * (x - j)
            bottom = image[i + 1, j] * (j + 1 - x) + image[i + 1, j + 1] * (x - j)
            out[row, column] = top + (bottom - top) * (y - i)
    return out


@kernel
def blurred(image: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian blur of a float32 image, several times quicker than SciPy's on small ones."""
    reach = int(2.5 * sigma + 0.75)
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    taps = (taps / taps.sum()).astype(np.float32)
    rows, columns = image.shape
    out = np.zeros((rows, columns), np.float32)
    line = np.empty(columns + 2 * reach, np.float32)
    for row in range(rows):
        line[:] = 0
        inner, target = line[reach:], out[row]
        for tap in range(len(taps)):
            source, weight = image[min(max(row + tap - reach, 0), rows - 1)], taps[tap]
            for column in range(columns):
                inner[column] += weight * source[column]
        line[:reach] = line[reach]
        line[reach + columns :] = line[reach + columns - 1]
        for tap in range(len(taps)):
            source, weight = line[tap:], taps[tap]
            for column in range(columns):
                target[column] += weight * source[column]
    return out
