"""Whether each view leads on to the next."""

from collections.abc import Sequence

import numpy as np

from ..errors import InputError
from .blocks import thumbnails

_FEWEST_VIEWS, _MOST_VIEWS = 16, 1000
_JUMP = 3  # Times the largest step that a better order would need.


def check_order(views: np.ndarray, angles_deg: np.ndarray, names: Sequence[str] | None) -> None:
    """Refuse two neighbours that differ greatly although other views lead from one to the other.

    Noise and a sudden movement make neighbours differ too, but then no other order does better.
    """
    if len(views) < _FEWEST_VIEWS:
        return
    angles = np.unwrap(angles_deg, period=360)
    if np.abs(np.diff(angles)).sum() > 1.5 * np.ptp(angles):
        angles = angles_deg % 360
    order = np.argsort(angles, kind="stable")[:: -(-len(views) // _MOST_VIEWS)]
    cells = np.array([thumbnails(views[index][None], 16).ravel() for index in order], np.float64)
    cells -= cells.mean(axis=1, keepdims=True)  # The tube's output may flicker.
    cells -= cells.mean(axis=0)
    steps, gaps = np.linalg.norm(np.diff(cells, axis=0), axis=1), np.diff(angles[order])
    between_any_two = np.sqrt(2 * (cells**2).sum(axis=1).mean())
    large = np.flatnonzero((steps > max(between_any_two / 2, 0.01)) & (gaps <= 1.5 * np.median(gaps)))
    if not len(large):
        return

    from scipy.cluster.hierarchy import cophenet, linkage
    from scipy.spatial.distance import squareform

    # Single linkage joins two views at the largest step of the gentlest chain between them.
    gentlest = squareform(cophenet(linkage(cells, "single")))
    jumps = large[steps[large] > _JUMP * gentlest[large, large + 1]]
    if len(jumps):
        first, second = (
            f"'{names[index]}'" if names else f"view {index + 1}" for index in order[jumps[0] : jumps[0] + 2]
        )
        raise InputError(
            f"The views are out of order, or some are missing: {first} does not lead on to {second}. "
            "Sort them by angle, or list their angles."
        )
