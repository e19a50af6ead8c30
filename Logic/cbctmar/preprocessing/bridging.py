"""Taking metal out of the views roughly, for the estimates that it must not sway."""

import numpy as np

_DENSEST_WATER = 0.12  # Per mm, at 17 keV. Steel and titanium are above it in any beam up to 150 kV.


def bridge_metal(views: np.ndarray, pitch: float) -> bool:
    """Interpolate across every shadow that is too high for water of its width, and say if there was any.

    `views` are contiguous upright line integrals, changed in place. `pitch` is a column's mm at the axis.
    """
    columns = views.shape[-1]
    rows = views.reshape(-1, columns)
    metal = np.zeros(rows.shape, bool)
    for half in np.unique(np.geomspace(2, max(columns / 6, 2), 8).astype(int)):
        # Noise makes a narrow shadow too, but not one that halves the beam.
        least = max(_DENSEST_WATER * 2 * half * pitch, np.log(2))
        if least > rows.max(initial=0):
            break
        padded = np.pad(rows, ((0, 0), (half, half)))
        row, column = np.nonzero(rows - np.maximum(padded[:, : -2 * half], padded[:, 2 * half :]) > least)
        metal[row[:, None], (column[:, None] + np.arange(-half, half + 1)).clip(0, columns - 1)] = True
    for index in np.flatnonzero(metal.any(axis=1) & ~metal.all(axis=1)):
        hidden, seen = np.flatnonzero(metal[index]), np.flatnonzero(~metal[index])
        rows[index, hidden] = np.interp(hidden, seen, rows[index, seen])
    return bool(metal.any())
