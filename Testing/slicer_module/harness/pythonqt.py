"""PySide6 objects behind proxies that refuse whatever Slicer's PythonQt would refuse."""

import inspect
import types

from PySide6 import QtCore, QtGui, QtUiTools, QtWidgets

from . import widgets

slot_errors = []
"""Slicer only prints an exception in a slot. Here it is kept, to fail the test."""

# The plain Qt methods that may be called; each is in Qt 5.15 too. Properties need no listing.
_METHODS = {
    QtCore.QObject: ("children",),
    QtCore.QFile: ("exists", "open"),
    QtCore.QSettings: ("contains", "setValue", "value"),
    QtUiTools.QUiLoader: ("load",),
    QtWidgets.QComboBox: ("addItem",),
    QtWidgets.QLayout: ("addWidget",),
    QtWidgets.QWidget: ("layout",),
}


class Proxy:
    def __init__(self, target):
        self.__dict__["_target"] = target

    def __getattr__(self, name):
        target = self._target
        name = "objectName" if name == "name" else name
        if target.metaObject().indexOfProperty(name) >= 0:
            return wrap(target.property(name))  # which hides the getter of that name
        listed = any(isinstance(target, kind) and name in names for kind, names in _METHODS.items())
        if listed or name in getattr(target, "INVOKABLE", ()):
            return lambda *arguments: wrap(getattr(target, name)(*map(unwrap, arguments)))
        raise AttributeError(f"{type(target).__name__} has no attribute named '{name}'")

    def __setattr__(self, name, value):
        meta = self._target.metaObject()
        described = meta.property(meta.indexOfProperty(name))
        if not described.isWritable():
            raise AttributeError(f"'{name}' does not exist on {meta.className()}, or is read-only")
        expected = {"QString": str, "bool": bool, "int": int}.get(described.typeName(), object)
        if not isinstance(value, expected):
            raise TypeError(f"Property '{name}' of type '{described.typeName()}' does not accept {value!r}")
        self._target.setProperty(name, unwrap(value))

    def connect(self, signature, slot):
        """A slot gets as many arguments as it declares, those with defaults included."""
        wanted = len(inspect.signature(slot).parameters)
        name, _, rest = signature.partition("(")
        types_sent = [kind for kind in rest.rstrip(")").split(",") if kind]
        if wanted > len(types_sent):
            raise TypeError(f"{slot} declares more arguments than {signature} sends")
        native = signature.replace("vtkMRMLNode*", "PyObject")
        if self._target.metaObject().indexOfSignal(native) < 0:
            raise AttributeError(f"{type(self._target).__name__} has no signal {signature}")

        def receive(*arguments):
            _guarded(slot, *arguments[:wanted])

        getattr(self._target, name).connect(receive)
        self.__dict__.setdefault("_receivers", {})[signature, slot] = receive

    def disconnect(self, signature, slot):
        getattr(self._target, signature.partition("(")[0]).disconnect(self._receivers.pop((signature, slot)))


def wrap(value):
    if isinstance(value, list):
        return list(map(wrap, value))
    return Proxy(value) if isinstance(value, QtCore.QObject) else value


def unwrap(value):
    return value._target if isinstance(value, Proxy) else value


def make_qt(application):
    """The `qt` module, with only the names that the module and `slicer.util` need."""
    qt = types.ModuleType("qt")

    def open_file(path):
        return Proxy(QtCore.QFile(path))

    open_file.ReadOnly = QtCore.QIODevice.OpenModeFlag.ReadOnly
    qt.QFile, qt.QIcon = open_file, QtGui.QIcon
    qt.QUiLoader = lambda: Proxy(widgets.Loader())
    qt.QSettings = lambda: Proxy(QtCore.QSettings(application.settings_file, QtCore.QSettings.IniFormat))
    qt.QTimer = types.SimpleNamespace(
        singleShot=lambda delay, slot: QtCore.QTimer.singleShot(delay, lambda: _guarded(slot))
    )
    qt.QFileDialog = types.SimpleNamespace(getExistingDirectory=lambda parent, title: application.ask(title))
    return qt


def _guarded(slot, *arguments):
    try:
        slot(*arguments)
    except Exception as error:
        slot_errors.append(error)
