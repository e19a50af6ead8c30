"""Bounding boxes of masks, so that work is done only where there is metal."""

import numpy as np

from .arrays import Array, as_numpy, as_tensor, on_gpu


def bounding_box(mask: Array, margin: int = 0) -> tuple[slice, ...] | None:
    """The slices that hold a mask's true values and `margin` more on each side, or None if it has none."""
    if on_gpu(mask):
        marks = as_tensor(mask)
        lines = [marks.movedim(axis, 0) for axis in range(marks.ndim)]
        profiles = [line.any(tuple(range(1, line.ndim))) if line.ndim > 1 else line for line in lines]
        spans = [bounding_box(as_numpy(profile), margin) for profile in profiles]
        return tuple(span[0] for span in spans if span) or None
    mask = as_numpy(mask)
    first = np.flatnonzero(mask.reshape(len(mask), -1).any(axis=1))
    if not len(first):
        return None
    span = slice(max(int(first[0]) - margin, 0), min(int(first[-1]) + 1 + margin, len(mask)))
    rest = () if mask.ndim == 1 else bounding_box(mask[span].max(axis=0), margin)
    return (span, *(rest or ()))
