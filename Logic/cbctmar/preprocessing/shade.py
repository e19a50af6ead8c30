"""The part of the detector that the beam never reaches: behind blades, outside a round frame, in padding.

An aperture is convex, so its shade is a union of half-planes. Each is dark and level throughout, and ends
at an edge that is sharp and stands still. An object's edge either moves, which blurs it in the mean of the
views, or belongs to something round, which goes on darkening behind it.
"""

from typing import NamedTuple

import numpy as np

from ..resampling import coarser
from .blocks import despeckled, windows

_MOST_CELLS = 256
_PENUMBRA = 0.025  # Of the detector's longer side. An image intensifier's rim is the widest.
_LEAST_EDGE = 0.07  # The share of its line along which a tangent to a round frame shows the step.
_NEAREST_TO_CENTRE = 0.05  # Of the detector's extent. What reaches further in is the object.
_FEW_DIRECTIONS, _MANY_DIRECTIONS = 16, 180
_SLANT = np.radians(20)


class _Edge(NamedTuple):
    """The least step in the logarithm, the most darkening behind it as a share of that step, and the
    largest share of its line that the edge may take."""

    step: float
    darkening: float
    length: float


# Behind the straight outline of a cylinder the darkening equals the step, so a blade must do far better.
_BLADE = _Edge(np.log(3), 0.4, 1.0)
# No object is lit along only a short tangent, so a round rim may be as soft as an intensifier's glare is.
_RIM = _Edge(np.log(2), 0.8, 0.5)


def shade(brightness: np.ndarray) -> np.ndarray:
    """The shaded pixels, from the mean over the views of the logarithm of the counts."""
    bins = [max(min(-(-max(brightness.shape) // _MOST_CELLS), n // 16), 1) for n in brightness.shape]
    cells = coarser(brightness, bins)
    if min(cells.shape) < 8:
        return np.zeros(brightness.shape, bool)
    cells = np.minimum(cells, despeckled(cells))  # A hot pixel is no beam.
    shaded = _half_planes(cells, _FEW_DIRECTIONS)
    if not shaded.any():
        return np.zeros(brightness.shape, bool)
    shaded = _half_planes(cells, _MANY_DIRECTIONS)
    if max(bins) > 1:  # A cell at the edge may be partly shaded.
        shaded = windows(shaded, np.maximum)
    rows, columns = (
        np.minimum(np.arange(n) // size, count - 1)
        for n, size, count in zip(brightness.shape, bins, cells.shape, strict=True)
    )
    return shaded[np.ix_(rows, columns)]


def _half_planes(cells: np.ndarray, directions: int) -> np.ndarray:
    rows, columns = np.ogrid[: cells.shape[0], : cells.shape[1]]
    penumbra = max(round(_PENUMBRA * max(cells.shape)), 3)
    found = []
    for angle in np.linspace(0, 2 * np.pi, directions, endpoint=False):
        inward = rows * np.sin(angle) + columns * np.cos(angle)
        depth = np.rint(inward - inward.min()).astype(np.intp)
        reach, edge = _shaded_depth(cells.ravel(), depth.ravel(), penumbra)
        if reach:
            found.append((angle, edge, depth < reach))
    shaded = np.zeros(cells.shape, bool)
    for angle, edge, half in found:
        # A line that crosses a blade's edge at a slant shows less of it, and would cut into a dark object.
        if edge > 0.7 * max(other for near, other, _ in found if np.cos(near - angle) > np.cos(_SLANT)):
            shaded |= half
    return shaded


def _shaded_depth(cells: np.ndarray, depth: np.ndarray, penumbra: int) -> tuple[int, int]:
    """How far the shade reaches in one direction, and how many lit cells border it.

    `depth` numbers the lines across that direction.
    """
    brightest = np.full(depth.max() + 1, cells.min())
    np.maximum.at(brightest, depth, cells)
    brightest = np.maximum.accumulate(brightest)
    lines = np.arange(int(len(brightest) * (0.5 - _NEAREST_TO_CENTRE)))
    outside, inside = brightest[lines], brightest.take(lines + penumbra, mode="clip")
    step = inside - outside
    darkening = outside - brightest.take(lines - 3 * penumbra, mode="clip")
    for kind in (_BLADE, _RIM):
        edges = np.flatnonzero((step > kind.step) & (darkening < kind.darkening * step))
        if not len(edges):
            continue
        edge = edges[-1]
        beside = cells[(depth > edge) & (depth <= edge + penumbra)] > outside[edge] + kind.step / 2
        if _LEAST_EDGE * beside.size < beside.sum() <= kind.length * beside.size:
            break
    else:
        return 0, 0
    # The shade includes the penumbra: it ends where the brightness stops rising steeply.
    rises = np.diff(brightest[edge : edge + 2 * penumbra + 1])
    return int(edge + 1 + np.flatnonzero(rises >= min(0.1, rises.max()))[-1]), int(beside.sum())
