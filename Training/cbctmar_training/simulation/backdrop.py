"""Images to cut crops from, and the cheap image operations that compositing needs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from cbctmar.resampling import coarser
from cbctmar.runtime.jit import kernel

from .silhouettes import Pose, log_uniform

ANCHORS = 400
SHAFT_CANDIDATES = 100
_BORDER = np.pad(np.zeros((16, 16), np.float32), 2, constant_values=1)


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
        small = blurred(self.image, 0.3 * step)[::step, ::step]
        small = (small - small.min()) / (np.ptp(small) + 1e-9)
        ridges = np.maximum(small - blurred(small, 6.0), 0) * (0.3 + small) + 0.01 * small + np.float64(1e-9)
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
        cross, along = (blurred(part, 5.0)[at] for part in (2 * dx * dy, dx * dx - dy * dy))
        return np.stack([at[0] * step, at[1] * step, np.arctan2(cross, along) / 2 + np.pi / 2], axis=1)

    @cached_property
    def shafts(self) -> np.ndarray:
        """(row, column, direction, radius in mm) of places on the axes of long bones, the clearest first."""
        image = blurred(self.image, 0.6 / self.pixel_mm)
        if self.foreign is not None:
            image[self.foreign] = np.median(image[::8, ::8])
        found = np.array([_shaft_near(image, self.pixel_mm, *at) for at in self.anchors[:SHAFT_CANDIDATES]])
        # The bright bands at an image's border are collimators.
        inner = (np.abs(found[:, :2] / self.image.shape - 0.5) < 0.43).all(axis=1)
        return found[np.argsort(-found[:, 4] * inner)[: SHAFT_CANDIDATES // 3], :4]

    def crop(
        self, rng: np.random.Generator, size: int, zoom: float | None, *, on_shaft: bool = False
    ) -> tuple[np.ndarray, np.ndarray, Pose]:
        """A turned and stretched crop, its foreign pixels, and the pose in it of an anchor or a shaft.

        With no `zoom`, pixels are copied as they are, so that the image keeps its grain.
        """
        places = self.shafts if on_shaft else self.anchors
        row, column, direction, *bone = places[rng.integers(len(places))]
        anchor = np.array([row, column])
        square = zoom is None or rng.random() < 0.4
        turn = rng.integers(4) * np.pi / 2 if square else rng.uniform(0, 2 * np.pi)
        stretch = log_uniform(rng, 0.75, 1.33) if zoom else 1
        matrix = np.diag([rng.choice([-1, 1]), stretch]) / (zoom or 1) @ rotation(turn)
        offset = np.rint(anchor - matrix @ (rng.uniform(0.2, 0.8, 2) * size))
        if square:  # Kept inside the image, so that real borders fall on the crop's.
            ends = np.sort([offset, offset + matrix.sum(axis=1) * (size - 1)], axis=0)
            offset += np.maximum(-ends[0], 0) - np.maximum(ends[1] + 1 - self.image.shape, 0)
        # An image's border is often bright. Mirrored in the middle of a crop it looks like a wire or a nail.
        fits = square and np.abs(matrix).max() * size <= min(self.image.shape)
        rim = 0 if fits else min(self.image.shape) // 100
        inner = self.image[rim : -rim or None, rim : -rim or None]
        crop = warped(inner, matrix, offset - rim, size, size)
        foreign = np.zeros(crop.shape, bool)
        if self.foreign is not None:
            foreign = warped(self.foreign.view(np.uint8), matrix, offset, size, size) > 0.01
        if not fits:
            scale = (len(_BORDER) - 1) / np.array(self.image.shape)
            border = warped(_BORDER, scale[:, None] * matrix, scale * offset, size, size) > 0.5
            foreign |= border & (crop > 0.6 * self.image[::8, ::8].max())
        row, column = np.linalg.solve(matrix, anchor - offset)
        down, right = np.linalg.solve(matrix, [np.sin(direction), np.cos(direction)])
        radius = bone[0] if bone else rng.uniform(5, 15)
        pose = Pose((size, size), self.pixel_mm / (zoom or 1), row, column, np.arctan2(down, right), radius)
        return crop, foreign, pose

    def laid_at(self, rng: np.random.Generator, pose: Pose) -> np.ndarray:
        """The image with one of its anchors at `pose`, as near its true size as resampling allows."""
        *anchor, direction = self.anchors[rng.integers(ANCHORS)]
        zoom = np.clip(self.pixel_mm / pose.pixel_mm, 0.45, 1.3) * rng.uniform(0.8, 1.2)
        matrix = rotation(pose.angle - direction) / zoom
        return warped(self.image, matrix, anchor - matrix @ (pose.row, pose.column), *pose.shape)


def rotation(angle: float) -> np.ndarray:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


@kernel
def _shaft_near(
    image: np.ndarray, pixel_mm: float, row: float, column: float, direction: float
) -> tuple[float, float, float, float, float]:
    """The bright band, 100 mm long, that best passes near a place: its pose, its radius and its score."""
    best = (row, column, direction, 10.0, 0.0)
    for turn in range(-5, 6):
        angle = direction + 0.04 * turn
        sin, cos = np.sin(angle) / pixel_mm, np.cos(angle) / pixel_mm
        matrix = np.array([[4 * sin, cos], [4 * cos, -sin]])
        strip = warped(
            image, matrix, np.array([row - 48 * sin - 40 * cos, column - 48 * cos + 40 * sin]), 25, 81
        )
        halves = strip[:13].sum(axis=0) / 13, strip[12:].sum(axis=0) / 13
        for middle in range(25, 56):
            for radius in range(4, 17):
                left, right, score = middle - radius, middle + radius, np.inf
                for half in halves:
                    edge = min(half[left + 1] - half[left - 1], half[right - 1] - half[right + 1])
                    lift = half[middle] - max(half[left - 3], half[right + 3])
                    score = min(score, (edge + 0.5 * min(lift, edge)) * radius**0.5)
                if score > best[4]:
                    best = (
                        row + (middle - 40) * cos,
                        column - (middle - 40) * sin,
                        angle,
                        radius * 1.0,
                        score,
                    )
    return best


@kernel
def _mirrored(place: float, count: int) -> float:
    last = max(count - 1.0, 1.0)
    if place < 0 or place > last:
        place = last - abs(place % (2 * last) - last)
    return min(place, last - 1e-4)


@kernel
def warped(image: np.ndarray, matrix: np.ndarray, offset: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Bilinear samples at `matrix @ (row, column) + offset`. The image is mirrored at its edges.

    Drawn out instead, a bone's edge would become as straight and as even as a nail.
    """
    out = np.empty((rows, columns), np.float32)
    for row in range(rows):
        for column in range(columns):
            y = _mirrored(matrix[0, 0] * row + matrix[0, 1] * column + offset[0], image.shape[0])
            x = _mirrored(matrix[1, 0] * row + matrix[1, 1] * column + offset[1], image.shape[1])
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


def smoothed(image: np.ndarray, sigma: float) -> np.ndarray:
    """About `blurred`, and quick for a wide blur because it works on fewer pixels."""
    step = int(sigma / 2)
    if step < 2 or min(image.shape) < 4 * step:
        return blurred(image, sigma)
    small = blurred(coarser(image[None], (step, step))[0], sigma / step)
    return warped(small, np.eye(2) / step, np.full(2, 0.5 / step - 0.5), *image.shape)
