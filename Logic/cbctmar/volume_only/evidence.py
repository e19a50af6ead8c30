"""Whether streaks radiate from a place in a slice. Metal casts them; enamel, cement and iodine do not."""

import math

import numpy as np
from scipy import ndimage

from ..boxes import bounding_box

_RING = 3, 40
"""Pixels from the source between which its streaks are looked for."""
_PIXELS_A_SAMPLE = 8
"""After smoothing, about so many pixels give one independent slope."""
_FAINTEST = 0.01
"""Slopes under 10 HU a pixel count for less: in a volume without noise, even bone casts such streaks."""
PROOF, _LOGITS_A_RADIANCE = 5.0, 25.0
"""Chosen so that no tooth or bone of the validation volumes reaches the sum, and plain streaks do."""


def is_proven(logit: float, planes: np.ndarray, source: np.ndarray) -> bool:
    """Whether the network's logit for a source and the streaks measured round it together leave no doubt."""
    return logit > PROOF or logit + _LOGITS_A_RADIANCE * radiance(planes[1], planes[3] > 0, source) > PROOF


def radiance(attenuation: np.ndarray, known: np.ndarray, source: np.ndarray) -> float:
    """How much more the soft tissue round a source varies across the rays from it than along them.

    It is at most 1, and about 0 for noise and anatomy. What chance could give is taken off, so that a
    small patch of tissue proves nothing.
    """
    if not (box := bounding_box(source, _RING[1])):
        return 0.0
    image, away = attenuation[box], ndimage.distance_transform_edt(~source[box])
    soft = np.abs(ndimage.gaussian_filter(image.clip(0, 2.5), 2.5) - 1) < 0.35
    ring = ndimage.minimum_filter(soft & known[box], 7) & (_RING[0] < away) & (away < _RING[1])
    slope, outward = (
        ndimage.gaussian_filter(each, sigma, (0, 1))[ring]
        + 1j * ndimage.gaussian_filter(each, sigma, (1, 0))[ring]
        for each, sigma in ((image, 0.7), (away, 2.0))
    )
    turned = slope * np.exp(-1j * np.angle(outward))
    across, along, count = np.abs(turned.imag).sum(), np.abs(turned.real).sum(), max(len(turned), 1)
    return float(
        (across - along) / max(across + along, _FAINTEST * count) - math.sqrt(_PIXELS_A_SAMPLE / count)
    )
