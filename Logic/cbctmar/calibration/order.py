"""Whether each view leads on to the next."""

import numpy as np

from .blocks import thumbnails, windows

_FEWEST_VIEWS, _MOST_VIEWS = 16, 1000
_JUMP = 2.5  # Times the largest step that a better order would need.
_LONG_STEP = 1.6  # Times the longest of the two steps on either side. One missing view gives 2.
_NO_SHIFT = 0.2  # The share of a long step that a shift leaves unexplained. Perspective leaves less.
_LAGS = np.array([1, 2, 4, 8])  # In views: the stretches on either side that show what turning looks like.


def jumps(views: np.ndarray, angles_deg: np.ndarray) -> list[tuple[int, int]]:
    """The pairs of neighbours that differ greatly although other views lead from one to the other.

    Noise makes neighbours differ too, but then no other order does better.
    """
    if len(views) < _FEWEST_VIEWS or min(views.shape[1:]) < 2:
        return []
    angles = np.unwrap(angles_deg, period=360)
    if np.abs(np.diff(angles)).sum() > 1.5 * np.ptp(angles):
        angles = angles_deg % 360
    order = np.argsort(angles, kind="stable")[:: -(-len(views) // _MOST_VIEWS)]
    cells = _cells(views, order, 16)
    # A vibrating scanner shifts whole views by up to a third of a cell, in no order at all.
    changing = cells.std(axis=0) > cells.std(axis=0).max() / 4
    shaking = max(np.linalg.norm(slopes[changing]) for slopes in np.gradient(cells.mean(axis=0))) / 3
    cells = _changes(cells)
    steps, gaps = np.linalg.norm(np.diff(cells, axis=0), axis=1), np.diff(angles[order])
    between_any_two = np.sqrt(2 * (cells**2).sum(axis=1).mean())
    large = np.flatnonzero((steps > max(between_any_two / 2, shaking)) & (gaps <= 1.5 * np.median(gaps)))
    if not len(large):
        return []

    from scipy.cluster.hierarchy import cophenet, linkage
    from scipy.spatial.distance import squareform

    # Single linkage joins two views at the largest step of the gentlest chain between them.
    gentlest = squareform(cophenet(linkage(cells, "single")))
    return [(order[i], order[i + 1]) for i in large if steps[i] > _JUMP * gentlest[i, i + 1]]


def gap(views: np.ndarray, floor: float = -np.inf) -> int | None:
    """A view after which others are missing, if the views are meant to be evenly spaced.

    A patient's start also makes one long step, but that looks more like a shift than like further turning.
    Line integrals under `floor` were not measured but estimated, and may jump for that reason.
    """
    if len(views) < 2 * _FEWEST_VIEWS or min(views.shape[1:]) < 8:
        return None
    # Smoothed, so that thin metal moves from cell to cell by degrees.
    cells = windows(_cells(views, np.arange(len(views)), 32, floor), np.add) / 9
    changes = _changes(cells)
    steps = np.diff(changes, axis=0)
    lengths = np.abs(steps).sum(axis=1)  # Squares would leave it all to the edges of any metal.
    near = np.pad(lengths, 2, mode="edge")
    around = np.max([near[:-4], near[1:-3], near[3:-1], near[4:]], axis=0).clip(np.median(lengths) / 2)
    for view in np.flatnonzero(lengths > _LONG_STEP * around + 1e-4):
        extra = steps[view] - (steps[view - 1] + steps[view + 1]) / 2
        before = changes[view] - changes.take(view - _LAGS, axis=0, mode="clip")
        after = changes.take(view + 1 + _LAGS, axis=0, mode="clip") - changes[view + 1]
        turning = _unexplained(extra, np.vstack([before, after]))
        # Across a wide gap, the views on either side no longer show what turning looks like.
        wide = lengths[view] > 2 * _LONG_STEP * around[view]
        if _left_by_shift(cells[view - 1 : view + 3]) > (min(turning, _NO_SHIFT) if wide else turning):
            return int(view)
    return None


def _unexplained(change: np.ndarray, patterns: np.ndarray) -> float:
    """The share of a change that no mixture of the patterns makes."""
    left = change - np.linalg.lstsq(patterns.T, change, rcond=1e-6)[0] @ patterns
    return float(np.linalg.norm(left) / np.linalg.norm(change))


def _left_by_shift(four: np.ndarray) -> float:
    """The same for the middle step of four views, beyond the usual one, once they are shifted and scaled."""
    from scipy.ndimage import affine_transform
    from scipy.optimize import least_squares

    expected = four[1] + (four[1] - four[0] + four[3] - four[2]) / 2

    def left(move: np.ndarray) -> np.ndarray:
        moved = affine_transform(expected, np.eye(2) * (1 + move[2]), move[:2], mode="nearest")
        inside = (four[2] - moved)[2:-2, 2:-2]  # A shift brings new things in at the edges.
        return (inside - inside.mean()).ravel()

    best = least_squares(left, np.zeros(3), x_scale=(1, 1, 0.03))
    return float(np.linalg.norm(best.fun) / max(float(np.linalg.norm(left(np.zeros(3)))), 1e-12))


def _cells(views: np.ndarray, order: np.ndarray, side: int, floor: float = -np.inf) -> np.ndarray:
    cells = [thumbnails(views[index][None], side)[0] for index in order]
    return np.maximum(cells, floor, dtype=np.float64)


def _changes(cells: np.ndarray) -> np.ndarray:
    """Each view as one row, without what all views share and without the flicker of the tube."""
    rows = cells.reshape(len(cells), -1)
    rows = rows - rows.mean(axis=1, keepdims=True)
    return rows - rows.mean(axis=0)
