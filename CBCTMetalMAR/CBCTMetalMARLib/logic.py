"""The module for the Python console: nodes or files in, nodes out, and no widget."""

from pathlib import Path
from typing import Any

from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from cbctmar.runtime.progress import Progress, silent

from . import exports, installer, operations, views
from .job import wait
from .nodes import Node
from .operations import Source
from .parameters import Parameters
from .results import Results
from .settings import PathLike, Settings

_DEFAULTS = Settings()


class CBCTMetalMARLogic(ScriptedLoadableModuleLogic):
    """Each call returns when its worker has finished, and lets Slicer handle events meanwhile.

    A `scan`, `volume`, `trace` or `metal` is a node or a path. Calls add new nodes and change none. They
    raise `InputError` for bad input, `WorkerError` for other failures, and `Cancelled` if the scene closes
    or `progress(step, fraction)` raises it.
    """

    def __init__(self) -> None:
        super().__init__()
        self.parameters = Parameters(self.getParameterNode)

    def correct(
        self,
        scan: Source,
        settings: Settings = _DEFAULTS,
        *,
        trace: Source | None = None,
        metal: Source | None = None,
        roi: Node | None = None,
        progress: Progress = silent,
    ) -> Results:
        """Reconstruct without the metal's artifacts. A `trace` or the `metal` in 3D replaces the search."""
        return wait(operations.correct(scan, settings, trace, metal, roi), progress)

    def correctVolume(
        self,
        volume: Source,
        settings: Settings = _DEFAULTS,
        *,
        metal: Source | None = None,
        roi: Node | None = None,
        progress: Progress = silent,
    ) -> Results:
        """Reduce the artifacts in a reconstructed volume, on its own grid or the part of it in `roi`."""
        return wait(operations.correctVolume(volume, settings, metal, roi), progress)

    def reconstruct(
        self,
        scan: Source,
        settings: Settings = _DEFAULTS,
        *,
        roi: Node | None = None,
        progress: Progress = silent,
    ) -> Node:
        """An uncorrected volume in HU. `roi` is a Markups ROI."""
        return wait(operations.reconstruct(scan, settings, roi), progress)

    def segment(self, scan: Source, settings: Settings = _DEFAULTS, *, progress: Progress = silent) -> Node:
        """The metal in the views, as a segmentation whose reference volume is the projections."""
        return wait(operations.segment(scan, settings), progress)

    def inpaint(
        self, scan: Source, trace: Source, settings: Settings = _DEFAULTS, *, progress: Progress = silent
    ) -> Node:
        """The line integrals with exactly the trace filled in, as a volume."""
        return wait(operations.inpaint(scan, trace, settings), progress)

    def describe(self, source: Source, settings: Settings = _DEFAULTS) -> dict[str, Any]:
        """What `cbctmar info` says: the "kind" of input, its geometry and what is "missing"."""
        return wait(operations.describe(source, settings))

    def exportDicom(self, volume: Node, folder: PathLike, *, progress: Progress = silent) -> Path:
        """Write a derived CT series into a new or empty folder, in the study that the input came from.

        A corrected volume's metal goes beside the folder, as the DICOM segmentation FOLDER-metal.dcm.
        """
        return wait(exports.exportDicom(volume, folder), progress).series

    def addToDatabase(self, volume: Node, *, progress: Progress = silent) -> None:
        """Put the same files into Slicer's DICOM database."""
        wait(exports.addToDatabase(volume), progress)

    def makeModels(
        self,
        results: Results,
        folder: PathLike,
        *,
        boneLevel: float | None = None,
        progress: Progress = silent,
    ) -> dict[str, Node]:
        """Write the surfaces as STL into a new or empty folder, and return the models "bone" and "metal"."""
        return wait(exports.makeModels(results, folder, boneLevel), progress)

    def loadSample(self, *, progress: Progress = silent) -> tuple[Node, Settings]:
        """A simulated limb with a plate and screws: its projections, and settings with its geometry."""
        projections, geometry = wait(operations.sample(), progress)
        return projections, Settings(geometry=geometry)

    def show(self, results: Results) -> None:
        """Lay the results out as the panel does. Without a main window this does nothing."""
        views.showResults(results)

    def isReady(self) -> bool:
        """Whether the worker has its packages, or another Python is chosen."""
        return installer.isReady()

    def install(self, *, gpu: bool = False, varian: bool = False, progress: Progress = silent) -> None:
        """Download the worker's packages, without asking.

        `gpu` adds ASTRA and tomosipo (GPL-3.0), and `varian` adds RTK, for Varian's compressed views.
        """
        wait(installer.install(gpu=gpu, varian=varian), progress)
