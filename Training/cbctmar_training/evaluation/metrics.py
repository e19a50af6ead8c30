"""The scores of one scan. A score that the scan cannot have, such as Dice with no metal, is NaN."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from skimage.metrics import structural_similarity

TISSUE_FROM_HU = -500
BONE_FROM_HU = 250
SOFT_TISSUE_HU = 200
NEAR_METAL_MM = 10.0
RANGE_HU = (-1000, 3071)
"""The range for PSNR and SSIM in a volume."""


def segmentation_scores(found: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Dice, IoU, recall and the false-positive rate of a boolean trace, over all its pixels together."""
    hits, marked, metal = (int(np.count_nonzero(mask)) for mask in (found & truth, found, truth))
    return {
        "dice": 2 * hits / (marked + metal) if metal else math.nan,
        "iou": hits / (marked + metal - hits) if metal else math.nan,
        "recall": quotient(hits, metal),
        "fpr": quotient(marked - hits, truth.size - metal),
    }


def trace_scores(filled: np.ndarray, truth: np.ndarray, trace: np.ndarray) -> dict[str, float]:
    """MAE and PSNR of line integrals inside a trace. PSNR's peak is the truth's largest value."""
    error = filled[trace] - truth[trace]
    return {"mae": _mean(np.abs(error)), "psnr": _psnr(error, float(truth.max()))}


@dataclass(frozen=True, eq=False)
class Regions:
    """Boolean masks of where a volume is scored."""

    tissue: np.ndarray
    soft_tissue: np.ndarray
    near_bone: np.ndarray

    @classmethod
    def of(
        cls, reference: np.ndarray, metal_distance_mm: np.ndarray, *, clearance_mm: float = 1.0
    ) -> Regions:
        """The regions of a metal-free volume in HU, without the metal and `clearance_mm` around it."""
        smooth = ndimage.uniform_filter(reference, 3, np.float32)
        tissue = (np.minimum(smooth, reference) > TISSUE_FROM_HU) & (metal_distance_mm > clearance_mm)
        near_bone = tissue & (smooth > BONE_FROM_HU) & (metal_distance_mm <= NEAR_METAL_MM)
        return cls(tissue, tissue & (np.abs(smooth) < SOFT_TISSUE_HU), near_bone)


def volume_scores(hu: np.ndarray, reference: np.ndarray, regions: Regions) -> dict[str, float]:
    """A volume against the metal-free reference.

    `hu_error` and `bone_error` are mean absolute errors in all tissue and in bone near the metal. `streak`
    is the span from the 1st to the 99th percentile of the error in soft tissue. SSIM is axial.
    """
    error = np.subtract(hu, reference, dtype=np.float32)
    in_tissue, in_soft_tissue = error[regions.tissue], error[regions.soft_tissue]
    return {
        "hu_error": _mean(np.abs(in_tissue)),
        "bone_error": _mean(np.abs(error[regions.near_bone])),
        "streak": float(np.ptp(np.percentile(in_soft_tissue, (1, 99)))) if in_soft_tissue.size else math.nan,
        "hu_psnr": _psnr(in_tissue, RANGE_HU[1] - RANGE_HU[0]),
        "ssim": _ssim(hu[::4], reference[::4], regions.tissue[::4]),
    }


def quotient(numerator: float, denominator: float) -> float:
    """A ratio, or NaN unless the denominator is positive."""
    return numerator / denominator if denominator > 0 else math.nan


def _ssim(hu: np.ndarray, reference: np.ndarray, tissue: np.ndarray) -> float:
    values = [np.empty(0)]
    for level in np.flatnonzero(tissue.any(axis=(1, 2))):
        pair = np.where(tissue[level], hu[level], reference[level]), reference[level]
        # SSIM compares means by their ratio, so air is put at zero.
        first, second = (np.clip(image, *RANGE_HU).astype(np.float32) - RANGE_HU[0] for image in pair)
        _, local = structural_similarity(first, second, data_range=RANGE_HU[1] - RANGE_HU[0], full=True)
        values.append(local[tissue[level]])
    return _mean(np.concatenate(values))


def _psnr(error: np.ndarray, peak: float) -> float:
    squared = _mean(np.square(error))
    return 10 * math.log10(peak**2 / squared) if squared else math.inf


def _mean(values: np.ndarray) -> float:
    return float(values.mean(dtype=np.float64)) if values.size else math.nan
