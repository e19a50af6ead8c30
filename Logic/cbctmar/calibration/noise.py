"""How the noise changes with the value, which tells what the values are whatever the views show.

Photons give counts a variance that rises in a straight line with the value. In inverted counts it falls,
and in line integrals it rises exponentially.
"""

from typing import NamedTuple

import numpy as np

_PAIRS, _MOST_LINES = 10, 100  # Pairs of views, and rows or columns of each: up to 100,000 samples.
_SHARP_PIXELS = 160  # Across a detector. On a finer one, blur and compression make neighbours share noise.
_LEVELS = 12
_FEWEST_SAMPLES = 100  # At one level. They give its variance to about a quarter.
_NORMAL_QUARTILES = np.array([0.3186, 0.6745, 1.1503])  # Of the absolute value of a normal variable.
_LONGEST_TAIL = 1.6  # Over a normal variable's. Moving edges, unlike noise, are large in a few places.
_SMOOTHEST = 2.5  # First differences over second ones, each scaled so that white noise gives 1.
_ROUNDED = 0.25  # Three times the variance that rounding to integers adds.
_TOLERANCE = 0.1  # How far a detector's variance may stray from its law.


class NoiseCurve(NamedTuple):
    """The variance at each level that shows noise, from the lowest to the highest. It may be empty."""

    levels: np.ndarray
    variances: np.ndarray

    def rise(self) -> float:
        """The logarithm of the variance at the highest level over that at the lowest."""
        return float(np.log(self.variances[-1] / self.variances[0])) if len(self.levels) else 0.0

    def is_proportional(self) -> bool:
        """Whether the variance grows just as the value does, as in counts with no dark level."""
        growth = np.log(self.levels[-1] / self.levels[0]) if len(self.levels) and self.levels[0] > 0 else 0
        return bool(growth > 3 * _TOLERANCE and abs(self.rise() - growth) < 1.2 * _TOLERANCE * min(growth, 2))

    def favours_integrals(self) -> float:
        """How much better an exponential fits than a straight line, as a log likelihood ratio."""
        if len(self.levels) < 3 or self.rise() <= 0:
            return 0.0
        place, logs = (self.levels - self.levels[0]) / np.ptp(self.levels), np.log(self.variances)
        rises = self.rise() * np.linspace(0.7, 1.3, 13)[:, None]
        line, exponential = (
            np.var(logs - law, axis=1).min() for law in (np.log1p(np.expm1(rises) * place), rises * place)
        )
        return float(len(logs) / 2 * np.log((line + _TOLERANCE**2) / (exponential + _TOLERANCE**2)))


def noise_curve(views: np.ndarray, *, whole: bool) -> NoiseCurve:
    """From what is left after differences along both axes and from one view to the next.

    Those cancel the pixels' gains, and all that is smooth or stands still. `whole` views hold integers.
    """
    near = _neighbourhoods(views)
    level, low, high = near.mean(axis=(0, 1, 2)), near.min(axis=(0, 1, 2)), near.max(axis=(0, 1, 2))
    # The squares of the differences' weights add up to 6 * 6 * 2.
    noise = np.abs(np.diff(np.diff(np.diff(near, 2, axis=0), 2, axis=1), axis=2)).ravel() / np.sqrt(72)
    coarse = np.abs(np.diff(near[0, 0] - near[0, 2] - near[2, 0] + near[2, 2], axis=0)).ravel() / np.sqrt(8)
    kept = (low > low.min(initial=np.inf)) & (high < high.max(initial=0))  # Clipping hides noise.
    curve = []
    if kept.sum() >= _FEWEST_SAMPLES:
        bottom, top = np.percentile(level[kept], [0.5, 99.5])
        kept &= high - low < (top - bottom) / 4 + 8 * np.median(noise)  # An edge has no one level.
        groups = np.digitize(level, np.linspace(bottom, top, _LEVELS + 1)[1:-1])
        for chosen in (kept & (groups == group) for group in range(_LEVELS)):
            if chosen.sum() >= _FEWEST_SAMPLES:
                lower, sigma, upper = np.percentile(noise[chosen], [25, 50, 75]) / _NORMAL_QUARTILES
                smoothness = np.median(coarse[chosen]) / _NORMAL_QUARTILES[1]
                is_noise = upper < _LONGEST_TAIL * lower and smoothness < _SMOOTHEST * sigma
                if is_noise and sigma**2 > _ROUNDED * whole:
                    curve.append((np.median(level[chosen]), sigma**2))
    return NoiseCurve(*np.reshape(curve, (-1, 2)).T)


def _neighbourhoods(views: np.ndarray) -> np.ndarray:
    """Finite samples as [row, column, view, sample], of three rows and columns in two successive views."""
    first = np.unique(np.linspace(0, len(views) - 2, min(_PAIRS, len(views) - 1)).astype(int))
    step = max(min(views.shape[1:]) // _SHARP_PIXELS, 1)
    rows, columns = (np.arange(step, n - step, -(-n // _MOST_LINES)) for n in views.shape[1:])
    offsets = np.ndindex(3, 3, 2)
    near = [views[np.ix_(first + k, rows + (i - 1) * step, columns + (j - 1) * step)] for i, j, k in offsets]
    samples = np.reshape(near, (3, 3, 2, near[0].size))
    return samples[..., np.isfinite(samples).all(axis=(0, 1, 2))]
