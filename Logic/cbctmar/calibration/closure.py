"""How a scan's last view relates to its first, which tells how far it turned."""

import numpy as np

from .blocks import spread, thumbnails

CLOSED = 1.4
"""The most `closing_steps` of a turn whose last view leads back to its first."""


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


def views_per_turn(views: np.ndarray) -> int | None:
    """The number of the view that repeats the first, if the scan goes on for several views beyond it."""
    if (closing := closing_steps(views)) < CLOSED:
        return None
    later = range(len(views) // 2, len(views))
    cells = np.array([_cells(views, index) for index in later])
    repeat = later[np.var(cells - _cells(views, 0), axis=(1, 2)).argmin()]
    again = range(min(len(views) - repeat, 8))
    apart, one_step = (
        np.mean([np.var(_cells(views, index) - _cells(views, index + lag)) for index in again])
        for lag in (repeat, 1)
    )
    # A symmetric object repeats too, but then the last view leads back to the first just as well.
    return repeat if len(again) > 1 and apart < min(1.2, 0.4 * closing**2) * one_step else None


def closing_steps(views: np.ndarray) -> float:
    """How far the last view is from the first, in steps from one view to the next. A full turn gives 1."""
    if len(views) < 30:
        return 1.0
    first, second, before_last, last = (_cells(views, index) for index in (0, 1, -2, -1))
    one_step = max(np.var(first - second), np.var(before_last - last), 1e-7)
    return float(np.sqrt(np.var(first - last) / one_step))


def stops_short(views: np.ndarray, *, confirmed: bool) -> bool:
    """Whether the last view is far from leading back to the first, as it would on a full turn.

    A patient who moves opens the turn a little, which is let pass if opposite rays have `confirmed` it.
    """
    steps = closing_steps(views)
    if steps < 2.5:
        return False
    first, last = _cells(views, 0), _cells(views, -1)
    any_two = np.median(np.var(thumbnails(spread(views, 9), 32)[1:] - first, axis=(1, 2)))
    gap = np.var(first - last) / max(any_two, 1e-12)
    # A round object that drifts makes the gap the largest of all differences, and needs no arc.
    return bool((steps > 4 and gap > 0.4) or (not confirmed and gap < 1.5))


def _cells(views: np.ndarray, index: int) -> np.ndarray:
    return thumbnails(views[index][None], 32)[0]
