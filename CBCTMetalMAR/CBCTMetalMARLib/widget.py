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

from . import exports, installer, messages, nodes, operations, views
from .form import Form
from .inspector import Inspector
from .job import Job, Steps
from .locations import RESOURCES
from .logic import CBCTMetalMARLogic
from .reading import Reading
from .settings import FIELDS_OF
from .worker import WorkerError


class CBCTMetalMARWidget(ScriptedLoadableModuleWidget, slicer.util.VTKObservationMixin):
    def __init__(self, parent: Any = None, logic: CBCTMetalMARLogic | None = None) -> None:
        self.logic = logic or CBCTMetalMARLogic()
        self.parameters = self.logic.parameters
        self.inspector = Inspector(self.parameters, self._showState)
        self.job: Job | None = None
        self._needy: operations.Source | None = None
        """The input for which the geometry was opened."""
        self._work: Callable[[], Steps[str]] | None = None
        super().__init__(parent)  # last, as it calls `setup` if there is no parent

    def setup(self) -> None:
        super().setup()
        panel = slicer.util.loadUI(str(RESOURCES / "UI" / "CBCTMetalMAR.ui"))
        self.layout.addWidget(panel)
        ui = self.ui = slicer.util.childWidgetVariables(panel)
        self.form = Form(ui, self.parameters)
        self.reading = Reading(ui, self.parameters, self._say)
        ui.roiField.connect("nodeAddedByUser(vtkMRMLNode*)", self._onNewRegion)
        ui.pythonField.currentPath = installer.otherPython()
        ui.pythonField.connect("currentPathChanged(QString)", lambda path: self._onPython())
        ui.pythonField.connect("validInputChanged(bool)", lambda valid: self._onPython())
        for button, slot in (
            (ui.folderButton, self._onFolder),
            (ui.previewButton, lambda: self._start(self._preview)),
            (ui.applyButton, lambda: self._start(self._apply)),
            (ui.cancelButton, self._cancel),
            (ui.editTraceButton, self._onEditTrace),
            (ui.editMetalButton, self._onEditMetal),
            (ui.exportButton, lambda: self._startIn(_("Choose where to put the series"), self._export)),
            (ui.databaseButton, lambda: self._start(self._addToDatabase)),
            (ui.modelsButton, lambda: self._startIn(_("Choose where to put the models"), self._makeModels)),
            (ui.gpuButton, self._onInstallGpu),
        ):
            button.connect("clicked()", slot)
        self.addObserver(slicer.mrmlScene, slicer.vtkMRMLScene.EndBatchProcessEvent, self._observe)
        self.addObserver(slicer.mrmlScene, slicer.vtkMRMLScene.EndCloseEvent, self._onSceneClosed)
        self._observe()

    def enter(self) -> None:
        """Offer the volume that is loaded, if there is just one."""
        if views.showsResults():
            self.reading.showLayers()  # Segment Editor puts its own volume into every view.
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
        source, roi = parameters.source, parameters.node("roi")
        metal = parameters.node("metal") if parameters.text("useMetal") else None
        if (yield from self.inspector.findKind()) == "volume":
            settings = parameters.settings(FIELDS_OF["correct-volume"])
            results = yield from operations.correctVolume(source, settings, metal, roi)
        else:
            trace = parameters.node("trace") if parameters.text("useTrace") else None
            settings = parameters.settings(FIELDS_OF["correct"])
            results = yield from operations.correct(source, settings, trace, metal, roi)
        self.form.remember()
        parameters.setNode("export", results.volume)
        parameters.setNode("metal", results.metal)
        if results.trace != parameters.node("trace"):
            parameters.setNode("trace", results.trace)
            parameters.setText("useTrace", "")
        self.reading.show()
        self.ui.fixSection.collapsed = False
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
        volume = self.parameters.node("export")
        made = yield from exports.exportDicom(volume, _unusedFolder(parent, "DICOM-MAR"))
        done = (
            _("Exported to {folder}, with the metal beside it.") if made.seg else _("Exported to {folder}.")
        )
        return messages.aboutExport(done.format(folder=made.series), volume, made.warnings)

    def _addToDatabase(self) -> Steps[str]:
        volume = self.parameters.node("export")
        warnings = yield from exports.addToDatabase(volume)
        done = _("Added to the DICOM database. The DICOM module can send it to a PACS.")
        return messages.aboutExport(done, volume, warnings)

    def _makeModels(self, parent: Path) -> Steps[str]:
        results, folder = self.reading.results, _unusedFolder(parent, "Models-MAR")
        if results is None:
            raise InputError(_("Parts of this result are no longer in the scene: click Apply again."))
        models = yield from exports.makeModels(results, folder, self.parameters.number("bone_level"))
        views.showModels(results, models.values())
        return messages.aboutModels(folder, results.report, made=bool(models))

    def _installGpu(self) -> Steps[str]:
        yield from installer.install(gpu=True)
        return _("ASTRA and tomosipo are installed. The automatic backend uses the GPU if it passes a check.")

    def _installVarian(self) -> Steps[str]:
        """And then do the work that needed it."""
        assert self._work is not None
        yield from installer.install(varian=True)
        return (yield from self._work())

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
            self._work = work
            self._run(steps())

    def _startIn(self, question: str, work: Callable[[Path], Steps[str]]) -> None:
        if parent := qt.QFileDialog.getExistingDirectory(self.parent, question):
            self._start(lambda: work(Path(parent)))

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
        if installer.lacksVarianReader(job.error):
            self._say(_("Varian's compressed views need RTK: click Apply to install it."), failed=True)
            if slicer.util.confirmOkCancelDisplay(messages.varianQuestion()):
                self._run(self._installVarian())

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
        self.parameters.use("useTrace")
        self._say(_("Click Apply to run again from the edited trace."))
        views.editTrace(trace, projections)

    def _onEditMetal(self) -> None:
        metal = self.parameters.node("metal")
        volume = nodes.referenceOf(metal) or self._inputVolume()
        if volume is None:
            self._say(_("The volume that the metal was drawn on is no longer in the scene."), failed=True)
            return
        self.parameters.use("useMetal")
        self._say(_("Click Apply to run again from the edited metal."))
        views.editMetal(metal, volume)

    def _onNewRegion(self, roi: nodes.Node) -> None:
        """A box in the middle of the volume, or about the isocentre, ready to be dragged."""
        bounds, results = [0.0] * 6, self.reading.results
        if volume := self._inputVolume() or (results and results.uncorrected):
            volume.GetRASBounds(bounds)
        roi.CreateDefaultDisplayNodes()
        roi.SetCenter(*((low + high) / 2 for low, high in zip(bounds[::2], bounds[1::2], strict=True)))
        roi.SetSize(50.0, 50.0, 50.0)

    def _inputVolume(self) -> nodes.Node | None:
        return self.parameters.node("input") if self.inspector.kind != "scan" else None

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
        hasInput, hasResult = parameters.source is not None, parameters.node("export") is not None
        self.form.showDescription(self.inspector.description)
        ui.checkLabel.text = self.form.inPanelWords(self.inspector.message)
        ui.kindLabel.visible = ui.kindField.visible = ui.fixSection.visible = hasInput
        ui.seriesLabel.visible = ui.seriesField.visible = kind != "scan" and bool(parameters.text("path"))
        self._showGeometry()
        ui.previewButton.visible = ui.traceOptions.visible = kind == "scan"
        ui.scanOptions.visible, ui.volumeOptions.visible = kind != "volume", kind != "scan"
        ui.resultsSection.visible = ui.exportSection.visible = hasResult
        for name in ("input", "geometry", "results", "fix", "export", "advanced"):
            getattr(ui, f"{name}Section").enabled = idle
        ui.applyButton.enabled = ui.previewButton.enabled = idle and hasInput
        ui.progressBar.visible = ui.cancelButton.visible = not idle
        ui.editTraceButton.enabled = ui.useTraceField.enabled = parameters.node("trace") is not None
        ui.editMetalButton.enabled = ui.useMetalField.enabled = parameters.node("metal") is not None
        ui.gpuButton.enabled = sys.platform != "darwin" and not installer.otherPython()
        self.reading.showState()

    def _showGeometry(self) -> None:
        """It opens when an input needs it, and then stays open while the user types."""
        section, source = self.ui.geometrySection, self.parameters.source
        if self.inspector.needsGeometry and source != self._needy:
            self._needy, section.collapsed = source, False
        elif self._needy is not None and source != self._needy:
            self._needy, section.collapsed = None, True
        kind = self.inspector.kind
        section.visible = kind == "scan" or (kind != "volume" and self._needy is not None)


def _unusedFolder(parent: Path, stem: str) -> Path:
    folders = (parent / f"{stem}-{number}" for number in itertools.count(1))
    return next(folder for folder in folders if not (folder.exists() or exports.segBeside(folder).exists()))
