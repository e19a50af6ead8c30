"""Where a comparison measures, and what it measures there."""

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from ..errors import InputError
from ..masks import labels_on
from ..result import Result


class Regions:
    """Each label of a map, each sphere (x, y, z and radius in LPS mm) and, with a reference, "tissue".

    They are placed on the grid of the `first` result, and are the same voxels for every method.
    """

    def __init__(
        self,
        first: Result,
        labels: sitk.Image | None,
        spheres: Sequence[Sequence[float]],
        reference: sitk.Image | None,
    ) -> None:
        grid = first.volume
        self.reference: np.ndarray | None = None
        self._voxels: dict[str, np.ndarray] = {}
        if reference is not None:
            placed = sitk.Resample(
                reference, grid, sitk.Transform(), sitk.sitkLinear, np.nan, sitk.sitkFloat32
            )
            self.reference = sitk.GetArrayFromImage(placed)
            self._add("tissue", _tissue(first, self.reference))
        if labels is not None:
            numbers = labels_on(grid, labels)
            for number in np.unique(numbers[numbers > 0]).tolist():
                self._add(f"label {number}", numbers == number)
        for count, sphere in enumerate(spheres, 1):
            self._add(f"sphere {count}", _ball(grid, sphere))

    def _add(self, name: str, mask: np.ndarray) -> None:
        if not mask.any():
            raise InputError(f"The region '{name}' holds no voxel of the volume; check its place in LPS mm.")
        self._voxels[name] = np.flatnonzero(mask)
        if self.reference is not None and np.isnan(self.reference[mask]).any():
            raise InputError(f"The reference does not cover all of {name}.")

    def measured(self, values: np.ndarray) -> list[dict[str, str | float]]:
        """A row for each region."""
        rows = []
        for name, voxels in self._voxels.items():
            inside = values.take(voxels).astype(np.float64)
            scores = {"mean": inside.mean(), "deviation": inside.std()}
            if self.reference is not None:
                error = inside - self.reference.take(voxels)
                scores |= {
                    "bias": error.mean(),
                    "mae": np.abs(error).mean(),
                    "rmse": np.sqrt(np.mean(error**2)),
                }
            row: dict[str, str | float] = {"region": name, "voxels": len(voxels)}
            rows.append(row | {key: float(value) for key, value in scores.items()})
        return rows


def _tissue(first: Result, reference: np.ndarray) -> np.ndarray:
    """What is nearer water than air in the reference, without the metal and the voxels that it blurs into."""
    air, water = first.grey_levels
    metal = ndimage.maximum_filter(sitk.GetArrayViewFromImage(first.metal), 3) > 0
    tissue = (reference > (air + water) / 2) & ~metal
    if first.trace is not None:  # A reconstruction is exactly air outside its field of view.
        tissue &= sitk.GetArrayViewFromImage(first.uncorrected) != air
    return tissue


def _ball(grid: sitk.Image, sphere: Sequence[float]) -> np.ndarray:
    *center, radius = map(float, sphere)
    axes = zip(
        grid.GetSize(), grid.TransformPhysicalPointToContinuousIndex(center), grid.GetSpacing(), strict=True
    )
    x, y, z = (((np.arange(side, dtype=np.float32) - at) * step) ** 2 for side, at, step in axes)
    return x + y[:, None] <= radius**2 - z[:, None, None]
