"""What a correction returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import SimpleITK as sitk

if TYPE_CHECKING:
    from .implants import Implant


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

    @property
    def grey_levels(self) -> tuple[float, float]:
        """The values of air and of water. A volume that came in another scale than HU keeps it."""
        levels = self.report.get("grey_levels", {"air": -1000.0, "water": 0.0})
        return levels["air"], levels["water"]

    @cached_property
    def uncertainty(self) -> sitk.Image:
        """For each voxel, the error in HU that is not exceeded nine times in ten. Made on first use."""
        from .uncertainty import uncertainty_of

        return uncertainty_of(self)

    @cached_property
    def implants(self) -> "list[Implant]":
        """The size and place of each separate piece of metal, largest first."""
        from .implants import list_implants

        return list_implants(self.metal)
