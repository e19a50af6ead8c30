"""Telling counts, transmission, line integrals and pictures apart by their range and shape."""

import numpy as np

from ..errors import InputError
from .air import air_levels
from .blocks import spread, thumbnails, windows

_LARGEST_USUAL_INTEGRAL = 18
_LARGEST_TRANSMISSION = 1.3


def is_in_hu(views: np.ndarray) -> bool:
    """Whether the values are those of a CT volume: some air or fat, and never many thousands below zero."""
    sample = _sample(views)
    tissue = np.mean(np.abs(sample) < 300) > 0.5 and np.mean(sample < -30) > 0.1
    air = np.mean((sample < -500) & (sample > -3100)) > 0.02 and np.median(sample) < 1000
    return bool((tissue or air) and np.mean(sample < -4100) < 0.5 and np.mean(sample > 8000) < 0.05)


def are_slices(views: np.ndarray) -> bool:
    """Whether these are a volume's slices: in HU, or in grey values that are dark around a bright object."""
    return len(views) > 1 and (is_in_hu(views) or (_is_large(views) and _is_bright_on_dark(_cells(views))))


def is_wrapped(views: np.ndarray) -> bool:
    """Whether unsigned 16-bit counts were saved as signed, so that the brightest turned negative."""
    sample = _sample(views)
    if sample.min() > -16_384 or not is_whole(views):
        return False
    return bool(np.abs(np.diff(sample % 65_536)).sum() < 0.7 * np.abs(np.diff(sample)).sum())


def is_whole(views: np.ndarray) -> bool:
    """Whether the values are integers, as a detector gives them."""
    sample = _sample(views)
    return bool(np.array_equal(sample, sample.round()) and sample.max() > 1)


def kind_of(views: np.ndarray, *, is_scan: bool) -> str:
    """One of "counts", "transmission", "line-integrals" and, unless the views have a geometry, "display"."""
    sample, cells = _sample(views), _cells(views)
    low, high = np.percentile(cells, [0.2, 99.8])
    if low < -0.5 and high < -4 * low and np.mean(cells < 0.2 * low) > 0.2:
        raise InputError(
            "The views are far below zero: if they are log(I / I0), change their sign; "
            "if they are counts, give their zero level as --dark."
        )
    if low == high:
        return "line-integrals" if high < 1 else "counts"

    if _is_large(views):
        if not is_scan and (len(views) == 1 or sample.max() <= 255):
            return "display" if np.mean([_is_display(view) for view in spread(views, 5)]) > 0.5 else "counts"
        if not _is_bright_on_dark(cells):
            return "counts"
        if not is_scan:
            return "display"
        raise InputError(
            "The object is bright in these images, yet the values are too large for line integrals: "
            "scale them, "
            "state --values, or use 'cbctmar correct-volume' if they are slices of a volume."
        )
    bulge, bright_air = _bulge(cells.mean(axis=0)), _shows_bright_air(cells)
    zero = np.abs(cells) <= 0.01 * high if sample.min() < 0 else cells <= 1e-6 * high
    dark_air = np.mean(_border(zero)) > 0.1
    if high > _LARGEST_TRANSMISSION:
        is_counts = bright_air and bulge < -0.1 and not dark_air and np.mean(sample < 0) < 0.002
        return "counts" if is_counts else "line-integrals"
    reaches_one = 0.93 < cells.max() < 1.12
    vote = np.clip(4 * bulge, -1.5, 1.5) + (1 if dark_air else -0.5) - bright_air - reaches_one
    if abs(vote) < 0.3 and len(views) > 1:
        raise InputError(
            f"Values from {low:.2g} to {high:.2g} could be transmission or line integrals: say which "
            "with --values."
        )
    return "line-integrals" if vote > 0 else "transmission"


def _sample(views: np.ndarray) -> np.ndarray:
    rows, columns = (max(n // 64, 1) for n in views.shape[1:])
    sample = spread(views, 12)[:, ::rows, ::columns]
    sample = sample[np.isfinite(sample)]
    if not sample.size:
        raise InputError("The views hold no finite values.")
    return sample


def _cells(views: np.ndarray) -> np.ndarray:
    cells = thumbnails(spread(views, 12))
    return np.where(np.isfinite(cells), cells, np.median(_sample(views)))


def _is_large(views: np.ndarray) -> bool:
    return is_whole(views) or bool(np.percentile(_sample(views), 90) > _LARGEST_USUAL_INTEGRAL)


def _border(cells: np.ndarray) -> np.ndarray:
    return np.concatenate([cells[:, 0], cells[:, -1], cells[:, :, 0], cells[:, :, -1]], axis=1)


def _shows_bright_air(cells: np.ndarray) -> bool:
    """Whether the brightest level is a plateau that reaches the edge of the lit part of the detector."""
    top = cells.max()
    lit = cells.max(axis=0) > 1e-3 * top
    inner = cells[:, lit.any(axis=1)][:, :, lit.any(axis=0)]
    inner = inner[:, 1:-1, 1:-1] if min(inner.shape[1:]) > 8 else inner
    return bool(
        inner.size and np.mean(_border(inner) > 0.85 * top) > 0.03 and np.isfinite(air_levels(cells)).any()
    )


def _bulge(image: np.ndarray) -> float:
    """How much higher the object's middle is than its rim, as a share of the image's range.

    Bodies are thickest in the middle, so this is positive for line integrals and negative for counts.
    The darkest and brightest plateaus are left out: either may be air, and the other a collimator.
    """
    low, high = np.percentile(image, [0.5, 99.5])
    level = (image - low) / max(high - low, 1e-30)
    inside = windows(level, np.minimum) > 0.04
    inside &= windows(level, np.maximum) < 0.96 if np.mean(level > 0.96) > 0.15 else True
    if inside.sum() < 12:  # Too small for a shape: the object is then what differs from the rest.
        return float(np.clip(1 - 2 * np.median(level), -0.4, 0.4))
    y, x = (index - index.mean() for index in np.nonzero(inside))
    x, y = x / max(np.abs(x).max(), 1), y / max(np.abs(y).max(), 1)
    terms = np.stack([x * x, y * y, x * y, x, y, np.ones_like(x)], axis=1)
    xx, yy, xy = np.linalg.lstsq(terms, level[inside], rcond=None)[0][:3]
    curvatures = np.linalg.eigvalsh([[xx, xy / 2], [xy / 2, yy]])
    return float(-curvatures[np.abs(curvatures).argmax()])


def _is_bright_on_dark(cells: np.ndarray) -> bool:
    low, high = np.percentile(cells, [0.2, 99.8])
    on_dark = np.mean(_border(cells) < low + 0.01 * (high - low)) > 0.15 and low < 0.25 * high
    return bool(on_dark and _bulge(cells.mean(axis=0)) > 0.2 and not _shows_bright_air(cells))


def _is_display(image: np.ndarray) -> bool:
    """Whether bone is bright in one image. A picture is taken to be so unless its background is white."""
    cells, sample = _cells(image[None])[0], _sample(image[None])
    low, high = np.percentile(cells, [2, 98])
    level = (cells - low) / max(high - low, 1e-30)
    even = windows(level, np.maximum) - windows(level, np.minimum) < 0.04
    dark_background = np.mean(even & (level < 0.25)) - np.mean(even & (level > 0.75))
    bulge = _bulge(cells)
    is_picture = len(np.unique(sample)) <= 256 and (sample.max() <= 255 or sample.max() > 2000)
    if is_picture or np.mean(sample == 0) > 0.1:
        return bool(dark_background > -0.1 and (dark_background > 0.03 or bulge > -0.4))
    return bool(bulge > 0.1 and dark_background > -0.1)
