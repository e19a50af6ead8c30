"""A stand-in for the application, which loads the module's real entry file as Slicer does."""

import importlib.util
import os
import shutil
import sys
import time
import types
from functools import cache
from pathlib import Path

import pydicom
import slicer
from PySide6 import QtCore, QtWidgets
from PySide6.QtCore import Property, QObject, Signal

from . import dicom_utils, scripted
from .layout import qMRMLLayoutManager
from .pythonqt import Proxy, make_qt, slot_errors, unwrap
from .widgets import qMRMLNodeComboBox, stored

NAME = "CBCTMetalMAR"
MODULE_FOLDER = Path(__file__).resolve().parents[3] / NAME


class qSlicerApplication(QObject):
    HEADER = ("Base/QTGUI/qSlicerApplication.h", "Base/QTCore/qSlicerCoreApplication.h")
    INVOKABLE = ("layoutManager", "processEvents", "startupEnvironment", "translate")
    INHERITED = ("aboutToQuit", "processEvents", "translate")  # from QCoreApplication

    aboutToQuit = Signal()
    startupCompleted = Signal()
    temporaryPath = stored(str, "temporaryPath", "")
    cachePath = stored(str, "cachePath", "")
    layout_manager = None
    translator = None

    def layoutManager(self):
        return self.layout_manager

    def processEvents(self):
        QtWidgets.QApplication.processEvents()

    def startupEnvironment(self):
        return types.SimpleNamespace(keys=os.environ.keys, value=os.environ.get)

    def translate(self, context, text):
        return self.translator(text) if self.translator else text


class qSlicerScriptedLoadableModule(QObject):
    HEADER = ("Base/QTGUI/qSlicerScriptedLoadableModule.h", "Base/QTCore/qSlicerAbstractCoreModule.h")

    title = stored(str, "title", "")
    categories = stored("QStringList", "categories", [])
    contributors = stored("QStringList", "contributors", [])
    dependencies = stored("QStringList", "dependencies", [])
    helpText = stored(str, "helpText", "")
    acknowledgementText = stored(str, "acknowledgementText", "")
    icon = stored("QIcon", "icon", None)
    path = Property(str, lambda self: self.file)


class qMRMLSegmentEditorWidget(QObject):
    HEADER = "Modules/Loadable/Segmentations/Widgets/qMRMLSegmentEditorWidget.h"
    INVOKABLE = ("setSegmentationNode", "setSourceVolumeNode")

    def setSegmentationNode(self, node):
        self.segmentation = node

    def setSourceVolumeNode(self, node):
        self.source = node


class ctkDICOMDatabase(QObject):
    HEADER = "Libs/DICOM/Core/ctkDICOMDatabase.h"
    INVOKABLE = ("fileForInstance",)

    isOpen = Property(bool, lambda self: self.folder is not None)
    folder = None

    def __init__(self):
        super().__init__()
        self.files = {}

    def fileForInstance(self, uid):
        return self.files.get(uid, "")

    def store(self, file, copy):
        """As the indexer does. Without `copy`, the database only points to the file."""
        uid = pydicom.dcmread(file, stop_before_pixels=True).SOPInstanceUID
        self.files[uid] = str(shutil.copy(file, self.folder / f"{uid}.dcm") if copy else file)


class Application:
    """`answers` feeds the dialogs, and `questions` keeps what they asked."""

    def __init__(self, module_folder):
        self._qt = QtWidgets.QApplication.instance() or QtWidgets.QApplication(
            ["-", "-platform", "offscreen"]
        )
        self.core, self.editor = qSlicerApplication(), qMRMLSegmentEditorWidget()
        self.database = ctkDICOMDatabase()
        self.answers, self.questions, self.selected_module = [], [], ""
        self.panel = self.widget = None
        self.settings_file = ""
        self._make_scene()
        self._stand_in()
        self._load(module_folder / f"{NAME}.py")

    def use_folder(self, folder, cache_folder=None):
        """Keep settings, temporary files and the cache there."""
        self.settings_file = str(folder / "settings.ini")
        self.temporary = folder / "temporary"
        self.temporary.mkdir(parents=True)
        self.database.files, self.database.folder = {}, folder / "database"
        self.database.folder.mkdir()
        self.core.temporaryPath = str(self.temporary)
        self.core.cachePath = str(cache_folder or folder / "cache")

    def open_panel(self):
        """Make the module's widget, as selecting the module does for the first time."""
        if self.widget is None:
            self.panel = QtWidgets.QWidget()
            QtWidgets.QVBoxLayout(self.panel).setContentsMargins(0, 0, 0, 0)
            self.widget = getattr(self.module, f"{NAME}Widget")(Proxy(self.panel))
            self.widget.setup()
            self.panel.show()
        self.widget.enter()
        return self.widget

    def close_panel(self):
        if self.widget is not None:
            self.widget.cleanup()
            for selector in self.panel.findChildren(qMRMLNodeComboBox):
                selector.setMRMLScene(None)
            self.panel.close()
        self.panel = self.widget = None

    def control(self, name):
        """A widget as the user has it, which a test may do anything to."""
        return unwrap(getattr(self.widget.ui, name))

    def click(self, name):
        button = self.control(name)
        assert button.isEnabled() and button.isVisible(), f"{name} cannot be clicked"
        button.click()
        self.raise_slot_errors()

    def ask(self, question):
        self.questions.append(question)
        return self.answers.pop(0)

    def wait_until(self, condition, seconds=600):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, "timed out"
            self._qt.processEvents(QtCore.QEventLoop.AllEvents)
            self.raise_slot_errors()
            time.sleep(0.01)
        self.raise_slot_errors()

    def finish(self):
        """Wait for the panel's job, and return what the panel then says."""
        self.wait_until(lambda: not self.widget.busy)
        return self.control("statusLabel").text()

    def raise_slot_errors(self):
        if slot_errors:
            errors = [*slot_errors]
            slot_errors.clear()
            raise errors[0]

    def view(self, name):
        return self.core.layout_manager.sliceWidget(name)

    def _make_scene(self):
        scene = slicer.mrmlScene = slicer.vtkMRMLScene()
        cache_manager, io_manager = slicer.vtkCacheManager(), slicer.vtkDataIOManager()
        io_manager.SetCacheManager(cache_manager)
        scene.SetCacheManager(cache_manager)
        scene.SetDataIOManager(io_manager)
        slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(scene)
        self.logic = slicer.vtkSlicerApplicationLogic()
        self.logic.SetMRMLScene(scene)
        slicer.modules = types.SimpleNamespace(sampleDataSources={}, sampleDataUrlRewriteRules={})
        for name, logic in (
            ("Colors", slicer.vtkMRMLColorLogic()),
            ("Volumes", slicer.vtkSlicerVolumesLogic()),
            ("Segmentations", slicer.vtkSlicerSegmentationsModuleLogic()),
            ("Models", slicer.vtkSlicerModelsLogic()),
            ("Markups", slicer.vtkSlicerMarkupsLogic()),
        ):
            logic.SetMRMLApplicationLogic(self.logic)
            self.logic.SetModuleLogic(name, logic)
            logic.SetMRMLScene(scene)
            setattr(slicer.modules, name.lower(), types.SimpleNamespace(logic=lambda logic=logic: logic))
        self.core.layout_manager = qMRMLLayoutManager(scene, self.logic)

    def _stand_in(self):
        slicer.app, slicer.dicomDatabase = Proxy(self.core), Proxy(self.database)
        i18n = types.ModuleType("slicer.i18n")
        i18n.translate = self.core.translate
        i18n.tr = lambda text: self.core.translate("", text)
        sys.modules.update({"qt": make_qt(self), "slicer.i18n": i18n, "SampleData": scripted})
        sys.modules["slicer.ScriptedLoadableModule"] = scripted
        sys.modules["DICOMLib"] = types.SimpleNamespace(DICOMUtils=dicom_utils)
        # These need the main window.
        slicer.util.confirmOkCancelDisplay = self.ask
        slicer.util.delayDisplay = lambda message, autoCloseMsec=0: None
        slicer.util.selectModule = lambda name: setattr(self, "selected_module", name)
        editor = types.SimpleNamespace(editor=Proxy(self.editor))
        slicer.util.getModuleWidget = lambda name: {NAME: self.open_panel, "SegmentEditor": lambda: editor}[
            name
        ]()

    def _load(self, file):
        sys.path.append(str(file.parent))
        specification = importlib.util.spec_from_file_location(NAME, file)
        self.module = sys.modules[NAME] = importlib.util.module_from_spec(specification)
        specification.loader.exec_module(self.module)
        self.description = qSlicerScriptedLoadableModule()
        self.description.file = str(file)
        self._instance = getattr(self.module, NAME)(Proxy(self.description))


@cache
def start(module_folder=MODULE_FOLDER):
    """The one application of this process."""
    return Application(module_folder)
