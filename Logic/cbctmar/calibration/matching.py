"""What the two tests of a geometry share: resampling, scoring a match, and improving it."""

from collections.abc import Callable

import numpy as np

from ..geometry import Geometry

PARTS = 12
"""A mismatch comes in this many parts, whose scatter tells a real improvement from luck."""


def adjusted(geometry: Geometry, offset: float, roll: float) -> Geometry:
    """An upright geometry rolled by some degrees, with its axis `offset` columns further along."""
    return geometry.rolled(roll).shifted(columns=-offset)


def plane_to_pixels(view: Geometry, across: np.ndarray, up: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns [up, across] of a grid, in mm, on the plane through the axis that faces a view."""
    angle = np.radians(view.angles_deg[0])
    points = across[:, None] * (np.cos(angle), np.sin(angle), 0) + (view.source[0, 2] + up[:, None, None]) * (
        0,
        0,
        1,
    )
    pixels = view.project(points.reshape(-1, 3)).reshape(len(up), len(across), 2)
    return pixels[..., 0], pixels[..., 1]


def spline_taps(places: np.ndarray | float) -> list[tuple[np.ndarray, np.ndarray]]:
    """The indices and weights of a quadratic B-spline, which blurs alike on and between pixels."""
    nearest = np.round(places)
    t = np.float32(places - nearest)
    weights = ((0.5 - t) ** 2 / 2, 0.75 - t**2, (0.5 + t) ** 2 / 2)
    return [(np.intp(nearest) + step, weight) for step, weight in zip((-1, 0, 1), weights, strict=True)]  # type: ignore[misc]


def resample(images: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`images` [row, column, n] at the given places, with their edges repeated."""
    height, width, count = images.shape
    pixels = images.reshape(-1, count)
    out = np.zeros((*rows.shape, count), np.float32)
    across = [(column.clip(0, width - 1), weight) for column, weight in spline_taps(columns)]
    for row, row_weight in spline_taps(rows):
        start = row.clip(0, height - 1) * width
        for column, weight in across:
            out += pixels.take(start + column, axis=0) * (row_weight * weight)[..., None]
    return out


def mismatch(a: np.ndarray, b: np.ndarray, weight: np.ndarray, limit: float) -> np.ndarray:
    """`PARTS` numbers, along the last axis, that add up to 0 for equal arrays and 1 for unrelated ones.

    Values beyond `limit` count no more than it, so that one edge cannot outvote the rest.
    """
    a, b = np.tanh(a / np.float32(limit)), np.tanh(b / np.float32(limit))
    unlike = ((a - b) ** 2 * weight).reshape(-1, a.shape[-1]).sum(axis=0)
    total = float(((a * a + b * b) * weight).sum())
    used = np.broadcast_to(weight, a.shape).reshape(-1, a.shape[-1]).sum(axis=0) + 1e-9
    part = ((np.cumsum(used) - used / 2) / used.sum() * PARTS).astype(int).clip(0, PARTS - 1)
    emptiness = 1e-4 * used.sum()  # Air matches air, but that says nothing.
    return (np.bincount(part, unlike, PARTS) + emptiness / PARTS) / (total + emptiness)


def clearly_better(new: np.ndarray, old: np.ndarray, *, by: float) -> bool:
    """Whether a mismatch is lower by the share `by`, and in enough of its parts not to be chance."""
    gain = old - new
    steady = gain.mean() > 3 * gain.std(ddof=1) / np.sqrt(PARTS) or new.sum() < old.sum() / 3
    return bool(new.sum() < (1 - by) * old.sum() and steady)


def descend(cost: Callable[[float], float], start: float, step: float, reach: float) -> float:
    """The nearest minimum within `reach` of the start: steps downhill, then a parabola."""
    at, (before, here, after) = start, (cost(start + k * step) for k in (-1, 0, 1))
    while min(before, after) < here and abs(at - start) < reach:
        if before < after:
            at -= step
            before, here, after = cost(at - step), before, here
        else:
            at += step
            before, here, after = here, after, cost(at + step)
    bend = before - 2 * here + after
    return at + step * float(np.clip((before - after) / (2 * bend), -1, 1)) if bend > 0 else at
