"""A flat field from the views themselves, where the light falls off from the middle of the detector.

Taken for attenuation, that fall-off would make the air less than empty. The logarithm of such lighting is a
dome, and a shadow only dents it. So the lighting is the upper side of the convex hull of the brightness, and
the air is where the two touch and nothing moves.
"""

import numpy as np

from ..resampling import coarser
from .blocks import despeckled, spread, windows
from .defects import FEWEST_VIEWS, SAMPLED_VIEWS
from .usable import Filler

_MOST_CELLS, _FEWEST_CELLS = 128, 24  # Along a side. The most still follow an image intensifier's rim.
_TOUCHING = 0.04  # Air lies within this share of the lighting, and changes less from view to view.
_LEAST_AIR = 1 / 3  # Of the usable pixels. Less may be a thin part of the anatomy.
_LEAST_FALL = 0.1  # From the middle to an edge. Under this, one level for the air is as good.


def lighting(
    views: np.ndarray, dark: np.ndarray | None, usable: np.ndarray, ceiling: float | None
) -> np.ndarray | None:
    """The counts that air would give, less `dark`. None if the lighting is even or too little air shows it.

    They are NaN along the very edge of the usable pixels, where the light fades too steeply to be followed.
    `ceiling` is the level at which the counts are clipped, if they are.
    """
    bins = [-(-n // _MOST_CELLS) for n in usable.shape]
    if len(views) < FEWEST_VIEWS or min(np.floor_divide(usable.shape, bins)) < _FEWEST_CELLS:
        return None
    sample, lit = spread(views, SAMPLED_VIEWS), coarser(usable.astype(np.float32), bins) > 0.999
    cells = coarser(sample, bins) - (0 if dark is None else coarser(dark, bins))
    if lit.mean() < _LEAST_AIR or not cells.max() > 0:
        return None
    logs = np.log(np.maximum(cells, 1e-4 * cells.max()))
    measured = lit if ceiling is None else lit & (coarser(sample.max(axis=0), bins) < 0.995 * ceiling)
    brightness = np.median(logs, axis=0)
    brightness = np.minimum(brightness, despeckled(brightness))  # A hot spot is no light.
    still = lit & _is_still(logs, lit)
    if still.sum() < _LEAST_AIR * lit.sum() or _is_even(brightness, lit):
        return None

    hull = _upper_hull(brightness, lit)
    air = still & (hull - brightness < _TOUCHING)
    air = windows(windows(air, np.minimum, 2), np.maximum, 2)  # The hull also rests on points of the object.
    dome = _paraboloid(brightness, windows(air & measured, np.minimum, 2))
    if air.sum() < _LEAST_AIR * lit.sum() or dome is None:
        return None
    # Across the object and the clipped air, the hull is flat. The dome shows how the lighting bulges there.
    air &= measured
    light = _upper_hull(brightness, air) + (dome - _upper_hull(dome, air)).clip(0)
    light -= np.median((light - brightness)[air])
    Filler(np.isnan(light)).fill(light)
    return np.exp(_enlarged(np.where(lit, light, np.nan), bins, usable.shape))


def _is_still(logs: np.ndarray, lit: np.ndarray) -> np.ndarray:
    """The cells that change from view to view by no more than the tube's output and the noise."""
    changes = logs - np.median(logs, axis=0)
    changes -= np.median(changes[:, lit], axis=1)[:, None, None]
    return np.median(np.abs(windows(changes, np.add, 2) / 81), axis=0) < _TOUCHING / 4


def _is_even(brightness: np.ndarray, lit: np.ndarray) -> bool:
    """Whether the brightest level reaches all four edges, which spares most scans the search."""
    top = lit & (brightness > brightness[lit].max() - _LEAST_FALL / 2)
    return all(top.any(axis)[lit.any(axis)][[0, -1]].all() for axis in (0, 1))


def _upper_hull(image: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The lowest concave surface on or above the chosen cells. It is NaN beyond their outline."""
    from scipy.spatial import ConvexHull

    places, everywhere = np.argwhere(chosen), np.argwhere(np.ones_like(chosen))
    # One point far below makes a solid even of a plane.
    points = np.vstack([np.column_stack([places, image[chosen]]), [*places.mean(axis=0), image.min() - 100]])
    planes = ConvexHull(points).equations
    planes = planes[planes[:, 2] > 1e-3]
    heights = np.full(len(everywhere), np.inf)
    for some in np.array_split(planes, len(planes) // 200 + 1):
        heights = np.minimum(heights, (-(everywhere @ some[:, :2].T + some[:, 3]) / some[:, 2]).min(axis=1))
    outline = ConvexHull(places).equations
    heights[(everywhere @ outline[:, :2].T + outline[:, 2]).max(axis=1) > 1e-6] = np.nan
    return heights.reshape(image.shape)


def _paraboloid(brightness: np.ndarray, air: np.ndarray) -> np.ndarray | None:
    """The one that fits the air, if it clearly falls off along both the rows and the columns."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in air.shape), indexing="ij")
    terms = np.stack([x * x, y * y, x, y, np.ones_like(x)], axis=-1)
    weights, _, rank, _ = np.linalg.lstsq(terms[air], brightness[air], rcond=None)
    # The wall of a tube also darkens towards its sides, but not along its length.
    falls = weights[:2].min() < -_LEAST_FALL and weights[:2].max() < -_LEAST_FALL / 4
    return terms @ weights if falls and rank == len(weights) else None


def _enlarged(cells: np.ndarray, bins: list[int], shape: tuple[int, ...]) -> np.ndarray:
    from scipy.ndimage import affine_transform

    scale = 1 / np.array(bins)
    return affine_transform(cells, np.diag(scale), (scale - 1) / 2, shape, np.float32, order=1, cval=np.nan)
