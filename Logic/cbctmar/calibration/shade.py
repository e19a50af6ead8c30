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
    """What an edge of a shade must be like. Levels are logarithms."""

    step: float
    """The least step across it."""
    darkening: float
    """The most that the shade darkens further behind it, as a share of that step."""
    length: float
    """The largest share of its line that it takes."""
    over_corner: float
    """The most that the shade is brighter than the darkest corner."""


# Behind the straight outline of a cylinder the darkening equals the step, so a blade must do far better.
_BLADE = _Edge(step=np.log(3), darkening=0.4, length=1.0, over_corner=np.inf)
# No object is lit along only a short tangent, so a round rim may be as soft as an intensifier's glare.
_RIM = _Edge(step=np.log(2), darkening=0.8, length=0.5, over_corner=1.0)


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
    corner, found = float(cells[np.ix_([0, -1], [0, -1])].min()), []
    for angle in np.linspace(0, 2 * np.pi, directions, endpoint=False):
        inward = rows * np.sin(angle) + columns * np.cos(angle)
        depth = np.rint(inward - inward.min()).astype(np.intp)
        if (line := _edge_of_shade(cells.ravel(), depth.ravel(), penumbra, corner)) is not None:
            last_dark, first_lit, length = line
            found.append((angle, length, depth <= last_dark, depth < first_lit))
    dark, dim = np.zeros((2, *cells.shape), bool)
    for angle, length, its_dark, its_dim in found:
        # A line that crosses a blade's edge at a slant shows less of it, and would cut into a dark object.
        if length > 0.7 * max(other[1] for other in found if np.cos(other[0] - angle) > np.cos(_SLANT)):
            dark |= its_dark
            dim |= its_dim
    return dim & windows(dark, np.maximum, 2 * penumbra)


def _edge_of_shade(
    cells: np.ndarray, depth: np.ndarray, penumbra: int, corner: float
) -> tuple[int, int, int] | None:
    """In one direction: the last dark line, the first line beyond the penumbra, and the lit cells beside it.

    `depth` numbers the lines across that direction, and `corner` is the darkest corner's brightness.
    """
    brightest = np.full(depth.max() + 1, cells.min())
    np.maximum.at(brightest, depth, cells)
    brightest = np.maximum.accumulate(brightest)
    lines = np.arange(int(len(brightest) * (0.5 - _NEAREST_TO_CENTRE)))
    outside, inside = brightest[lines], brightest.take(lines + penumbra, mode="clip")
    step = inside - outside
    darkening = outside - brightest.take(lines - 3 * penumbra, mode="clip")
    for kind in (_BLADE, _RIM):
        dark = outside < corner + kind.over_corner
        edges = np.flatnonzero(dark & (step > kind.step) & (darkening < kind.darkening * step))
        if not len(edges):
            continue
        edge = edges[-1]
        beside = cells[(depth > edge) & (depth <= edge + penumbra)] > outside[edge] + kind.step / 2
        if _LEAST_EDGE * beside.size < beside.sum() <= kind.length * beside.size:
            break
    else:
        return None
    # The shade includes the penumbra: it ends where the brightness stops rising steeply.
    rises = np.diff(brightest[edge : edge + 2 * penumbra + 1])
    return int(edge), int(edge + 1 + np.flatnonzero(rises >= min(0.1, rises.max()))[-1]), int(beside.sum())
