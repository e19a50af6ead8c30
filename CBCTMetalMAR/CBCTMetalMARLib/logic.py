"""The module for the Python console: nodes or files in, nodes out, and no widget."""

from pathlib import Path
from typing import Any

from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from cbctmar.runtime.progress import Progress, silent

from . import installer, operations, views
from .job import wait
from .nodes import Node
from .operations import Results, Source
from .parameters import Parameters
from .settings import PathLike, Settings

_DEFAULTS = Settings()


class CBCTMetalMARLogic(ScriptedLoadableModuleLogic):
    """Each call returns when its worker has finished, and lets Slicer handle events meanwhile.

    A `scan`, `volume` or `trace` is a node or a path. Calls add new nodes and change none. They raise
    `InputError` for bad input, `WorkerError` for other failures, and `Cancelled` if the scene closes or
    `progress(step, fraction)` raises it.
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
        roi: Node | None = None,
        progress: Progress = silent,
    ) -> Results:
        """Reconstruct without the metal's artifacts. A `trace` is used instead of finding the metal."""
        return wait(operations.correct(scan, settings, trace, roi), progress)

    def correctVolume(
        self, volume: Source, settings: Settings = _DEFAULTS, *, progress: Progress = silent
    ) -> Results:
        """Reduce the artifacts in a reconstructed volume, on its own grid."""
        return wait(operations.correctVolume(volume, settings), progress)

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
        """Write a derived CT series into a new or empty folder, in the study that the input came from."""
        return wait(operations.exportDicom(volume, folder), progress)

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

    def install(self, *, gpu: bool = False, progress: Progress = silent) -> None:
        """Download the worker's packages, without asking. `gpu` adds ASTRA and tomosipo (GPL-3.0)."""
        wait(installer.install(gpu=gpu), progress)
