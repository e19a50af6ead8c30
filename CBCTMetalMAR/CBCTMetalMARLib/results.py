"""The nodes of one correction, and how they find each other again in a saved scene."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from . import nodes, table
from .nodes import Node

_ROLE = "CBCTMetalMAR.{}"
_LINKED = ("uncorrected", "metal", "table", "uncertainty", "trace", "projections")


@dataclass(frozen=True, kw_only=True)
class Results:
    """`volume`, `uncorrected` and `uncertainty` are volumes, and `metal` and `trace` are segmentations.

    `trace` lies over the volume `projections`; a correction of a volume has neither. `table` shows `report`.
    """

    volume: Node
    uncorrected: Node
    metal: Node
    table: Node
    report: dict[str, Any]
    uncertainty: Node | None = None
    trace: Node | None = None
    projections: Node | None = None

    def linked(self) -> "Results":
        """Make the corrected volume refer to the other nodes, for `resultsOf`."""
        for role in _LINKED:
            link(self.volume, role, getattr(self, role))
        return self

    def inGreyLevels(self, hu: float) -> float:
        """A value in HU, on the scale of a volume that may have another."""
        levels = self.report.get("grey_levels", {"air": -1000, "water": 0})
        return levels["water"] + hu * (levels["water"] - levels["air"]) / 1000

    def implantCenter(self, index: int) -> np.ndarray:
        """Where an implant of the report is seen, in RAS."""
        return nodes.inWorld(self.volume, self.report["implants"][index]["center_mm"])


def resultsOf(volume: Node | None) -> Results | None:
    """None for a volume that is no correction, or whose uncorrected volume, metal or table was deleted."""
    found: dict[str, Any] = {role: volume and partOf(volume, role) for role in _LINKED}
    if not (found["uncorrected"] and found["metal"] and found["table"]):
        return None
    return Results(volume=volume, report=table.reportIn(found["table"]), **found)


def partOf(volume: Node, role: str) -> Node | None:
    return volume.GetNodeReference(_ROLE.format(role))


def link(volume: Node, role: str, node: Node | None) -> None:
    volume.SetNodeReferenceID(_ROLE.format(role), node.GetID() if node else None)
