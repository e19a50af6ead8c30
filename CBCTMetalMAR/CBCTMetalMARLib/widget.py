"""The panel: its buttons, and the one job that runs at a time."""

import itertools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import qt
import slicer
import vtk
from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleWidget

from cbctmar.errors import Cancelled, InputError

from . import installer, messages, nodes, operations, views
from .form import Form
from .inspector import Inspector
from .job import Job, Steps
from .locations import RESOURCES
from .logic import CBCTMetalMARLogic
from .settings import FIELDS_OF
from .worker import WorkerError


class CBCTMetalMARWidget(ScriptedLoadableModuleWidget, slicer.util.VTKObservationMixin):
    def __init__(self, parent: Any = None, logic: CBCTMetalMARLogic | None = None) -> None:
        self.logic = logic or CBCTMetalMARLogic()
        self.parameters = self.logic.parameters
        self.inspector = Inspector(self.parameters, self._showState)
        self.job: Job | None = None
        super().__init__(parent)  # last, as it calls `setup` if there is no parent

    def setup(self) -> None:
        super().setup()
        panel = slicer.util.loadUI(str(RESOURCES / "UI" / "CBCTMetalMAR.ui"))
        self.layout.addWidget(panel)
        ui = self.ui = slicer.util.childWidgetVariables(panel)
        self.form = Form(ui, self.parameters)
        ui.pythonField.currentPath = installer.otherPython()
        ui.pythonField.connect("currentPathChanged(QString)", lambda path: self._onPython())
        ui.pythonField.connect("validInputChanged(bool)", lambda valid: self._onPython())
        for button, slot in (
            (ui.folderButton, self._onFolder),
            (ui.previewButton, lambda: self._start(self._preview)),
            (ui.applyButton, lambda: self._start(self._apply)),
            (ui.cancelButton, self._cancel),
            (ui.editTraceButton, self._onEditTrace),
            (ui.exportButton, self._onExport),
            (ui.gpuButton, self._onInstallGpu),
        ):
            button.connect("clicked()", slot)
        self.addObserver(slicer.mrmlScene, slicer.vtkMRMLScene.EndBatchProcessEvent, self._observe)
        self.addObserver(slicer.mrmlScene, slicer.vtkMRMLScene.EndCloseEvent, self._onSceneClosed)
        self._observe()

    def enter(self) -> None:
        """Offer the volume that is loaded, if there is just one."""
        volumes = slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")
        if (
            self.parameters.source is None
            and len(volumes) == 1
            and not volumes[0].IsA("vtkMRMLLabelMapVolumeNode")
        ):
            self.parameters.setSource(volumes[0])

    def cleanup(self) -> None:
        self.removeObservers()
        self._cancel()
        self.inspector.cancel()

    def onReload(self) -> None:
        """Slicer reloads the entry file alone, unless this package is forgotten first."""
        for name in [name for name in sys.modules if name.partition(".")[0] == __package__]:
            del sys.modules[name]
        super().onReload()

    def loadSample(self) -> None:
        self._start(self._loadSample)

    @property
    def busy(self) -> bool:
        return self.job is not None and self.job.running

    # The work behind the buttons. Each returns what to tell the user.

    def _apply(self) -> Steps[str]:
        parameters = self.parameters
        if (yield from self.inspector.findKind()) == "volume":
            steps = operations.correctVolume(
                parameters.source, parameters.settings(FIELDS_OF["correct-volume"])
            )
        else:
            trace = parameters.node("trace") if parameters.text("useTrace") else None
            settings = parameters.settings(FIELDS_OF["correct"])
            steps = operations.correct(parameters.source, settings, trace, parameters.node("roi"))
        results = yield from steps
        self.form.remember()
        parameters.setNode("export", results.volume)
        if results.trace != parameters.node("trace"):
            parameters.setNode("trace", results.trace)
            parameters.setText("useTrace", "")
        views.showResults(results)
        return messages.aboutResult(results.report)

    def _preview(self) -> Steps[str]:
        if (yield from self.inspector.findKind()) == "volume":
            return _("A reconstructed volume has no geometry to preview.")
        settings = self.parameters.settings(FIELDS_OF["reconstruct"])
        volume, report = yield from operations.preview(self.parameters.source, settings)
        self.form.remember()
        if earlier := self.parameters.node("preview"):
            slicer.mrmlScene.RemoveNode(earlier)
        self.parameters.setNode("preview", volume)
        views.showPreview(volume)
        return messages.aboutPreview(report)

    def _loadSample(self) -> Steps[str]:
        projections, geometry = yield from operations.sample()
        self.parameters.setScan(projections, geometry)
        views.showProjections(projections)
        return _("The sample is simulated. Click Apply to correct it.")

    def _export(self, parent: Path) -> Steps[str]:
        folders = (parent / f"DICOM-MAR-{number}" for number in itertools.count(1))
        unused = next(folder for folder in folders if not folder.exists())
        volume = self.parameters.node("export")
        yield from operations.exportDicom(volume, unused)
        done = _("Exported to {folder}.").format(folder=unused)
        if nodes.dicomSourceOf(volume):
            return done
        return " ".join([done, _("The input was not DICOM, so the series names no patient.")])

    def _installGpu(self) -> Steps[str]:
        yield from installer.install(gpu=True)
        return _("ASTRA and tomosipo are installed. The automatic backend uses the GPU if it passes a check.")

    # Running one job at a time.

    def _start(self, work: Callable[[], Steps[str]]) -> None:
        """Ask first, if the worker's packages have to be installed."""

        def steps() -> Steps[str]:
            if not installer.isReady():
                yield from installer.install()
                self.inspector.update()
            return (yield from work())

        if self.busy:
            return
        if installer.isReady() or slicer.util.confirmOkCancelDisplay(messages.installQuestion()):
            self._run(steps())

    def _run(self, steps: Steps[str]) -> None:
        self.job = Job(steps, self._onProgress, self._onDone)
        self._say("")
        self._onProgress("", None)
        self._showState()

    def _cancel(self) -> None:
        if self.job is not None:
            self.job.cancel()

    def _onProgress(self, step: str, fraction: float | None) -> None:
        self.ui.statusLabel.text = step[:1].upper() + step[1:]
        self.ui.progressBar.maximum = 0 if fraction is None else 100  # 0 makes it a busy indicator
        self.ui.progressBar.value = round(100 * (fraction or 0))

    def _onDone(self, job: Job) -> None:
        """Errors go to the panel and not to a dialog, which Slicer would log with the patient's path."""
        if job.error is None:
            self._say(job.result())
        else:
            self._say(str(job.error), failed=not isinstance(job.error, Cancelled))
        self._showState()
        if not isinstance(job.error, Cancelled | InputError | WorkerError | OSError | MemoryError | None):
            raise job.error

    def _say(self, message: str, *, failed: bool = False) -> None:
        self.ui.statusLabel.text = self.form.inPanelWords(message)
        self.ui.statusLabel.styleSheet = "color: #d64541; font-weight: bold" if failed else ""

    # The other buttons.

    def _onFolder(self) -> None:
        if folder := qt.QFileDialog.getExistingDirectory(self.parent, _("Choose the scan's folder")):
            self.parameters.setSource(folder)

    def _onEditTrace(self) -> None:
        trace = self.parameters.node("trace")
        projections = nodes.referenceOf(trace) or self.parameters.node("input")
        if projections is None:
            self._say(
                _("The projections that the trace was drawn on are no longer in the scene."), failed=True
            )
            return
        self.parameters.setText("useTrace", "true")
        self._say(_("Click Apply to run again from the edited trace."))
        views.editTrace(trace, projections)

    def _onExport(self) -> None:
        if parent := qt.QFileDialog.getExistingDirectory(self.parent, _("Choose where to put the series")):
            self._start(lambda: self._export(Path(parent)))

    def _onInstallGpu(self) -> None:
        if slicer.util.confirmOkCancelDisplay(messages.gpuQuestion()):
            self._run(self._installGpu())

    def _onPython(self) -> None:
        installer.setOtherPython(self.ui.pythonField.currentPath)
        self._refresh()

    # Following the scene.

    def _observe(self, caller: object = None, event: object = None) -> None:
        """Closing or loading a scene may replace the parameter node."""
        self.removeObservers(self._refresh)
        self.addObserver(self.parameters.parameterNode, vtk.vtkCommand.ModifiedEvent, self._refresh)
        self._refresh()

    def _onSceneClosed(self, caller: object, event: object) -> None:
        self._say("")
        self._observe()

    def _refresh(self, caller: object = None, event: object = None) -> None:
        if not slicer.mrmlScene.IsBatchProcessing():
            self.form.show()
            self.inspector.update()
            self._showState()

    def _showState(self) -> None:
        ui, parameters, kind, idle = self.ui, self.parameters, self.inspector.kind, not self.busy
        self.form.showDescription(self.inspector.description)
        ui.checkLabel.text = self.form.inPanelWords(self.inspector.message)
        for widget in (ui.geometrySection, ui.previewButton, ui.scanOptions, ui.traceOptions):
            widget.visible = kind != "volume"
        ui.volumeOptions.visible = kind != "scan"
        ui.seriesLabel.visible = ui.seriesField.visible = kind != "scan" and bool(parameters.text("path"))
        for widget in (ui.inputSection, ui.geometrySection, ui.resultsSection, ui.advancedSection):
            widget.enabled = idle
        ui.applyButton.enabled = ui.previewButton.enabled = idle and parameters.source is not None
        ui.progressBar.visible = ui.cancelButton.visible = not idle
        ui.editTraceButton.enabled = ui.useTraceField.enabled = parameters.node("trace") is not None
        ui.exportButton.enabled = parameters.node("export") is not None
        ui.gpuButton.enabled = sys.platform != "darwin" and not installer.otherPython()
