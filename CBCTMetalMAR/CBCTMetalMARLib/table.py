"""The report as a table that leads with what a clinician needs."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import vtk
from slicer.i18n import tr as _

from . import messages, nodes
from .nodes import Node

_REPORT = "CBCTMetalMAR.Report"
_FOLDED = ("seconds", "versions")
_LEADING = ("motion", "warnings", "implants")


def addTable(name: str, report: Mapping[str, Any], volume: Node) -> Node:
    node = nodes.add("vtkMRMLTableNode", name)
    node.SetAttribute(_REPORT, json.dumps(report))
    node.SetUseColumnTitleAsColumnHeader(True)
    node.SetLocked(True)
    fill(node, volume, unfolded=False)
    return node


def reportIn(table: Node) -> dict[str, Any]:
    return json.loads(table.GetAttribute(_REPORT) or "{}")


def fill(table: Node, volume: Node, *, unfolded: bool) -> None:
    """Places are those of `volume` as it is seen. Times and versions are listed only if `unfolded`."""
    report = reportIn(table)
    rows = [(_("Motion"), messages.aboutMotion(report["motion"]))] if "motion" in report else []
    rows += [(_("Warning"), sentence) for sentence in report.get("warnings", ())]
    for number, implant in enumerate(report.get("implants", ()), 1):
        about = messages.aboutImplant(implant, nodes.inWorld(volume, implant["center_mm"]))
        rows.append((_("Implant {number}").format(number=number), about))
    hidden = _LEADING if unfolded else _LEADING + _FOLDED
    rows += _rows({key: value for key, value in report.items() if key not in hidden})
    table.RemoveAllColumns()
    for index, title in enumerate((_("Item"), _("Value"))):
        column = vtk.vtkStringArray()
        column.SetName(title)
        for row in rows:
            column.InsertNextValue(row[index])
        table.AddColumn(column)


def _rows(report: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in report.items():
        label = prefix + key.replace("_", " ")
        if isinstance(value, Mapping):
            yield from _rows(value, f"{label}: ")
        elif value is not None:
            yield label, _text(value)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    if isinstance(value, float) and math.isfinite(value):
        return f"{value:.6g}"
    return value if isinstance(value, str) else json.dumps(value)
