"""The panel's fields, kept in step with the parameter node. The field for `sod` is the widget `sodField`."""

import json
import re
from collections.abc import Mapping
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from cbctmar.methods import INPAINTERS, PROJECTORS, SEGMENTERS, WINDOWS, Method, MethodOptions

from .locations import RESOURCES
from .nodes import Node
from .parameters import NUMBERS, USES, Parameters
from .settings import PATHS

_TEXTS = (*NUMBERS, "series", "raw", "dataset")
_NODES = ("input", "trace", "metal", "roi", "export")
_SCANNER = ("sod", "sdd", "pixel", "arc", "axis", "direction")
_LAST_SCANNER = "CBCTMetalMAR/LastScanner"
_FROM_FILES = {"sod": "sod_mm", "sdd": "sdd_mm", "pixel": "pixel_mm", "arc": "arc_deg"}


class Form:
    def __init__(self, ui: Any, parameters: Parameters) -> None:
        self._ui, self._parameters = ui, parameters
        self._showing = False
        self._choices = _choices()
        self._presets = json.loads((RESOURCES / "presets.json").read_text(encoding="utf-8"))
        usual = MethodOptions()
        for name in ("seed_hu", "grow_hu", "enlarge"):
            self._field(name).placeholderText = f"{getattr(usual, name):g}"
        self._hints = {name: self._field(name).placeholderText for name in _TEXTS}
        for preset in self._presets:
            ui.presetField.addItem(preset["title"])
        ui.presetField.addItem(_("As typed last time"))
        ui.presetField.connect("activated(int)", self._onPreset)
        for name in USES:
            self._bindUse(name)
        for name in _TEXTS:
            self._bindText(name)
        for name in (*PATHS, "path"):
            self._bindPath(name)
        for name in self._choices:
            self._bindChoice(name)
        for role in _NODES:
            self._bindNode(role)

    def show(self) -> None:
        """Put the parameters into the fields. A field that agrees is left alone, with its cursor."""
        text = self._parameters.text
        self._showing = True
        try:
            for names, attribute in ((_TEXTS, "text"), ((*PATHS, "path"), "currentPath")):
                for name in names:
                    if getattr(self._field(name), attribute) != text(name):
                        setattr(self._field(name), attribute, text(name))
            for name, choices in self._choices.items():
                # -1, a blank, for a method that another version saved.
                self._field(name).currentIndex = [*choices].index(text(name)) if text(name) in choices else -1
            for role in _NODES:
                self._field(role).setCurrentNode(self._parameters.node(role))
            for name in USES:
                self._field(name).checked = bool(text(name))
            self._ui.presetField.currentIndex = self._presetInUse()
        finally:
            self._showing = False

    def showDescription(self, description: Mapping[str, Any]) -> None:
        """Fill the empty fields with what the files say. It is only a hint, so nothing is rounded."""
        geometry, stated = description.get("geometry") or {}, description.get("settings", {})
        for name, hint in self._hints.items():
            value = stated.get(name, geometry.get(_FROM_FILES.get(name)))
            if name in description.get("missing", ()):
                hint = _("needed")
            elif value is not None and not self._parameters.text(name):
                numbers = dict.fromkeys(value if isinstance(value, list) else [value])
                hint = " x ".join(f"{n:g}" if isinstance(n, int | float) else n for n in numbers)
            self._field(name).placeholderText = hint

    def remember(self) -> None:
        """Keep a typed geometry as a preset, beyond this scene."""
        if self._parameters.text("sod"):
            typed = {name: self._parameters.text(name) for name in _SCANNER}
            qt.QSettings().setValue(_LAST_SCANNER, json.dumps(typed))

    def inPanelWords(self, message: str) -> str:
        """The engine names a setting by its option, such as --sod. Name it by its label instead."""

        def label(option: re.Match[str]) -> str:
            widget = getattr(self._ui, f"{option[1].replace('-', '_')}Label", None)
            return f"“{widget.text.rstrip(':')}”" if widget else option[0]

        message = re.sub(r"(?:Argument )?(?<![\w/\\-])--([a-z]+(?:-[a-z]+)*)", label, message)
        return re.sub(r"; see 'cbctmar [a-z-]+ --help'", "", message)

    def _field(self, name: str) -> Any:
        return getattr(self._ui, f"{name}Field")

    def _bindText(self, name: str) -> None:
        self._field(name).connect("textChanged(QString)", lambda text: self._store(name, text))

    def _bindUse(self, name: str) -> None:
        def store(on: bool) -> None:
            if not self._showing:
                self._parameters.use(name if on else None)

        self._field(name).connect("toggled(bool)", store)

    def _bindPath(self, name: str) -> None:
        field = self._field(name)
        field.connect("currentPathChanged(QString)", lambda path: self._store(name, path))
        # An emptied field counts as invalid, and sends this signal alone.
        field.connect("validInputChanged(bool)", lambda valid: self._store(name, field.currentPath))

    def _bindChoice(self, name: str) -> None:
        field, values = self._field(name), [*self._choices[name]]
        for title in self._choices[name].values():
            field.addItem(title)
        field.connect("currentIndexChanged(int)", lambda index: self._store(name, values[index]))

    def _bindNode(self, role: str) -> None:
        self._field(role).setMRMLScene(slicer.mrmlScene)
        self._field(role).connect(
            "currentNodeChanged(vtkMRMLNode*)", lambda node: self._storeNode(role, node)
        )

    def _store(self, name: str, text: str) -> None:
        if self._showing or text == self._parameters.text(name):
            return
        if name == "path":
            self._parameters.setSource(text)
        else:
            self._parameters.setText(name, text)

    def _storeNode(self, role: str, node: Node | None) -> None:
        if self._showing or slicer.mrmlScene.IsBatchProcessing() or node == self._parameters.node(role):
            return
        if role == "input":
            self._parameters.setSource(node)
        else:
            self._parameters.setNode(role, node)

    def _onPreset(self, index: int) -> None:
        """The first entry leaves the geometry to the files, and the last is what `remember` kept."""
        last = json.loads(slicer.util.settingsValue(_LAST_SCANNER, "{}"))
        chosen: dict[str, Any] = [{}, *self._presets, last][index]
        with slicer.util.NodeModify(self._parameters.parameterNode):
            for name in _SCANNER:
                self._parameters.setText(name, str(chosen.get(name, "")))

    def _presetInUse(self) -> int:
        for index, preset in enumerate(self._presets, 1):
            if all(self._parameters.text(name) == str(preset[name]) for name in ("sod", "sdd", "pixel")):
                return index
        return 0


def _choices() -> dict[str, dict[str, str]]:
    """For each menu, the title of each value. "" is the default."""

    def methods(table: Mapping[str, Method]) -> dict[str, str]:
        return {("" if name == "auto" else name): f"{name}: {row.summary}" for name, row in table.items()}

    automatic = {"": _("Automatic")}
    switch = automatic | {"true": _("On"), "false": _("Off")}
    return {
        "kind": automatic | {"scan": _("Projections"), "volume": _("Reconstructed volume")},
        "axis": automatic | {"vertical": _("Vertical"), "horizontal": _("Horizontal")},
        "direction": automatic | {"ccw": _("Counter-clockwise"), "cw": _("Clockwise")},
        "values": automatic
        | {"counts": _("Counts"), "transmission": _("Transmission"), "line-integrals": _("Line integrals")},
        **dict.fromkeys(("motion", "scatter"), automatic | {"on": _("On"), "off": _("Off")}),
        "rings": switch,
        "match_noise": switch,
        "frequency_split": switch,
        "segmenter": methods(SEGMENTERS),
        "inpainter": methods(INPAINTERS),
        "backend": methods(PROJECTORS),
        "window": {("" if name == WINDOWS[0] else name): name for name in WINDOWS},
    }
