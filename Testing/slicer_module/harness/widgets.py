"""Stand-ins for the CTK and qMRML widgets. Each offers only names that its `HEADER` gives to Python."""

import slicer
from PySide6 import QtUiTools, QtWidgets
from PySide6.QtCore import Property, Qt, Signal


def stored(kind, name, default):
    """A Qt property that only keeps its value."""
    key = f"_{name}"
    return Property(kind, lambda self: getattr(self, key, default), lambda self, to: setattr(self, key, to))


class ctkCollapsibleButton(QtWidgets.QGroupBox):
    HEADER = "Libs/Widgets/ctkCollapsibleButton.h"
    INHERITED = ("text",)  # from QAbstractButton

    def _collapse(self, collapsed):
        self._collapsed = collapsed
        self.setMaximumHeight(24 if collapsed else 16777215)
        self.setTitle(self._title())

    def _name(self, text):
        self._text = text
        self.setTitle(self._title())

    def _title(self):
        return f"{'►' if self.collapsed else '▼'} {self.text}"

    text = Property(str, lambda self: getattr(self, "_text", ""), _name)
    collapsed = Property(bool, lambda self: getattr(self, "_collapsed", False), _collapse)


class ctkPathLineEdit(QtWidgets.QWidget):
    HEADER = "Libs/Widgets/ctkPathLineEdit.h"

    currentPathChanged = Signal(str)
    validInputChanged = Signal(bool)
    showHistoryButton = stored(bool, "showHistoryButton", True)
    currentPath = Property(str, lambda self: self.line.text(), lambda self, path: self.line.setText(path))

    def __init__(self, parent):
        super().__init__(parent)
        self.line, self._valid = QtWidgets.QLineEdit(), False
        _fill(self, self.line, QtWidgets.QToolButton(text="..."))
        self.line.textChanged.connect(self._changed)

    def _changed(self, path):
        """As in CTK, an empty path is invalid and does not count as a change of path."""
        was_valid, self._valid = self._valid, bool(path)
        if path:
            self.currentPathChanged.emit(path)
        if self._valid != was_valid:
            self.validInputChanged.emit(self._valid)


class qMRMLNodeComboBox(QtWidgets.QWidget):
    HEADER = "Libs/MRML/Widgets/qMRMLNodeComboBox.h"
    INVOKABLE = ("currentNode", "setCurrentNode", "setMRMLScene")

    currentNodeChanged = Signal(object)
    nodeAddedByUser = Signal(object)
    nodeTypes = stored("QStringList", "nodeTypes", [])
    showChildNodeTypes = stored(bool, "showChildNodeTypes", True)
    noneEnabled = stored(bool, "noneEnabled", False)
    noneDisplay = stored(str, "noneDisplay", "None")
    addEnabled = stored(bool, "addEnabled", True)
    removeEnabled = stored(bool, "removeEnabled", True)

    def __init__(self, parent):
        super().__init__(parent)
        self.menu, self._scene, self._current = QtWidgets.QComboBox(), None, None
        self.menu.setSizePolicy(QtWidgets.QSizePolicy.Expanding, QtWidgets.QSizePolicy.Fixed)
        self._observers = []
        _fill(self, self.menu)

    def setMRMLScene(self, scene):
        for observer in self._observers:
            self._scene.RemoveObserver(observer)
        self._scene = scene
        if scene:
            removed = slicer.vtkMRMLScene.NodeRemovedEvent
            self._observers = [scene.AddObserver(removed, lambda *_: self.setCurrentNode(self._current))]
            self.setCurrentNode(None)

    def currentNode(self):
        return self._current

    def setCurrentNode(self, node):
        """A node that the menu would not list selects None, as does every node without a scene."""
        listed = node and self._scene and self._scene.IsNodePresent(node) and self._accepts(node)
        earlier, self._current = self._current, node if listed else None
        self.menu.clear()
        self.menu.addItem(node.GetName() if listed else self.noneDisplay)
        if self._current != earlier:
            self.currentNodeChanged.emit(self._current)

    def create(self):
        """The menu's entry "Create new"."""
        assert self.addEnabled
        self.setCurrentNode(self._scene.AddNewNodeByClass(self.nodeTypes[0]))
        self.nodeAddedByUser.emit(self._current)
        return self._current

    def _accepts(self, node):
        if self.showChildNodeTypes:
            return any(map(node.IsA, self.nodeTypes))
        return node.GetClassName() in self.nodeTypes


STAND_INS = {kind.__name__: kind for kind in (ctkCollapsibleButton, ctkPathLineEdit, qMRMLNodeComboBox)}


class Loader(QtUiTools.QUiLoader):
    def createWidget(self, className, parent=None, name=""):
        if className not in STAND_INS:
            assert className.startswith("Q"), f"{className} has no stand-in"
            return super().createWidget(className, parent, name)
        widget = STAND_INS[className](parent)
        widget.setObjectName(name)
        return widget


def _fill(widget, *children):
    layout = QtWidgets.QHBoxLayout(widget)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(0)
    for child in children:
        layout.addWidget(child, alignment=Qt.AlignVCenter)
