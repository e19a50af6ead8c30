"""Bounding boxes of masks, so that work is done only where there is metal."""

import numpy as np


def bounding_box(mask: np.ndarray, margin: int = 0) -> tuple[slice, ...] | None:
    """The slices that hold a mask's true values and `margin` more on each side, or None if it has none."""
    first = np.flatnonzero(mask.reshape(len(mask), -1).any(axis=1))
    if not len(first):
        return None
    span = slice(max(int(first[0]) - margin, 0), min(int(first[-1]) + 1 + margin, len(mask)))
    rest = () if mask.ndim == 1 else bounding_box(mask[span].max(axis=0), margin)
    return (span, *(rest or ()))
