"""How a scan's last view relates to its first, which tells how far it turned."""

import numpy as np

from .blocks import spread, thumbnails


def repeats_first_view(views: np.ndarray) -> bool:
    """Whether a full turn ends where it began, as 361 views from 0 to 360 degrees do."""
    if len(views) < 8:
        return False
    first, second, third, before_last, last = (thumbnails(views[i][None], 64)[0] for i in (0, 1, 2, -2, -1))
    closing, one_step, two_steps = (
        np.mean([np.var(a - b) for a, b in pairs])
        for pairs in ([(first, last)], [(first, second), (before_last, last)], [(first, third)])
    )
    if (len(views) - 1) % 10 and 360 % (len(views) - 1):
        return bool(closing < 0.2 * one_step)
    if two_steps > 1.5 * one_step:
        return bool(closing < one_step - (two_steps - one_step) / 6)
    # Noise hides one step, so the round number of steps decides.
    return bool(closing <= 1.5 * one_step)


def stops_short(views: np.ndarray) -> bool:
    """Whether the last view is far from leading back to the first, as it would on a full turn."""
    if len(views) < 30:
        return False
    first, second, before_last, last = (thumbnails(views[i][None], 32)[0] for i in (0, 1, -2, -1))
    one_step = max(np.var(first - second), np.var(before_last - last))
    any_two = np.median(np.var(thumbnails(spread(views, 9), 32)[1:] - first, axis=(1, 2)))
    return bool(np.var(first - last) > max(16 * one_step, 0.4 * any_two, 1e-6))
