"""Taking metal out of the views roughly, for the estimates that it must not sway."""

import numpy as np

_DENSEST_WATER = 0.12  # Per mm, at 17 keV. Steel and titanium are above it in any beam up to 150 kV.
_FAINTEST = np.log(2)  # Noise makes narrow shadows too, but none that halves the beam.


def bridge_metal(views: np.ndarray, pitch: float) -> bool:
    """Interpolate across every shadow that is too high for water of its width, and say if there was any.

    `views` are contiguous upright line integrals, changed in place. `pitch` is a column's mm at the axis.
    """
    columns = views.shape[-1]
    rows = views.reshape(-1, columns)
    metal = np.zeros(rows.shape, bool)
    for half in np.unique(np.geomspace(2, max(columns / 6, 2), 8).astype(int)):
        least = max(_DENSEST_WATER * 2 * half * pitch, _FAINTEST)
        if least > rows.max(initial=0):
            break
        padded = np.pad(rows, ((0, 0), (half, half)))
        row, column = np.nonzero(rows - np.maximum(padded[:, : -2 * half], padded[:, 2 * half :]) > least)
        metal[row[:, None], (column[:, None] + np.arange(-half, half + 1)).clip(0, columns - 1)] = True
    crossed = metal.any(axis=1)
    if not crossed.any():
        return False
    # The first bridge is too long and cuts off tissue as well, but it shows where the shadow ends.
    measured = rows[crossed]
    shadow = np.pad(measured - bridged(measured, metal[crossed]) > _FAINTEST / 2, ((0, 0), (1, 1)))
    rows[crossed] = bridged(measured, shadow[:, :-2] | shadow[:, 1:-1] | shadow[:, 2:])
    return True


def bridged(rows: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    """The rows with their hidden pixels interpolated, or continued level where those reach an end."""
    width, index = rows.shape[1], np.arange(rows.shape[1], dtype=np.int32)
    row, column = np.nonzero(hidden & ~hidden.all(axis=1, keepdims=True))
    before = np.maximum.accumulate(np.where(hidden, -1, index), axis=1)[row, column]
    after = np.minimum.accumulate(np.where(hidden, width, index)[:, ::-1], axis=1)[:, ::-1][row, column]
    before, after = np.where(before < 0, after, before), np.where(after == width, before, after)
    left, right, filled = rows[row, before], rows[row, after], rows.copy()
    filled[row, column] = left + (right - left) * (column - before) / np.maximum(after - before, 1)
    return filled
