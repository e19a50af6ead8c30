"""Testing a geometry by the mean of a full turn, which mirrors about the axis in every row.

Unlike opposite rays, this is exact far from the source's plane, so it shows a small roll well.
"""

import numpy as np

from ..geometry import Geometry
from ..resampling import coarser
from .blocks import windows
from .matching import adjusted, mismatch, plane_to_pixels, resample

_MOST_VIEWS = 240
_MOST_PIXELS = 190


class MeanView:
    """The mean over the angle of upright views, around the column where the axis is thought to be."""

    def __init__(self, views: np.ndarray, angles_deg: np.ndarray, view: Geometry, axis: float) -> None:
        rows, columns = view.shape
        reach = min(axis, columns - 1 - axis) + 0.03 * rows + 4
        kept = max(round(axis - reach), 0), min(round(axis + reach) + 1, columns)
        views, self._whole, self._first = views[:, :, slice(*kept)], view, kept[0]
        view = view.cropped(rows=(0, rows), columns=kept)
        chosen = np.argsort(angles_deg)[:: -(-len(views) // _MOST_VIEWS)]
        gaps = np.diff(angles_deg[chosen], append=angles_deg[chosen[0]] + 360)
        total = np.zeros_like(views[0])
        for index, share in zip(chosen, (gaps + np.roll(gaps, 1)) / 720, strict=True):
            total += views[index] * np.float32(share)
        self.bins = -(-view.shape[0] // _MOST_PIXELS), -(-view.shape[1] // _MOST_PIXELS)
        self._image = windows(coarser(total, self.bins), np.add)[..., None] / 9
        to_axis = float(view.sod[0] / view.sdd[0])
        self._step = self.bins[1] * view.pixel[0] * to_axis
        ends = view.project([[0, 0, view.source[0, 2]], [0, 0, view.source[0, 2] + 1]])[0, :, 0]
        self._up = (np.arange(0, view.shape[0], self.bins[0]) - ends[0]) / (ends[1] - ends[0])
        slopes = np.abs(self._image[:, 2:] - self._image[:, :-2])
        self._limit = 2 * float(np.percentile(slopes, 90)) + 0.1 * float(slopes.std()) + 1e-6

    def mismatch(self, offset: float, roll: float) -> np.ndarray:
        """How unlike the two halves are, if the axis is `offset` columns further along and rolled."""
        height, width, _ = self._image.shape
        across = np.arange(-(width // 2), width // 2 + 1) * self._step
        rows, columns = plane_to_pixels(adjusted(self._whole, offset, roll), across, self._up)
        rows, columns = (rows + 0.5) / self.bins[0] - 0.5, (columns - self._first + 0.5) / self.bins[1] - 0.5
        image = resample(self._image, rows, columns)[..., 0]
        inside = np.minimum(np.minimum(rows, height - 1 - rows), np.minimum(columns, width - 1 - columns))
        weight = (np.minimum(inside, inside[:, ::-1]) - 2).clip(0, 1)[1:-1, 1:-1].astype(np.float32)
        sideways, upwards = image[1:-1, 2:] - image[1:-1, :-2], image[2:, 1:-1] - image[:-2, 1:-1]
        a, b = np.stack([sideways.T, upwards.T]), np.stack([-sideways.T[::-1], upwards.T[::-1]])
        return mismatch(a, b, weight.T, self._limit)
