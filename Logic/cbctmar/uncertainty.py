"""How far each voxel of a corrected volume may be from the truth.

The estimate is a weighted sum of six terms, each a cause of error that the result itself shows. The weights
in uncertainty.json are fitted, for each route, by Testing/benchmarks/uncertainty.py.
"""

import json
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from PIL import Image
from scipy import ndimage

from .images import voxels_of
from .result import Result
from .runtime.progress import run_threaded
from .volume_only.axis import scanner_axis

CONFIDENCE = 0.9
WEIGHTS = Path(__file__).with_suffix(".json")
TERMS = ("floor", "roughness", "change", "metal", "roughness by change", "bone by metal")

_CELL_MM = 1.5
"""The terms vary slowly, so they are worked out for cells of this size."""
_NEAR_MM, _WIDE_MM, _WIDE_STEP = 2.0, 8.0, 3
"""The blur that steadies a local measure; the one over which streaks spread, and the cells binned for it."""
_RANGE_HU = (-1000, 3000)
"""Beyond this lie padding and metal, whose values say nothing about the tissue's error."""
_DENSE_HU = 2500
"""From here up a voxel counts as metal even if the mask leaves it out, since it may have been missed."""


def uncertainty_of(result: Result) -> sitk.Image:
    """The error in whole HU that is not exceeded nine times in ten, on the result's grid."""
    terms = Terms(result)
    fitted = json.loads(WEIGHTS.read_bytes())[terms.route]
    weights = np.array([fitted[name] for name in TERMS], np.float32)
    image = sitk.Image(result.volume.GetSize(), sitk.sitkInt16)
    image.CopyInformation(result.volume)
    for key in result.volume.GetMetaDataKeys():
        image.SetMetaData(key, result.volume.GetMetaData(key))
    image.SetMetaData("cbctmar.method", "uncertainty in HU")
    out = np.moveaxis(voxels_of(image), scanner_axis(image), 0)

    def estimate(z: int) -> None:
        cells = np.einsum("t,tyx->yx", weights, terms.in_cells(z))
        out[z] = terms.in_voxels(np.minimum(cells + 0.5, np.iinfo(np.int16).max))

    run_threaded(estimate, range(len(out)))
    return image


class Terms:
    """The `TERMS` of a result, for one slice across the scanner's axis at a time."""

    def __init__(self, result: Result) -> None:
        self.route = "volume" if result.trace is None else "views"
        axis = scanner_axis(result.volume)
        self._before, self._after, self._metal = (
            np.moveaxis(sitk.GetArrayViewFromImage(image), axis, 0)
            for image in (result.uncorrected, result.volume, result.metal)
        )
        air, self._water = result.grey_levels
        self._hu_a_level = 1000 / (self._water - air)
        pixel = np.delete(result.volume.GetSpacing()[::-1], axis)
        self._step = np.maximum(np.rint(_CELL_MM / pixel), 2).astype(int)
        self._cell_mm = pixel * self._step

    def in_cells(self, z: int) -> np.ndarray:
        """[term, row, column]."""
        hu = self._in_hu(self._after[z])
        # The mixed difference is blind to slopes and to straight edges along the grid, and sees noise.
        mixed = np.zeros_like(hu)
        mixed[1:, 1:] = np.diff(np.diff(hu, axis=0), axis=1)
        roughness = ndimage.gaussian_filter(
            _means(np.abs(mixed, out=mixed), self._step), _NEAR_MM / self._cell_mm, truncate=2
        )
        bone = np.maximum(_means(hu, self._step), 0)
        changed = not np.array_equal(self._after[z], self._before[z])
        change = self._spread(np.abs(hu - self._in_hu(self._before[z]))) if changed else 0 * bone
        dense = (hu >= _DENSE_HU) | (self._metal[z] != 0)
        metal = self._spread(dense.astype(np.float32)) if dense.any() else 0 * bone
        return np.stack([np.ones_like(bone), roughness, change, metal, roughness * change, bone * metal])

    def in_voxels(self, cells: np.ndarray) -> np.ndarray:
        return _enlarged(cells, self._step, self._after.shape[1:])

    def _in_hu(self, values: np.ndarray) -> np.ndarray:
        hu = np.subtract(values, self._water, dtype=np.float32, order="C")
        hu *= np.float32(self._hu_a_level)
        return np.minimum(np.fmax(hu, _RANGE_HU[0], out=hu), _RANGE_HU[1], out=hu)  # NaN becomes air.

    def _spread(self, values: np.ndarray) -> np.ndarray:
        """The root of the wide mean, because errors grow more slowly than their causes."""
        cells, step = _means(values, self._step), np.full(2, _WIDE_STEP)
        wide = ndimage.gaussian_filter(_means(cells, step), _WIDE_MM / self._cell_mm / step)
        return _enlarged(np.sqrt(wide), step, cells.shape)


def _means(values: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Over blocks, which may be short at the far edges. Pillow is several times faster at this than NumPy."""
    return np.asarray(Image.fromarray(values).reduce(tuple(step[::-1].tolist())))


def _enlarged(means: np.ndarray, step: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    rows, columns = shape
    box = (0, 0, columns / step[1], rows / step[0])
    return np.asarray(Image.fromarray(means).resize((columns, rows), Image.Resampling.BILINEAR, box))
