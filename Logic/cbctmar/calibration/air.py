"""The level of the unattenuated beam in each view, from the views alone."""

import numpy as np

from ..geometry import Geometry
from .axis import field_width, lies_horizontally
from .blocks import despeckled, spread, windows

MU_WATER = 0.02

_FLATNESS = 0.03
_SPREAD = 0.08
_LARGEST_RADIUS_MM = 150.0


def air_levels(cells: np.ndarray) -> np.ndarray:
    """Each view's air level from its thumbnail, or NaN where it shows no air.

    Air is the brightest thing in a view, and flat, which the thin edge of a body is not.
    """
    count, cells = len(cells), _without_hot_spots(_calmed(cells))
    smooth = windows(cells, np.add) / 9
    top = np.maximum(smooth.reshape(count, -1).max(axis=1), 1e-30)[:, None, None]
    bright = smooth > (1 - _SPREAD) * top
    rough = np.abs(np.diff(cells, 2, axis=1)) / top if cells.shape[1] > 2 else np.zeros_like(cells[:, :0])
    rough = rough[bright[:, 1:-1]]
    noise = float(np.median(rough)) / 1.65 if rough.size else 0.0
    flat = (windows(cells, np.maximum) - windows(cells, np.minimum)) < (_FLATNESS + 4 * noise) * top
    air = bright & flat
    # A plateau has more cells just under its top than a little lower; a slope has as many.
    lower = (smooth > (1 - 2 * _SPREAD) * top) & ~bright
    plateau = bright.mean(axis=(1, 2)) > 2.5 * lower.mean(axis=(1, 2))
    still = np.mean(air.mean(axis=0) > 0.95) > 0.02
    seen = (air.mean(axis=(1, 2)) > 0.01) & (plateau | still)
    if seen.mean() < 0.9:
        # The thinnest part of a body can be flat too, but it is darker than the air of other views.
        seen &= top[:, 0, 0] > (1 - _SPREAD / 2) * np.percentile(top, 98)
    levels = np.full(count, np.nan)
    if not seen.any():
        return levels
    # The same cells in every view, where there are such, so that uneven lighting does not pass for drift.
    always = air[seen].mean(axis=0) > 0.98
    for index in np.flatnonzero(seen):
        chosen = air[index] & always
        if chosen.mean() < 0.004:  # Thin tissue may be among the rest, so only the brightest count.
            chosen = air[index] & (smooth[index] > (0.99 - noise) * smooth[index][air[index]].max())
        levels[index] = np.median(cells[index][chosen])
    return levels


def filled_in(levels: np.ndarray) -> np.ndarray:
    """The levels, with those of the nearest views where a view shows no air."""
    seen = np.flatnonzero(np.isfinite(levels))
    return np.interp(np.arange(len(levels)), seen, levels[seen])


def hidden_air_level(cells: np.ndarray, geometry: Geometry | None) -> float:
    """The air level of a scan that shows none, from the cylinder of water that would bulge as it does."""
    brightest = float(windows(_without_hot_spots(cells), np.add).max() / 9)
    if geometry is None:
        return brightest
    across = int(lies_horizontally(geometry))
    depth = np.log(brightest / np.maximum(cells, 1e-4 * brightest))
    profile = np.median(depth.mean(axis=0), axis=across)
    middle = int(profile.argmax())
    reach = field_width(geometry) * max(middle, len(profile) - 1 - middle) / len(profile)
    sag = profile[middle] / (2 * MU_WATER)
    if not 0 < sag < reach:
        return brightest
    radius = min((reach**2 + sag**2) / (2 * sag), _LARGEST_RADIUS_MM)
    return brightest * float(np.exp(2 * MU_WATER * (radius - sag)))


def _calmed(cells: np.ndarray) -> np.ndarray:
    """The cells, averaged over as many neighbouring views as a low dose needs for its air to look flat."""
    if len(cells) < 16 or cells.shape[1] < 3:
        return cells
    sample = spread(cells, 8)
    bright = despeckled(sample)[:, 1:-1]
    level = max(float(np.percentile(bright, 97)), 1e-30)
    rough = np.abs(np.diff(sample, 2, axis=1))[bright > 0.8 * level]
    noise = float(np.median(rough)) / 1.65 / level if rough.size else 0.0
    reach = min(int((noise / _FLATNESS) ** 2), len(cells) // 8)
    if not reach:
        return cells
    sums = np.cumsum(np.pad(cells, ((reach + 1, reach), (0, 0), (0, 0)), mode="reflect"), 0, np.float64)
    return ((sums[2 * reach + 1 :] - sums[: len(cells)]) / (2 * reach + 1)).astype(np.float32)


def _without_hot_spots(cells: np.ndarray) -> np.ndarray:
    usual = despeckled(cells)
    return np.where(cells > (1 + _SPREAD) * usual, usual, cells)
