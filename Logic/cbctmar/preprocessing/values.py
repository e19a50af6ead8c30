"""Telling counts, transmission, line integrals and pictures apart by their range and shape."""

import numpy as np

from ..errors import InputError
from .blocks import spread, thumbnails, windows

_LARGEST_USUAL_INTEGRAL = 25
_LARGEST_TRANSMISSION = 1.3


def is_in_hu(views: np.ndarray) -> bool:
    """Whether the values are those of a CT volume: some air or fat, and never many thousands below zero."""
    sample = _sample(views)
    tissue = np.mean(np.abs(sample) < 300) > 0.5 and np.mean(sample < -30) > 0.1
    air = np.mean((sample < -500) & (sample > -3100)) > 0.02 and np.median(sample) < 1000
    return bool((tissue or air) and np.mean(sample < -4100) < 0.5 and np.mean(sample > 8000) < 0.05)


def is_whole(views: np.ndarray) -> bool:
    """Whether the values are integers, as a detector gives them."""
    sample = _sample(views)
    return bool(np.array_equal(sample, sample.round()) and sample.max() > 1)


def kind_of(views: np.ndarray, *, is_scan: bool) -> str:
    """One of "counts", "transmission", "line-integrals" and, unless the views have a geometry, "display"."""
    sample = _sample(views)
    cells = thumbnails(spread(views, 12))
    cells = np.where(np.isfinite(cells), cells, np.median(sample))
    low, high = np.percentile(cells, [0.2, 99.8])
    if low < -0.5 and high < -0.25 * low:
        raise InputError(
            "The views are mostly negative: if they are log(I / I0), change their sign; "
            "if they are counts, take off their offset."
        )
    if low == high:
        return "line-integrals" if high < 1 else "counts"
    bulge = _bulge(cells.mean(axis=0))
    dark_air = np.mean(sample <= 1e-6 * high) > 0.02
    bright_air = _plateau(cells, high, 0.04 * high) > 0.08

    if is_whole(views) or np.percentile(sample, 90) > _LARGEST_USUAL_INTEGRAL:
        if not is_scan and len(views) == 1:
            return "display" if _is_display(views[0], bulge) else "counts"
        if bulge < 0.5 or _plateau(cells, low, 0.03 * (high - low)) < 0.08 or low > 0.25 * high:
            return "counts"
        if not is_scan:
            return "display"
        raise InputError(
            "The object is bright in these images, yet the values are too large for line integrals: "
            "scale them, "
            "state --values, or use 'cbctmar correct-volume' if they are slices of a volume."
        )
    if high > _LARGEST_TRANSMISSION:
        return "counts" if bright_air and bulge < -0.2 and low > 0.005 * high else "line-integrals"
    air_at_one = bright_air and high > 0.5
    vote = np.clip(4 * bulge, -1.5, 1.5) + dark_air - air_at_one
    return "line-integrals" if vote > 0 else "transmission"


def _sample(views: np.ndarray) -> np.ndarray:
    rows, columns = (max(n // 64, 1) for n in views.shape[1:])
    sample = spread(views, 12)[:, ::rows, ::columns]
    sample = sample[np.isfinite(sample)]
    if not sample.size:
        raise InputError("The views hold no finite values.")
    return sample


def _plateau(cells: np.ndarray, level: float, tolerance: float) -> float:
    """The share of the views' borders that stands at one level, as air does."""
    border = np.concatenate([cells[:, 0], cells[:, -1], cells[:, :, 0], cells[:, :, -1]], axis=1)
    return float(np.mean(np.abs(border - level) <= tolerance))


def _bulge(image: np.ndarray) -> float:
    """How much higher the object's middle is than its rim, as a share of the image's range.

    Bodies are thickest in the middle, so this is positive for line integrals and negative for counts.
    The darkest and brightest plateaus are left out: either may be air, and the other a collimator.
    """
    low, high = np.percentile(image, [0.5, 99.5])
    level = (image - low) / max(high - low, 1e-30)
    inside = windows(level, np.minimum) > 0.04
    inside &= windows(level, np.maximum) < 0.96 if np.mean(level > 0.96) > 0.15 else True
    y, x = (index - index.mean() for index in np.nonzero(inside)) if inside.sum() >= 12 else (None, None)
    if x is None or y is None:  # Too small for a shape: the object is then what differs from the rest.
        return float(np.clip(1 - 2 * np.median(level), -0.4, 0.4))
    x, y = x / max(np.abs(x).max(), 1), y / max(np.abs(y).max(), 1)
    terms = np.stack([x * x, y * y, x * y, x, y, np.ones_like(x)], axis=1)
    xx, yy, xy = np.linalg.lstsq(terms, level[inside], rcond=None)[0][:3]
    curvatures = np.linalg.eigvalsh([[xx, xy / 2], [xy / 2, yy]])
    return float(-curvatures[np.abs(curvatures).argmax()])


def _is_display(image: np.ndarray, bulge: float) -> bool:
    """Whether bone is bright in a single image."""
    return bulge > (-0.5 if np.nanmax(image) <= 255 else 0)
