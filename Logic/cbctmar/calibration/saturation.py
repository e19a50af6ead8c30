"""Counts that were clipped at the top of the detector's range, which hides the air and the object's skin.

Near the outline of anything round, the square of the line integral is a parabola. That holds only with the
right air level, so it gives that level, and it continues the object over the clipped pixels.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..runtime.progress import run_threaded
from .blocks import spread, windows

_LEAST_SHARE = 0.005  # Of the pixels. Fewer are hot spots.
_LEAST_NOISE = 1e-3  # Of the counts. Beside less noise than this, an even top is just a simulation's air.
_FITTED_SHARE = 0.08  # Of a row: how far in from the outline the parabola is fitted.
_HIDDEN = np.linspace(0, 2, 101)  # The line integrals that are tried for the clipping level.
_MOST_EDGES = 3000


class Saturation:
    """Remembers the clipped pixels of each view while it is turned into line integrals."""

    def __init__(self, ceiling: float, usable: np.ndarray, *, air_known: bool) -> None:
        self._ceiling, self._usable, self.air_known = ceiling, usable, air_known
        self._bits: dict[int, np.ndarray] = {}

    @classmethod
    def of(cls, counts: np.ndarray, usable: np.ndarray, flat: np.ndarray | None) -> Saturation | None:
        """None unless whole areas of the integer counts stand at their highest value."""
        sample = spread(counts, 4)
        ceiling = float(sample.max(where=usable, initial=0))
        clipped = (sample == ceiling) & usable
        if clipped.mean() < _LEAST_SHARE or windows(clipped, np.minimum).mean() < _LEAST_SHARE:
            return None
        below = windows(sample, np.maximum, 2)[:, 2:-2, 2:-2] < ceiling
        # Fourth differences along both axes multiply white noise by 70, and leave little of any object.
        noise = np.abs(np.diff(np.diff(sample, 4, axis=1), 4, axis=2))[below] / 70
        noisy = noise.size and np.median(noise) > _LEAST_NOISE * np.median(sample[:, 2:-2, 2:-2][below])
        if not (noisy or np.log2(ceiling + 1) in (8, 10, 12, 14, 15, 16)):
            return None
        return cls(ceiling, usable, air_known=flat is not None and np.nanmedian(flat[usable]) > ceiling)

    def mark(self, index: int, counts: np.ndarray) -> None:
        """Note the clipped pixels of a view, before it is changed."""
        self._bits[index] = np.packbits((counts >= self._ceiling) & self._usable)

    def restore(self, views: np.ndarray, report: dict[str, Any]) -> None:
        """Correct the line integrals in place. Unless `air_known`, they are 0 at the clipping level."""
        chosen = range(0, len(views), -(-len(views) // 24))
        clipped = np.array([self._clipped(index) for index in chosen])
        turned = np.sum(np.diff(clipped, axis=1)) > 1.5 * np.sum(np.diff(clipped, axis=2))
        reach = max(round(_FITTED_SHARE * views.shape[1 if turned else 2]), 6)

        def sides(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            image = image.T if turned else image
            return image, image[:, ::-1]

        hidden = 0.0
        if not self.air_known:
            pairs = (
                zip(sides(views[i]), sides(c), strict=True) for i, c in zip(chosen, clipped, strict=True)
            )
            hidden = _hidden(np.concatenate([_edges(*side, reach)[2] for pair in pairs for side in pair]))

        def continue_object(index: int) -> None:
            view, mask = views[index], self._clipped(index)
            view += np.float32(hidden)
            skin = np.zeros_like(view)
            for side in zip(sides(view), sides(mask), sides(skin), strict=True):
                _extrapolate(*side, reach)
            np.minimum(view, skin, out=view, where=mask)

        if hidden or self.air_known:
            run_threaded(continue_object, range(len(views)))
        report["saturation"] = {"level": self._ceiling, "share": round(float(clipped.mean()), 4)}
        if hidden:
            report["saturation"]["air_over_level"] = round(float(np.exp(hidden)), 3)
        outcome = (
            "the object's thinnest parts were estimated from its outline"
            if hidden or self.air_known
            else "the object's thinnest parts are lost and HU may be off: give the air's true level as --flat"
        )
        report["warnings"].append(
            f"{clipped.mean():.0%} of the pixels are saturated at {self._ceiling:,.0f}, so {outcome}."
        )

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


def _parabola(reach: int, at: np.ndarray) -> np.ndarray:
    """The matrix that takes values at 1 to `reach` to their best parabola's values `at` other places."""
    return (np.vander(at, 3) @ np.linalg.pinv(np.vander(np.arange(1.0, reach + 1), 3))).T


def _hidden(profiles: np.ndarray) -> float:
    """The line integral at the clipping level, or 0 if the outline does not clearly show it."""
    if len(profiles) < 50:
        return 0.0
    profiles = profiles[:: -(-len(profiles) // _MOST_EDGES)].astype(np.float64).clip(1e-3)
    fit = _parabola(profiles.shape[1], np.arange(1.0, profiles.shape[1] + 1))

    def misfit(hidden: float) -> float:
        true = profiles + hidden
        # Noise and anatomy differ from edge to edge, but a wrong level bends them all alike.
        return float(np.linalg.norm(np.median(np.sqrt((true**2 @ fit).clip(0)) - true, axis=0)))

    misfits = np.array([misfit(hidden) for hidden in _HIDDEN])
    best = int(misfits.argmin())
    return float(_HIDDEN[best]) if misfits[best] < 0.6 * min(misfits[0], misfits[-1]) else 0.0


def _extrapolate(view: np.ndarray, clipped: np.ndarray, skin: np.ndarray, reach: int) -> None:
    """Raise `skin` to the parabolas that lead from the measured pixels towards lower columns."""
    row, column, profiles = _edges(view, clipped, reach)
    outward = -np.arange(reach)
    squares = np.minimum.accumulate((profiles**2 @ _parabola(reach, outward.astype(float))).clip(0), axis=1)
    np.maximum.at(skin, (row[:, None], (column[:, None] + outward).clip(0)), np.sqrt(squares))
