"""What the values of a reconstructed volume mean: air, soft tissue, and padding outside the field."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, signal

_BINS = 256


@dataclass(frozen=True)
class GreyLevels:
    """The values of air and of water. The defaults are HU."""

    air: float = -1000.0
    water: float = 0.0

    @classmethod
    def of(cls, volume: np.ndarray) -> GreyLevels:
        """HU if the histogram allows it, and otherwise its air peak and its soft-tissue peak."""
        sample = volume[tuple(slice(None, None, max(side // 96, 1)) for side in volume.shape)]
        values = sample[~padding_of(sample)].astype(np.float64)
        values = values[values < values.max(initial=-np.inf)]  # A window's top can outnumber the soft tissue.
        if values.size < 100:
            return cls()
        low, high = np.percentile(values, (0.5, 97))
        lowest = min(low, float(np.nanmin(sample)))
        counts, edges = np.histogram(values, _BINS, (low, high))
        smooth = np.pad(ndimage.gaussian_filter1d(counts.astype(float), 3), 1)
        found = signal.find_peaks(smooth, prominence=0.02 * smooth.max())[0]
        peaks, heights = (edges[found - 1] + edges[found]) / 2, smooth[found]
        has_air = len(peaks) > 1 and peaks[0] - low < 0.35 * (peaks[1] - low)
        air = float(peaks[0] if has_air else lowest)
        above = peaks > air + 0.15 * (high - air)
        if not above.any():
            return cls()
        water = float(peaks[above][heights[above].argmax()])
        air_in_hu = abs(air + 1000) < 120
        # A crop in HU may hold no air, but its fat or its noise lies below zero, as no 8-bit window's does.
        if (abs(water) < 160 and (air_in_hu or (not has_air and lowest < 0))) or (
            air_in_hu and not -500 < water < 600
        ):
            return cls()
        return cls(air, water)

    def in_water_units(self, values: np.ndarray | float) -> np.ndarray:
        """float32 attenuation, with air at 0 and water at 1."""
        return np.subtract(values, self.air, dtype=np.float32) / np.float32(self.water - self.air)

    def in_grey(self, attenuation: np.ndarray | float) -> np.ndarray:
        """Undo `in_water_units`."""
        return np.multiply(attenuation, np.float32(self.water - self.air)) + np.float32(self.air)


def padding_of(slices: np.ndarray) -> np.ndarray:
    """Voxels [..., y, x] that hold no data: NaN, or a run of the first corner's value from a row's end."""
    same = slices == slices[..., :1, :1]
    from_left = np.logical_and.accumulate(same, axis=-1)
    return from_left | np.logical_and.accumulate(same[..., ::-1], axis=-1)[..., ::-1] | ~np.isfinite(slices)
