"""Whether each view leads on to the next."""

import numpy as np

from .blocks import thumbnails

_FEWEST_VIEWS, _MOST_VIEWS = 16, 1000
_JUMP = 2.5  # Times the largest step that a better order would need.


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
    cells = np.array([thumbnails(views[index][None], 16)[0] for index in order], np.float64)
    # A vibrating scanner shifts whole views by up to a third of a cell, in no order at all.
    changing = cells.std(axis=0) > cells.std(axis=0).max() / 4
    shaking = max(np.linalg.norm(slopes[changing]) for slopes in np.gradient(cells.mean(axis=0))) / 3
    cells = cells.reshape(len(cells), -1)
    cells -= cells.mean(axis=1, keepdims=True)  # The tube's output may flicker.
    cells -= cells.mean(axis=0)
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
