"""How much of a fracture gap and of a lucency beside a screw a volume shows."""

from collections.abc import Mapping

import numpy as np
from scipy import ndimage

from cbctmar.grid import Grid

from ..simulation.showcase import (
    FRACTURE_AT_MM,
    FRACTURE_WIDTH_MM,
    LUCENCY_AT_MM,
    LUCENCY_WIDTH_MM,
    SCREW_FRAME,
    SCREW_RADIUS_MM,
)

_CLEARANCE_MM = 0.75
_REACH_MM = 5.0
"""Contrast is measured between these two distances from the screw's thread."""


def lesion_contrasts(hu: np.ndarray, grid: Grid) -> dict[str, float]:
    """How many HU darker than the bone around them the two lesions' places are in a `lesion_phantom`."""
    points = np.mgrid[-9:9:0.2, -9:9:0.2, -10:10:0.2].reshape(3, -1)
    from_thread = np.hypot(points[0], points[1]) - SCREW_RADIUS_MM
    points = points[:, (from_thread > _CLEARANCE_MM) & (from_thread < _REACH_MM)]
    index = ((SCREW_FRAME @ points).T - grid.origin) / grid.spacing
    values = ndimage.map_coordinates(hu, index.T[::-1], order=1)

    def contrast(radii: np.ndarray, core: float, around: tuple[float, float]) -> float:
        return float(values[(radii > around[0]) & (radii < around[1])].mean() - values[radii < core].mean())

    from_gap = np.abs(points[2] - FRACTURE_AT_MM) / (FRACTURE_WIDTH_MM / 2)
    from_lucency = np.linalg.norm(points.T - LUCENCY_AT_MM, axis=1) / (LUCENCY_WIDTH_MM / 2)
    return {"fracture": contrast(from_gap, 0.7, (2, 5)), "lucency": contrast(from_lucency, 0.8, (1.3, 2.3))}


def lesion_scores(
    *,
    lesions: Mapping[str, float],
    intact: Mapping[str, float],
    true_lesions: Mapping[str, float],
    true_intact: Mapping[str, float],
) -> dict[str, float]:
    """From the contrasts in a pair of corrected volumes and in their metal-free references.

    Each score is a share of the contrast that the lesion truly adds. `kept` is what it adds after
    correction, `false` is what appears in its place in the intact bone, and `seen` is their sum.
    """
    scores: dict[str, float] = {}
    for name, value in lesions.items():
        true = true_lesions[name] - true_intact[name]
        kept, false = (value - intact[name]) / true, (intact[name] - true_intact[name]) / true
        scores |= {f"{name}_kept": kept, f"{name}_false": false, f"{name}_seen": kept + false}
    return scores
