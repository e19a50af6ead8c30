"""Testing a geometry by the rays that a scan measures twice.

In the source's plane, the ray at fan angle g of the view at b is the ray at -g of the view at
b + 180 - 2 g. That holds for truncated anatomy, a shifted detector, metal and any spectrum, and it
depends on the axis offset, the roll and the direction of rotation.
"""

from __future__ import annotations

from copy import copy

import numpy as np

from ..geometry import Geometry
from ..resampling import coarser
from .bridging import bridge_metal
from .matching import adjusted, mismatch, plane_to_pixels, resample, spline_taps

_MOST_VIEWS = 480
_MOST_COLUMNS = 360
_COARSE_COLUMNS = 100
_BLURRED_COLUMNS = 40
_NOISIEST_NEIGHBOURS = 0.5
_MOST_ANCHORS = 72
_LINE_SPACING_DEG = 0.15
_LARGEST_ROLL_DEG = 3.5


def widest_step(angles_deg: np.ndarray) -> float:
    """The largest gap between views that still belongs to the scanned arc, in degrees."""
    return max(20.0, min(4 * 360 / len(angles_deg), 45.0))


def is_full_turn(angles_deg: np.ndarray) -> bool:
    """Whether the views go all the way round."""
    ordered = np.sort(angles_deg % 360)
    gaps = np.diff(ordered, append=ordered[0] + 360)
    return bool(gaps.max() <= min(widest_step(angles_deg), 8 * 360 / len(gaps)))


class Band:
    """The rows of upright views near the source's plane or, if `tall`, a few from all over the detector."""

    def __init__(self, views: np.ndarray, geometry: Geometry, *, tall: bool = False) -> None:
        stride = -(-len(views) // _MOST_VIEWS)
        views, geometry = views[::stride], geometry[::stride]
        order = np.argsort(geometry.angles_deg, kind="stable")
        self.angles, self._places = geometry.angles_deg[order], np.arange(len(order))
        self._unwrapped = np.unwrap(geometry.angles_deg, period=360)[order]
        self.full_turn = is_full_turn(self.angles)
        centres = geometry.project([0, 0, geometry.source[:, 2].mean()])[:, 0]
        typical = int(np.abs(centres - np.median(centres, axis=0)).sum(axis=1).argmin())
        self.view, self.axis_column = geometry[typical], float(centres[typical, 1])

        rows, self.columns = geometry.shape
        to_axis = float(self.view.sod[0] / self.view.sdd[0])
        spacing = rows / 14 if tall else self.view.sdd[0] * np.radians(_LINE_SPACING_DEG) / geometry.pixel[1]
        self.bins = int(np.clip(round(spacing), 1, rows)), -(-self.columns // _MOST_COLUMNS)
        self.step_mm = self.bins[1] * geometry.pixel[0] * to_axis
        row_mm = geometry.pixel[1] * to_axis
        self.heights = np.array([-1.5, 0, 1.5]) * self.bins[0] * row_mm
        first, last = 0, rows
        if tall:
            ends = geometry[typical].project([[0, 0, 0], [0, 0, 1]])[0, :, 0]
            self.heights = (np.linspace(0.15, 0.85, 7) * rows - centres[typical, 0]) / (ends[1] - ends[0])
        else:
            lean = abs(self.view.u[0, 2]) / geometry.pixel[0] + np.radians(_LARGEST_ROLL_DEG)
            reach = 3 * self.bins[0] + lean * self.columns / 2 * geometry.pixel[0] / geometry.pixel[1]
            first = int(np.clip(centres[typical, 0] - reach, 0, rows - self.bins[0]))
            last = int(np.clip(centres[typical, 0] + reach + 1, first + self.bins[0], rows))
        self.first_row = first

        band = np.stack([coarser(views[index, first:last], self.bins) for index in order], axis=-1)
        self._integrals = band
        self._set_values(band)

    def without_metal(self) -> Band | None:
        """The same band with the shadows of metal bridged. None if it has none, or little else."""
        rows = self._integrals.transpose(0, 2, 1).copy()
        if not bridge_metal(rows, self.step_mm) or rows.sum() < self._integrals.sum() / 2:
            return None
        band = copy(self)
        band._set_values(rows.transpose(0, 2, 1).copy())
        return band

    def _set_values(self, band: np.ndarray) -> None:
        # The root of the transmission has the same photon noise everywhere, even behind metal.
        band = np.exp(-band.clip(-1) / np.float32(max(2, np.median(band[:, ::4, ::4]) / 2)))
        if self.full_turn:
            # What all views share is as much the detector's (gains, edges) as the object's.
            band -= 0.8 * band.mean(axis=-1, keepdims=True)
        padded = np.pad(band, ((0, 0), (1, 1), (0, 0)), mode="edge")
        self.values = (padded[:, :-2] + padded[:, 2:] + 2 * band) / 4

    def stretched(self, factor: float) -> Band:
        """The same views, with every step from one to the next so many times as large."""
        band, angles = copy(self), factor * self._unwrapped % 360
        band._places = np.argsort(angles, kind="stable")
        band.angles = angles[band._places]
        band.full_turn = is_full_turn(band.angles)
        return band

    def lines(self, offset: float, roll: float) -> Lines:
        """The sinograms if the axis is `offset` columns further along and the detector rolled."""
        count = self.values.shape[1]
        across = np.arange(-count, count + 1)
        rows, columns = plane_to_pixels(
            adjusted(self.view, offset, roll), across * self.step_mm, self.heights
        )
        rows = (rows - self.first_row + 0.5) / self.bins[0] - 0.5
        columns = (columns + 0.5) / self.bins[1] - 0.5
        kept = ((columns >= 0) & (columns <= count - 1)).all(axis=0)
        sense = 1 if columns[0, -1] > columns[0, 0] else -1
        values = resample(self.values, rows[:, kept], columns[:, kept])
        return Lines(self, values, -int(across[kept][0]) if kept.any() else 0, offset, sense * self.bins[1])

    def opposite(self, anchors: np.ndarray, across: np.ndarray, sign: int) -> tuple[np.ndarray, ...]:
        """For rays [across, anchor]: the two views around the opposite ray, their mix, and if it exists."""
        fan = np.degrees(np.arctan(across * self.step_mm / self.view.sod[0]))
        wanted = (self.angles[self._places.argsort()[anchors]] + 180 - 2 * sign * fan[:, None]) % 360
        after = np.searchsorted(self.angles, wanted) % len(self.angles)
        before = (after - 1) % len(self.angles)
        gap = (self.angles[after] - self.angles[before]) % 360
        mix = ((wanted - self.angles[before]) % 360 / np.maximum(gap, 1e-9)).clip(0, 1).astype(np.float32)
        exists = (gap <= widest_step(self.angles)) & (self.full_turn | (gap < self._hole))
        return self._places[before], self._places[after], mix, exists

    @property
    def _hole(self) -> float:
        return float(np.diff(self.angles, append=self.angles[0] + 360).max()) - 1e-6

    def anchors(self) -> np.ndarray:
        """Some of the views that have rays which are measured twice."""
        edges = np.array([-0.5, 0, 0.5]) * self.values.shape[1]
        paired = np.flatnonzero(self.opposite(np.arange(len(self.angles)), edges, 1)[3].any(axis=0))
        return paired[:: max(-(-len(paired) // _MOST_ANCHORS), 1)]


class Lines:
    """Sinograms [line, across, view]. The axis is at index `axis`; one index is `columns` columns."""

    def __init__(self, band: Band, values: np.ndarray, axis: int, offset: float, columns: int) -> None:
        self._band, self._values, self._axis, self._offset, self._columns = (
            band,
            values,
            axis,
            offset,
            columns,
        )
        self._anchors = band.anchors()
        slopes = values[:, 2:, ::4] - values[:, :-2, ::4]
        self._limit = 3 * float(np.sqrt(np.mean(slopes**2))) + 1e-6 if slopes.size else 1.0

    def stretched(self, factor: float) -> Lines:
        """The same sinograms, as `Band.stretched`."""
        lines = copy(self)
        lines._band = self._band.stretched(factor)
        lines._anchors = lines._band.anchors()
        return lines

    def moving(self) -> Lines:
        """Only what changes from view to view. What stands still agrees with any angles."""
        values = self._values - self._values.mean(axis=-1, keepdims=True)
        return Lines(self._band, values, self._axis, self._offset, self._columns)

    def blurred(self) -> Lines:
        """Without the detail that a patient's movement of a few mm would spoil."""
        reach = max(self._band.values.shape[1] // _BLURRED_COLUMNS, 1)
        values, count = self._values, self._values.shape[1]
        for _ in range(2):
            sums = np.pad(values, ((0, 0), (reach + 1, reach), (0, 0)), mode="edge").cumsum(axis=1)
            values = (sums[:, 2 * reach + 1 :] - sums[:, :count]) / np.float32(2 * reach + 1)
        return Lines(self._band, values, self._axis, self._offset, self._columns)

    def excess(self, offset: float, sign: int) -> float:
        """The share of what neighbouring views have in common that opposite rays lack.

        Noise and coarse steps spoil both alike. Where neighbours have little in common, it is 0.
        """
        axis = round(self._index(offset))
        reach = min(axis, self._values.shape[1] - 1 - axis)
        if reach < 4 or not len(self._anchors):
            return 0.0
        seen_twice = self._values[:, axis - reach : axis + reach + 1]
        # The same smoothing as the resampling gives the opposite rays.
        seen_twice = (seen_twice[:, :-2] + 6 * seen_twice[:, 1:-1] + seen_twice[:, 2:]) / 8
        slopes, middle = (
            seen_twice[:, 2:] - seen_twice[:, :-2],
            self._anchors.clip(1, seen_twice.shape[2] - 2),
        )
        between = (slopes[..., middle - 1] + slopes[..., middle + 1]) / 2
        floor = float(mismatch(slopes[..., middle], between, np.ones_like(between[0]), self._limit).sum())
        if floor > _NOISIEST_NEIGHBOURS:
            return 0.0
        return (float(self.mismatch(offset, sign).sum()) - floor) / (1 - floor)

    def overlap(self, offset: float) -> float:
        """The share of the detector's width that is seen from both sides."""
        axis, count = self._index(offset), self._values.shape[1]
        return 2 * min(axis, count - 1 - axis) / max(count, 1)

    def mismatch(self, offset: float, sign: int) -> np.ndarray:
        """How unlike opposite rays are with this offset, turning as stated (`sign` 1) or the other way."""
        axis, (_, count, views) = self._index(offset), self._values.shape
        room = min(axis, count - 1 - axis) - 1.5
        reach = int(room)
        if reach < 2 or not len(self._anchors):
            return mismatch(*np.zeros((3, 1), np.float32), 1.0)  # type: ignore[call-arg]
        centred = sum(self._values[:, i - reach : i + reach + 1] * weight for i, weight in spline_taps(axis))
        across = np.arange(-reach, reach + 1)
        before, after, mix, valid = self._band.opposite(self._anchors, across, sign)
        flat, start = np.reshape(centred, (len(self._values), -1)), (reach - across)[:, None] * views
        a = np.take(centred, self._anchors, axis=2)
        b = flat.take(start + before, axis=1) * (1 - mix) + flat.take(start + after, axis=1) * mix
        fade = (room - np.abs(across[1:-1]) - 1).clip(0, 1).astype(np.float32)
        weight = (valid[2:] & valid[:-2]) * fade[:, None]
        return mismatch(a[:, 2:] - a[:, :-2], b[:, 2:] - b[:, :-2], weight, self._limit)

    def likely_offsets(self, sign: int, most: int = 3) -> list[float]:
        """The offsets, over the detector's whole width, at which coarse sinograms mirror best."""
        lines, count, views = self._values.shape
        size = max(count // _COARSE_COLUMNS, 1)
        coarse = self._values[:, : count // size * size].reshape(lines, -1, size, views).mean(axis=2)
        slopes = coarse[:, 2:] - coarse[:, :-2]
        count = slopes.shape[1]
        if count < 8 or not len(self._anchors):
            return []
        slopes = np.tanh(slopes / (3 * np.sqrt(np.mean(slopes**2)) + 1e-9)).transpose(2, 0, 1).copy()
        alike, energy, pairs = np.zeros((3, 2 * count - 1))
        opposite = self._band.opposite(self._anchors, np.arange(count) * size / 2, sign)
        for apart, (before, after, mix, valid) in enumerate(zip(*opposite, strict=True)):
            if apart < 2 or not valid.any():
                continue
            a = slopes[self._anchors[valid], :, apart:]
            b = slopes[np.where(mix < 0.5, before, after)[valid], :, :-apart]
            twice_axis = slice(apart, 2 * count - 1 - apart, 2)
            alike[twice_axis] -= 2 * np.einsum("ijk,ijk->k", a, b)
            energy[twice_axis] += np.einsum("ijk,ijk->k", a, a) + np.einsum("ijk,ijk->k", b, b)
            pairs[twice_axis] += valid.sum() * lines
        floor = 0.05 * pairs * np.mean(slopes**2) + 1e-9
        score = alike / (energy + floor) * (pairs / max(pairs.max(), 1)) ** 0.1
        peaks = np.flatnonzero((score[1:-1] > score[:-2]) & (score[1:-1] >= score[2:])) + 1
        peaks = peaks[np.argsort(-score[peaks])[:most]]
        indices = (peaks / 2 + 1.5) * size - 0.5
        return (self._offset + (indices - self._axis) * self._columns).tolist()

    def _index(self, offset: float) -> float:
        return self._axis + (offset - self._offset) / self._columns
