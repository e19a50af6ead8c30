"""A stored volume as the networks see it: slices in units of water, with padding and clipping marked."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..networks.streaks import MULTIPLE
from .grey_levels import GreyLevels, padding_of
from .reach import neighbour_step

Window = tuple[range, range]
"""Rows and columns, which may reach beyond the volume."""

_FAR_BELOW_AIR = -0.15


class Slices:
    """`values` [z, y, x] are in the volume's own grey scale, like `floor` and `ceiling`, their range."""

    def __init__(self, values: np.ndarray, spacing: Sequence[float]) -> None:
        self.values, self.spacing, self.grey = values, spacing, GreyLevels.of(values)
        self._filler = filler = values[0, 0, 0]
        self._is_foreign = self.grey.in_water_units(filler) < _FAR_BELOW_AIR
        # Padding at the level of air differs from air in that it is the same in every slice.
        same = np.ones(values.shape[1:], bool)
        for plane in values:
            same &= plane == filler
        self.field = ~(same & padding_of(same) & padding_of(same.T).T)
        """The pixels that hold data in some slice."""
        ranges = np.array([self._range_of(z) for z in range(len(values))])
        self.tops = ranges[:, 1]
        self.floor, self.ceiling = float(ranges[:, 0].min()), float(self.tops.max())

    def known(self, z: int) -> np.ndarray:
        """The voxels of a slice that hold data."""
        known = self.field & np.isfinite(self.values[z]) if self.values.dtype.kind == "f" else self.field
        return known & (self.values[z] != self._filler) if self._is_foreign else known

    def planes(self, levels: Sequence[int], window: Window) -> Tensor:
        """The networks' input for some slices."""
        inside, place = overlap(window, self.field.shape)
        planes = np.zeros((len(levels), 5, *map(len, window)), np.float32)
        step = neighbour_step(self.spacing[0])
        for z, (below, here, above, known, clipped) in zip(levels, planes[:, :, *place], strict=True):
            known[...] = has_data = self.known(z)[inside]
            own = self.values[z][inside]
            np.copyto(here, self.grey.in_water_units(own), where=has_data)
            for plane, other in ((below, max(z - step, 0)), (above, min(z + step, len(self.values) - 1))):
                values = self.grey.in_water_units(self.values[other][inside])
                plane[...] = np.where(has_data & self.known(other)[inside], values, here)
            np.subtract(own >= self.ceiling, own <= self.floor, clipped, where=has_data, dtype=np.float32)
        return torch.from_numpy(planes)

    def _range_of(self, z: int) -> tuple[float, float]:
        values = self.values[z][self.known(z)]
        return (values.min(), values.max()) if values.size else (np.inf, -np.inf)


def window_around(box: Sequence[slice], margin: int = 0, multiple: int = MULTIPLE) -> Window:
    """A window that the networks can take, about a box and so many pixels more. It starts on even pixels."""

    def side(span: slice) -> range:
        start, stop = (span.start - margin) // 2 * 2, span.stop + margin
        spare = -(stop - start) % multiple
        return range(start - spare // 4 * 2, stop + spare - spare // 4 * 2)

    return side(box[0]), side(box[1])


def overlap(window: Window, shape: Sequence[int]) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """The part of a window that lies in an image: as the image's index, and as the window's."""
    spans = [(max(side.start, 0), min(side.stop, limit)) for side, limit in zip(window, shape, strict=True)]
    return tuple(slice(*span) for span in spans), tuple(
        slice(start - side.start, stop - side.start)
        for (start, stop), side in zip(spans, window, strict=True)
    )
