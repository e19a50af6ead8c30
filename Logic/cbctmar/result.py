"""What a correction returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import SimpleITK as sitk


@dataclass(frozen=True, eq=False)
class Result:
    """`volume` and `uncorrected` are in HU and `metal` is a 0/1 mask on their grid.

    `trace` is the metal in the views, boolean [view, row, column] without the safety margin; a
    correction of a volume has none. `report` holds settings, estimates and times as plain JSON values.
    """

    volume: sitk.Image
    uncorrected: sitk.Image
    metal: sitk.Image
    trace: np.ndarray | None
    report: dict[str, Any]
