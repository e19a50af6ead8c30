"""Normalised metal artifact reduction (Meyer et al. 2010)."""

import numpy as np
from scipy import ndimage

from ...calibration.hounsfield import water_attenuation
from ...methods import MethodOptions, make_projector
from ...runtime.progress import Progress, renamed, silent
from ...scan import Scan
from ...tomography.fdk import fdk
from ..interpolation import interpolate
from ..prior import is_truncated, prior_grid, projected_around

_AIR_BELOW, _BONE_ABOVE = 0.5, 1.3  # times water: -500 and 300 HU
_FLOOR = 0.5  # added to both sides of the ratio, which would otherwise be 0 / 0 in air


class Nmar:
    """Divide by the projection of an air, soft tissue and bone prior, interpolate, and multiply back.

    A truncated prior lacks part of each ray, so there the difference is interpolated instead.
    """

    def __init__(self, options: MethodOptions) -> None:
        self._backend = options.backend

    def inpaint(self, scan: Scan, trace: np.ndarray, progress: Progress = silent) -> np.ndarray:
        geometry, projector = scan.require_geometry(), make_projector(self._backend)
        filled = interpolate(scan.projections, trace, renamed(progress, "Inpainting", 0, 0.2))
        if not trace.any():
            return filled
        truncated = is_truncated(filled, geometry)
        grid = prior_grid(trace, geometry, truncated=truncated)
        first = fdk(
            filled,
            geometry,
            grid,
            projector,
            masked=False,
            progress=renamed(progress, "Inpainting", 0.2, 0.5),
        )
        prior = _tissue_classes(first, water_attenuation(scan, projector))
        for box, model in projected_around(trace, prior, grid, geometry, projector):
            if truncated:
                estimate = interpolate(filled[box] - model, trace[box]) + model
            else:
                model += _FLOOR
                estimate = interpolate((filled[box] + _FLOOR) / model, trace[box]) * model - _FLOOR
            np.copyto(filled[box], estimate, where=trace[box])
            progress("Inpainting", 0.5 + 0.5 * box[0].start / len(trace))
        progress("Inpainting", 1.0)
        return filled


def _tissue_classes(mu: np.ndarray, water: float) -> np.ndarray:
    """Air and soft tissue made uniform, and bone as it is."""
    smooth = ndimage.gaussian_filter(mu, 0.8)
    bone = smooth > _BONE_ABOVE * water
    return np.where(bone, mu, np.float32(water) * (smooth > _AIR_BELOW * water))
