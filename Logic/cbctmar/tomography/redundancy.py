"""Weights that make the rays along each line count once in all."""

import numpy as np

from .field_of_view import Coverage


def redundancy(coverage: Coverage, fan: np.ndarray) -> np.ndarray:
    """The weight of each ray, for (views, columns) fan angles."""
    if coverage.half_fan:
        return _shifted_detector(coverage, fan)
    return np.full_like(fan, 0.5) if coverage.full_turn else _parker(coverage, fan)


def _parker(coverage: Coverage, fan: np.ndarray) -> np.ndarray:
    """Parker's weights, widened to use the whole arc. The ray (b, g) is seen again at (b + pi + 2g, -g)."""
    along, spare = coverage.angles[:, None], (coverage.arc - np.pi) / 2
    rising = _smooth_step(along / np.maximum(2 * (spare - fan), 1e-9))
    return rising * _smooth_step((coverage.arc - along) / np.maximum(2 * (spare + fan), 1e-9))


def _shifted_detector(coverage: Coverage, fan: np.ndarray) -> np.ndarray:
    """0 at the narrow side's edge, 1 beyond its mirror image, and one half where there is room between."""
    toward_wide = fan * np.sign(coverage.wide)
    ramp = min(coverage.narrow, 2 * (abs(coverage.wide) - coverage.narrow))
    return 0.5 + 0.5 * np.sign(toward_wide) * (1 - _smooth_step((coverage.narrow - np.abs(fan)) / ramp))


def _smooth_step(position: np.ndarray) -> np.ndarray:
    return np.sin(np.pi / 2 * np.clip(position, 0, 1)) ** 2
