"""The panel's state, kept in the scene's parameter node as the text that the user typed."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import slicer
from slicer.i18n import tr as _

from cbctmar.errors import InputError
from cbctmar.io.choices import SCAN_SETTINGS
from cbctmar.io.text import is_number, parse_number
from cbctmar.methods import is_own_name

from .nodes import Node, isNode
from .operations import Source
from .settings import PATHS, Settings, absolute

NUMBERS = (
    *("sod", "sdd", "pixel", "arc", "offset", "roll", "kv", "mu_water"),
    *("seed_hu", "grow_hu", "enlarge", "margin", "voxel", "threshold", "bone_level"),
)
USES = ("useTrace", "useMetal")
"""Whether Apply starts from the edited trace or from the edited metal."""
_SWITCHES = ("rings", "match_noise", "frequency_split")
_OF_ONE_SCAN = (*SCAN_SETTINGS, "motion", "scatter", "series", "threshold", "bone_level", "kind", *USES)


class NotANumber(InputError):
    """The message names the field by its command-line option, as the engine's messages do."""

    def __init__(self, name: str, text: str) -> None:
        message = _("{option} must be a plain number with no unit, not '{text}'.")
        super().__init__(message.format(option=f"--{name.replace('_', '-')}", text=text))


class Parameters:
    """The fields of `Settings`, with "path", "kind", "bone_level" and `USES`, as text. "" is the default.

    The nodes are "input", "trace", "metal", "roi", "preview" and "export".
    """

    def __init__(self, findNode: Callable[[], Node]) -> None:
        self._findNode = findNode

    @property
    def parameterNode(self) -> Node:
        return self._findNode()

    def text(self, name: str) -> str:
        return self.parameterNode.GetParameter(name)

    def setText(self, name: str, text: str) -> None:
        self.parameterNode.SetParameter(name, text)

    def node(self, role: str) -> Node | None:
        return self.parameterNode.GetNodeReference(role)

    def setNode(self, role: str, node: Node | None) -> None:
        self.parameterNode.SetNodeReferenceID(role, node.GetID() if node else None)

    @property
    def source(self) -> Source | None:
        """The input: a node, or a path."""
        return self.node("input") or _path(self.text("path"))

    def setSource(self, source: Node | str | None) -> None:
        """Choose the input, and forget the last one's settings, which would override the new one's files."""
        earlier = self.source
        with slicer.util.NodeModify(self.parameterNode):
            self.setNode("input", source if isNode(source) else None)
            self.setText("path", source if isinstance(source, str) else "")
            if self.text("hadInput") and self.source != earlier:
                for name in _OF_ONE_SCAN:
                    self.setText(name, "")
                for role in ("trace", "metal", "roi"):
                    self.setNode(role, None)
            now = self.source
            self.setText("hadInput", "true" if now and (isNode(now) or Path(now).exists()) else "")
            if isNode(source) and not self.text("geometry"):
                self.setText("geometry", _descriptionOf(source))

    def setScan(self, projections: Node, geometry: Path) -> None:
        """Choose projections that their geometry file describes in full."""
        with slicer.util.NodeModify(self.parameterNode):
            self.setSource(projections)
            for name in SCAN_SETTINGS:
                self.setText(name, "")
            self.setText("kind", "scan")
            self.setText("geometry", str(geometry))

    def use(self, chosen: str | None) -> None:
        """Switch on one of `USES`, or neither."""
        with slicer.util.NodeModify(self.parameterNode):
            for name in USES:
                self.setText(name, "true" if name == chosen else "")

    def number(self, name: str) -> float | None:
        text = self.text(name).strip()
        return _parsed(name, text) if text else None

    def settings(self, names: Iterable[str]) -> Settings:
        """The named fields, parsed."""
        texts = {name: self.text(name).strip() for name in names}
        return Settings(**{name: _parsed(name, text) for name, text in texts.items() if text})


def _parsed(name: str, text: str) -> Any:
    if name in ("flat", "dark") and is_number(text):
        return parse_number(text)
    if name in PATHS:
        return _path(text)
    if name in _SWITCHES:
        return text == "true"
    if name in ("segmenter", "inpainter") and is_own_name(text):  # A scene may come from someone else.
        message = _("The scene names code to run as {option}; choose a method from the list.")
        raise InputError(message.format(option=f"--{name}"))
    if name not in NUMBERS:
        return text
    words = text.lower().replace("\N{MULTIPLICATION SIGN}", "x").split("x") if name == "pixel" else [text]
    if len(words) > 2 or not all(map(is_number, words)):
        raise NotANumber(name, text)
    numbers = [int(n) if n.is_integer() else n for n in map(parse_number, words)]
    return numbers[0] if len(numbers) == 1 else tuple(numbers)


def _path(text: str) -> Path | None:
    """Windows' "Copy as path" adds quotes."""
    text = text.strip().strip('"')
    return absolute(text) if text else None


def _descriptionOf(volume: Node) -> str:
    """The scan.toml that lies beside a loaded stack's file and names it, or ""."""
    from cbctmar.io.scan_toml import NAME, read_scan_toml

    storage = volume.GetStorageNode()
    if not storage or not storage.GetFileName():
        return ""
    file = Path(storage.GetFileName())
    try:
        return str(file.with_name(NAME)) if read_scan_toml(file.with_name(NAME)).views.samefile(file) else ""
    except (InputError, OSError):
        return ""
