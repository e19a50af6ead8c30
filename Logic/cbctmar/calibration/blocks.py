"""Cheap, small stand-ins for a scan that is too large to take statistics of."""

import numpy as np

from ..resampling import coarser


def spread(views: np.ndarray, count: int) -> np.ndarray:
    """At most `count` views from all over the scan, not copied."""
    return views[:: -(-len(views) // count)]


def thumbnails(views: np.ndarray, cells: int = 48) -> np.ndarray:
    """Each view as about `cells` x `cells` block means, from about four rows of each block."""
    rows, columns = (max(n // cells, 1) for n in views.shape[1:])
    step = max(rows // 4, 1)
    with np.errstate(invalid="ignore", over="ignore"):
        return coarser(views[:, ::step], (rows // step, columns))


def windows(images: np.ndarray, reduce: np.ufunc, radius: int = 1) -> np.ndarray:
    """`reduce` (such as np.minimum) over the square around each pixel of the last two axes."""
    padded = np.pad(images, [(0, 0)] * (images.ndim - 2) + [(radius, radius)] * 2, mode="edge")
    for _ in range(radius):
        padded = reduce(reduce(padded[..., :-2, :], padded[..., 1:-1, :]), padded[..., 2:, :])
        padded = reduce(reduce(padded[..., :-2], padded[..., 1:-1]), padded[..., 2:])
    return padded


def despeckled(images: np.ndarray) -> np.ndarray:
    """Medians of five down, then along, the last two axes. Edges stay; what is under three wide goes."""
    for _ in range(2):
        padded = np.pad(images, [(0, 0)] * (images.ndim - 2) + [(2, 2), (0, 0)], mode="reflect")
        a, b, c, d, e = (padded[..., i : i + images.shape[-2], :] for i in range(5))
        low = np.maximum(np.minimum(a, b), np.minimum(c, d))
        high = np.minimum(np.maximum(a, b), np.maximum(c, d))
        images = np.maximum(np.minimum(low, high), np.minimum(np.maximum(low, high), e)).swapaxes(-1, -2)
    return images
