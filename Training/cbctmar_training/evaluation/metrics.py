"""The scores of one scan. A score that the scan cannot have, such as Dice with no metal, is NaN."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from skimage.metrics import structural_similarity

from cbctmar.boxes import bounding_box

TISSUE_FROM_HU = -500
BONE_FROM_HU = 250
SOFT_TISSUE_HU = 200
TEETH_FROM_HU = 1200
BESIDE_METAL_MM, NEAR_METAL_MM, FAR_FROM_METAL_MM = 5.0, 10.0, 15.0
BRIGHT_HU = 2000
EDGE_HU = 80
"""The step from one pixel to the next, after smoothing by a pixel, from which there is an edge."""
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
    return {"mae": mean_of(np.abs(error)), "psnr": _psnr(error, float(truth.max()))}


@dataclass(frozen=True, eq=False)
class Regions:
    """Boolean masks of where a volume is scored."""

    tissue: np.ndarray
    soft_tissue: np.ndarray
    near_bone: np.ndarray
    nearest_bone: np.ndarray
    far_edges: np.ndarray
    implant: np.ndarray

    @classmethod
    def of(
        cls, reference: np.ndarray, metal_distance_mm: np.ndarray, *, clearance_mm: float = 1.0
    ) -> Regions:
        """The regions of a metal-free volume in HU, without the metal and `clearance_mm` around it."""
        smooth = ndimage.uniform_filter(reference, 3, np.float32)
        tissue = (np.minimum(smooth, reference) > TISSUE_FROM_HU) & (metal_distance_mm > clearance_mm)
        near_bone = tissue & (smooth > BONE_FROM_HU) & (metal_distance_mm <= NEAR_METAL_MM)
        far_edges = edges_of(reference) & (metal_distance_mm > FAR_FROM_METAL_MM)
        soft_tissue = tissue & (np.abs(smooth) < SOFT_TISSUE_HU)
        nearest_bone = near_bone & (metal_distance_mm <= BESIDE_METAL_MM)
        return cls(tissue, soft_tissue, near_bone, nearest_bone, far_edges, metal_distance_mm == 0)


def edges_of(hu: np.ndarray) -> np.ndarray:
    """The outlines, in each slice, of bone, skin, air cells and lung vessels."""
    smooth = ndimage.gaussian_filter(hu, (0, 1, 1), output=np.float32, truncate=3)
    return np.hypot(*np.gradient(smooth, axis=(1, 2))) > EDGE_HU


def harm_scores(
    hu: np.ndarray, reference: np.ndarray, regions: Regions, uncorrected: np.ndarray
) -> dict[str, float]:
    """Mean absolute errors in soft tissue, in bone near the metal and on edges far from it, and the implant.

    `implant_kept` is the share of its bright voxels that keep 80 % of their HU, counted up to 3071.
    """
    error = np.abs(np.subtract(hu, reference, dtype=np.float32))
    bright = regions.implant & (uncorrected > BRIGHT_HU)
    return {
        "soft_error": mean_of(error[regions.soft_tissue]),
        "bone_error": mean_of(error[regions.near_bone]),
        "edge_error": mean_of(error[regions.far_edges]),
        "implant_kept": mean_of(hu[bright] >= 0.8 * np.minimum(uncorrected[bright], RANGE_HU[1])),
    }


def implant_scores(hu: np.ndarray, mask: np.ndarray, share: np.ndarray) -> dict[str, float]:
    """A volume and its mask against the true `share` of metal in each voxel.

    A wire can be thinner than a voxel, so the true pieces are joined through voxels that are a quarter metal.
    """
    true = share >= 0.5
    box = bounding_box(mask | (share > 0)) or ()
    pieces, joined = (ndimage.label(each[box], np.ones((3, 3, 3))) for each in (mask, share >= 0.25))
    return {
        "metal_bright": mean_of(hu[true] > BRIGHT_HU),
        "mask_dice": segmentation_scores(mask, true)["dice"],
        "pieces": float(pieces[1]),
        "true_pieces": float(joined[1]),
    }


def teeth_scores(hu: np.ndarray, reference: np.ndarray, metal_distance_mm: np.ndarray) -> dict[str, float]:
    """In teeth 2 to 15 mm from metal, as shares of their true HU: the mean and the mean absolute error."""
    teeth = (reference > TEETH_FROM_HU) & (metal_distance_mm > 2) & (metal_distance_mm <= FAR_FROM_METAL_MM)
    true = mean_of(reference[teeth])
    return {
        "teeth_mean": mean_of(hu[teeth]) / true,
        "teeth_error": mean_of(np.abs(hu - reference)[teeth]) / true,
    }


def volume_scores(
    hu: np.ndarray, reference: np.ndarray, regions: Regions, uncorrected: np.ndarray | None = None
) -> dict[str, float]:
    """A volume against the metal-free reference: the `harm_scores`, and more.

    `hu_error` is the mean absolute error in all tissue. `streak`
    is the span from the 1st to the 99th percentile of the error in soft tissue. SSIM is axial.
    """
    error = np.subtract(hu, reference, dtype=np.float32)
    in_tissue, in_soft_tissue = error[regions.tissue], error[regions.soft_tissue]
    return {
        "hu_error": mean_of(np.abs(in_tissue)),
        **harm_scores(hu, reference, regions, hu if uncorrected is None else uncorrected),
        "bone_5mm_error": mean_of(np.abs(error[regions.nearest_bone])),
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
    return mean_of(np.concatenate(values))


def _psnr(error: np.ndarray, peak: float) -> float:
    squared = mean_of(np.square(error))
    return 10 * math.log10(peak**2 / squared) if squared else math.inf


def mean_of(values: np.ndarray) -> float:
    return float(values.mean(dtype=np.float64)) if values.size else math.nan
