"""Counts that were clipped at the top of the detector's range, which hides the air and the object's skin.

Near the outline of anything round, the square of the line integral is a parabola. That holds only with the
right air level, so it gives that level, and it continues the object over the clipped pixels.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import InputError
from ..runtime.progress import run_threaded
from .blocks import spread, windows

_LEAST_SHARE = 0.005  # Of the pixels. Fewer are hot spots.
_LEAST_NOISE = 1e-3  # Of the counts. Beside less noise than this, an even top is just a simulation's air.
_FITTED_SHARE = 0.08  # Of a row: how far in from the outline the parabola is fitted.
_HIDDEN = np.linspace(0, 2, 101)  # The line integrals that are tried for the clipping level.
_MOST_EDGES = 1000
_CLEAR_FIT = 0.3  # The best level's misfit over the highest's. In simulations, worse fits gave any level.
_FAINT = 0.05  # A line integral that air may show, where the beam is a little uneven.


def ceiling_of(counts: np.ndarray, usable: np.ndarray) -> float | None:
    """The highest value of integer counts, if whole areas stand at it."""
    sample = spread(counts, 4)
    ceiling = float(sample.max(where=usable, initial=0))
    clipped = (sample == ceiling) & usable
    if clipped.mean() < _LEAST_SHARE or windows(clipped, np.minimum).mean() < _LEAST_SHARE:
        return None
    below = windows(sample, np.maximum, 2)[:, 2:-2, 2:-2] < ceiling
    # Fourth differences along both axes multiply white noise by 70, and leave little of any object.
    noise = np.abs(np.diff(np.diff(sample, 4, axis=1), 4, axis=2))[below] / 70
    noisy = noise.size and np.median(noise) > _LEAST_NOISE * np.median(sample[:, 2:-2, 2:-2][below])
    return ceiling if noisy or np.log2(ceiling + 1) in (8, 10, 12, 14, 15, 16) else None


class Saturation:
    """Remembers the clipped pixels of each view while it is turned into line integrals."""

    def __init__(self, ceiling: float, usable: np.ndarray, flat: np.ndarray | None) -> None:
        self._ceiling, self._usable = ceiling, usable
        self._air = 0.0 if flat is None else float(np.nanpercentile(flat[usable], 95))
        self.air_known = self._air > ceiling
        self._bits: dict[int, np.ndarray] = {}

    def mark(self, index: int, counts: np.ndarray) -> None:
        """Note the clipped pixels of a view, before it is changed."""
        self._bits[index] = np.packbits((counts >= self._ceiling) & self._usable)

    def restore(self, views: np.ndarray, report: dict[str, Any], *, needs_air: bool) -> None:
        """Correct the line integrals in place. Unless `air_known`, they are 0 at the clipping level.

        If the views `needs_air` and do not show its level, they are refused.
        """
        chosen = range(0, len(views), -(-len(views) // 24))
        clipped = np.array([self._clipped(index) for index in chosen])
        turned = np.sum(np.diff(clipped, axis=1)) > 1.5 * np.sum(np.diff(clipped, axis=2))
        reach = max(round(_FITTED_SHARE * views.shape[1 if turned else 2]), 6)

        def sides(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            image = image.T if turned else image
            return image, image[:, ::-1]

        def profiles(length: int) -> np.ndarray:
            pairs = (
                zip(sides(views[i]), sides(c), strict=True) for i, c in zip(chosen, clipped, strict=True)
            )
            return np.concatenate([_edges(*side, length)[2] for pair in pairs for side in pair])

        saturated = f"{clipped.mean():.0%} of the pixels are saturated at {self._ceiling:,.0f}"
        hidden = 0.0 if self.air_known else _hidden(profiles, reach)
        if hidden is None and needs_air:
            raise InputError(
                f"{saturated}, and the object's outline does not show how much that hides, so HU would be "
                f"wrong: give the air's true level as --flat, or --flat {self._ceiling:.0f} to lose the "
                "object's thinnest parts."
            )

        bend = _usual_bend(profiles(reach) + (hidden or 0))

        def continue_object(index: int) -> None:
            view, mask = views[index], self._clipped(index)
            view += np.float32(hidden or 0)
            skin = np.zeros_like(view)
            for side in zip(sides(view), sides(mask), sides(skin), strict=True):
                _extrapolate(*side, reach, bend)
            np.minimum(view, skin, out=view, where=mask)

        if hidden or self.air_known:
            run_threaded(continue_object, range(len(views)))
        report["saturation"] = {"level": self._ceiling, "share": round(float(clipped.mean()), 4)}
        if hidden or self.air_known:
            ratio = float(np.exp(hidden)) if hidden else self._air / self._ceiling
            report["saturation"]["air_over_level"] = round(ratio, 3)
        outcome = (
            "the object's thinnest parts are lost and HU may be off"
            if hidden is None
            else "the object's thinnest parts were estimated from its outline"
        )
        report["warnings"].append(f"{saturated}, so {outcome}.")

    def _clipped(self, index: int) -> np.ndarray:
        return (
            np.unpackbits(self._bits[index], count=self._usable.size).view(bool).reshape(self._usable.shape)
        )


def _edges(view: np.ndarray, clipped: np.ndarray, reach: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, the column and the values where a clipped pixel is followed by `reach` measured ones."""
    row, column = np.nonzero(clipped[:, :-reach] & ~clipped[:, 1 : clipped.shape[1] - reach + 1])
    places = row[:, None], column[:, None] + np.arange(1, reach + 1)
    whole = ~clipped[places].any(axis=1)
    return row[whole], column[whole], view[places][whole]


def _fit(reach: int, at: np.ndarray, *, degree: int) -> np.ndarray:
    """The matrix that takes values at 1 to `reach` to their best polynomial's values `at` other places."""
    return (np.vander(at, degree + 1) @ np.linalg.pinv(np.vander(np.arange(1.0, reach + 1), degree + 1))).T


def _hidden(profiles_of: Callable[[int], np.ndarray], reach: int) -> float | None:
    """The line integral at the clipping level, or None if the outline does not clearly show it."""
    profiles = profiles_of(reach)
    if len(profiles) and np.mean(profiles.mean(axis=1) < _FAINT) > 0.25:
        return 0.0  # Much of the air is measured, just under the clipping level.
    level, misfit = _best_level(profiles)
    # Short profiles are noisy, and long ones reach the bones.
    others = (_best_level(profiles_of(round(reach * share)))[0] for share in (2 / 3, 3 / 2))
    return float(np.median([level, *others])) if misfit < _CLEAR_FIT else None


def _best_level(profiles: np.ndarray) -> tuple[float, float]:
    """The level that makes the profiles' squares most like parabolas, and its misfit over the highest's."""
    if len(profiles) < 50:
        return 0.0, 1.0
    profiles = profiles[:: -(-len(profiles) // _MOST_EDGES)].astype(np.float64).clip(1e-3)
    fit = _fit(profiles.shape[1], np.arange(1.0, profiles.shape[1] + 1), degree=2)

    def misfit(hidden: float) -> float:
        true = profiles + hidden
        # Noise and anatomy differ from edge to edge, but a wrong level bends them all alike.
        return float(np.linalg.norm(np.median(np.sqrt((true**2 @ fit).clip(0)) - true, axis=0)))

    misfits = np.array([misfit(hidden) for hidden in _HIDDEN])
    return float(_HIDDEN[misfits.argmin()]), float(misfits.min() / max(misfits[-1], 1e-12))


def _usual_bend(profiles: np.ndarray) -> float:
    """The leading coefficient of the parabolas. The tissue's attenuation sets it, so all edges share it."""
    places = np.arange(profiles.shape[1])
    return min(float(np.median(np.polyfit(places, profiles.T**2, 2)[0])), 0) if len(profiles) else 0.0


def _extrapolate(view: np.ndarray, clipped: np.ndarray, skin: np.ndarray, reach: int, bend: float) -> None:
    """Raise `skin` to the parabolas that lead from the measured pixels towards lower columns.

    Each edge gives only a line, since a bone under the skin would throw its own parabola far off.
    """
    row, column, profiles = _edges(view, clipped, reach // 2)
    inward, outward = np.arange(1.0, reach // 2 + 1), -np.arange(2 * reach)
    lines = (profiles**2 - bend * inward**2) @ _fit(len(inward), outward, degree=1)
    squares = np.minimum.accumulate((lines + bend * outward**2).clip(0), axis=1)
    np.maximum.at(skin, (row[:, None], (column[:, None] + outward).clip(0)), np.sqrt(squares))
