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
    for index in np.flatnonzero(metal.any(axis=1)):
        row = rows[index]
        # The first bridge is too long and cuts off tissue as well, but it shows where the shadow ends.
        shadow = row - _bridged(row, metal[index]) > _FAINTEST / 2
        rows[index] = _bridged(row, np.convolve(shadow, np.ones(3), "same") > 0)
    return bool(metal.any())


def _bridged(row: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    seen = np.flatnonzero(~hidden)
    return np.interp(np.arange(len(row)), seen, row[seen]) if len(seen) else row
