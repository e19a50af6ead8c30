"""Each operation as steps: write the nodes out, run the command line, read its files, add the nodes.

Nodes are added in the last step and all at once, so work that ends early leaves the scene as it was.
"""

import json
import logging
import math
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import slicer
from slicer.i18n import tr as _

from cbctmar import __version__
from cbctmar.errors import InputError
from cbctmar.io.choices import SCAN_SETTINGS

from . import images, installer, nodes, table
from .images import Image
from .job import Steps, inBackground
from .nodes import Node, isNode
from .results import Results
from .settings import FIELDS_OF, PathLike, Settings, absolute
from .worker import Worker

Source: TypeAlias = Node | PathLike
"""A volume node, a file or a folder."""

SAMPLE_FILE = f"CBCTMetalMAR-{__version__}-sample/projections.nrrd"
"""In Slicer's cache folder."""

_PREVIEW_VOXELS, _REGION_VOXELS = 128, 512
_TRACE_COLOR = (1.0, 0.3, 0.25)
_FILES = {
    "volume": "--output",
    "uncorrected": "--uncorrected",
    "metal": "--metal",
    "uncertainty": "--uncertainty",
    "trace": "--save-trace",
    "projections": "--save-projections",
}

logger = logging.getLogger("CBCTMetalMAR")


def describe(source: Source, settings: Settings) -> Steps[dict[str, Any]]:
    with _Run(source) as run:
        yield from run.stage()
        return (yield from run.describe(settings))


def identify(source: Source, settings: Settings) -> Steps[dict[str, Any]]:
    """As `describe`, but distances left over from an earlier scan do not make a volume pass for one."""
    neutral = replace(settings, geometry=None, sod=None, sdd=None)
    with _Run(source) as run:
        yield from run.stage()
        description = yield from run.describe(neutral)
        if description["kind"] == "scan" and neutral != settings:
            description = yield from run.describe(settings)
        return description


def sampleFiles() -> Steps[tuple[Path, Path]]:
    """The demo's projections and their geometry file. The scan is simulated once, into Slicer's cache."""
    stack = Path(slicer.app.cachePath) / SAMPLE_FILE
    folder, geometry = stack.parent, stack.with_name("scan.toml")
    if not (stack.is_file() and stack.stat().st_size and geometry.is_file()):
        with Worker(installer.interpreter(), folder.parent) as worker:
            yield from worker.cbctmar("demo", "--scan-only", "-o", worker.folder / "demo")
            if folder.exists():
                folder.rename(worker.folder / "pruned")
            (worker.folder / "demo" / "scan").rename(folder)
    return stack, geometry


def sample() -> Steps[tuple[Node, Path]]:
    stack, geometry = yield from sampleFiles()
    (image,) = yield from inBackground(_("Loading the sample"), partial(images.read, stack))
    with nodes.allOrNone():
        return nodes.addVolume("Limb", image, nodes.fullWindow(image)), geometry


def correct(
    scan: Source, settings: Settings, trace: Source | None, metal: Source | None, roi: Node | None
) -> Steps[Results]:
    with _Run(scan, trace, metal) as run:
        yield from run.stage()
        if roi is not None:
            settings = yield from run.within(roi, settings)
        drawn = trace if isNode(trace) and trace.IsA("vtkMRMLSegmentationNode") else None
        projections = (drawn and nodes.referenceOf(drawn)) or run.node
        wanted = ["volume", "uncorrected", "metal", "uncertainty"]
        wanted += ["trace"] * (drawn is None) + ["projections"] * (projections is None)
        found = yield from run.command("correct", settings, {name: _FILES[name] for name in wanted})
        with nodes.allOrNone():
            projections = projections or run.addStack(_("projections"), found["projections"])
            trace = drawn or run.addTrace(found["trace"], projections)
            return replace(
                run.addResults(found, nodes.BONE_WINDOW), trace=trace, projections=projections
            ).linked()


def correctVolume(
    volume: Source, settings: Settings, metal: Source | None, roi: Node | None
) -> Steps[Results]:
    with _Run(volume, None, metal) as run:
        yield from run.stage(metalOn=run.node)
        if metal:
            settings = replace(settings, threshold=None)
        if roi is not None:
            settings = replace(settings, region=tuple(np.concatenate(nodes.boxOf(roi, run.node))))
        wanted = ["volume", "metal", "uncertainty"] + ["uncorrected"] * bool(not run.node or settings.region)
        found = yield from run.command("correct-volume", settings, {name: _FILES[name] for name in wanted})
        with nodes.allOrNone():
            return run.addResults(found, nodes.boneWindow(found["volume"]), like=run.node).linked()


def reconstruct(scan: Source, settings: Settings, roi: Node | None) -> Steps[Node]:
    with _Run(scan) as run:
        yield from run.stage()
        if roi is not None:
            settings = yield from run.within(roi, settings)
        found = yield from run.command("reconstruct", settings, {"volume": "--output"})
        with nodes.allOrNone():
            return run.addVolume(_("uncorrected"), found["volume"], nodes.BONE_WINDOW)


def preview(scan: Source, settings: Settings) -> Steps[tuple[Node, dict[str, Any]]]:
    """The whole field of view in coarse voxels, uncorrected, and the report of what was estimated."""
    with _Run(scan) as run:
        yield from run.stage()
        description = yield from run.describe(settings)
        across = max(description.get("rows", 1), description.get("columns", 1))
        pixel = _pixelAtAxis(description)
        voxel = pixel and pixel * max(across / _PREVIEW_VOXELS, 1)
        # A motion that was fitted to a wrong geometry would hide the double edges that give it away.
        coarse = replace(settings, voxel=voxel, size=None, center=None, motion="off")
        found = yield from run.command("reconstruct", coarse, {"volume": "--output"})
        with nodes.allOrNone():
            return run.addVolume(_("preview"), found["volume"], nodes.BONE_WINDOW), run.report


def segment(scan: Source, settings: Settings) -> Steps[Node]:
    with _Run(scan) as run:
        yield from run.stage()
        wanted = {"trace": "--output"} | ({} if run.node else {"projections": _FILES["projections"]})
        found = yield from run.command("segment", settings, wanted)
        with nodes.allOrNone():
            projections = run.node or run.addStack(_("projections"), found["projections"])
            return run.addTrace(found["trace"], projections)


def inpaint(scan: Source, trace: Source, settings: Settings) -> Steps[Node]:
    with _Run(scan, trace) as run:
        yield from run.stage()
        found = yield from run.command("inpaint", settings, {"stack": "--output"})
        with nodes.allOrNone():
            filled = run.addStack(_("inpainted"), found["stack"])
            if run.node:
                filled.CopyOrientation(run.node)
            return filled


class _Run(Worker):
    """A worker for one input, which also names and labels the nodes that are made from it."""

    def __init__(self, source: Source, trace: Source | None = None, metal: Source | None = None) -> None:
        if not source:
            raise InputError(_("Choose an input first."))
        self.node = source if isNode(source) else None
        self.name = self.node.GetName() if self.node else _nameOf(absolute(source))
        self.dicomSource = nodes.dicomSourceOf(self.node) if self.node else None
        self.report: dict[str, Any] = {}
        self._trace, self._metal = trace, metal
        self._nodes = [given for given in (source, trace, metal) if isNode(given)]
        super().__init__(installer.interpreter())
        self.path = self.folder / "input.nrrd" if self.node else absolute(source)

    def __enter__(self) -> "_Run":
        return self

    def stage(self, metalOn: Node | None = None) -> Steps[None]:
        """Write the inputs that are nodes: the metal on the voxels of `metalOn`, or where it was drawn."""
        writers = [nodes.volumeWriter(self.node, self.path)] if self.node else []
        if isNode(self._trace):
            path = self.folder / "given-trace.nrrd"
            writers.append(nodes.traceWriter(self._trace, self.node, path))
            self._trace = path
        if isNode(metal := self._metal):
            self._metal = self.folder / "given-metal.nrrd"
            drawnOn = nodes.referenceOf(metal) if metal.IsA("vtkMRMLSegmentationNode") else None
            writers.append(nodes.maskWriter(metal, metalOn or drawnOn, self._metal))
        if writers:
            yield from inBackground(_("Preparing the input"), *writers)

    def describe(self, settings: Settings) -> Steps[dict[str, Any]]:
        return self.cbctmar("info", self.path, "--json", *settings.flags((*SCAN_SETTINGS, "series")))

    def within(self, roi: Node, settings: Settings) -> Steps[Settings]:
        """The settings with the grid that covers a region of interest."""
        center, extent = nodes.boxOf(roi)
        voxel = settings.voxel
        if voxel is None and (pixel := _pixelAtAxis((yield from self.describe(settings)))):
            voxel = max(pixel, max(extent) / _REGION_VOXELS)
        if not voxel or voxel < 0:
            return settings  # The command says what is wrong.
        x, y, z = (math.ceil(round(length / voxel, 6)) for length in extent)
        return replace(settings, voxel=voxel, size=(x, y, z), center=tuple(center))

    def command(self, name: str, settings: Settings, outputs: dict[str, str]) -> Steps[dict[str, Image]]:
        """Run a command and read its images. `outputs` gives the option that asks for each."""
        # As NRRD the trace would be compressed, which takes seconds.
        paths = {key: self.folder / f"{key}.{'npy' if key == 'trace' else 'nrrd'}" for key in outputs}
        report = self.folder / "report.json"
        words = [f"{option}={paths[key]}" for key, option in outputs.items()]
        words += [f"--trace={absolute(self._trace)}"] if self._trace else []
        words += [f"--given-metal={absolute(self._metal)}"] if self._metal else []
        flags = settings.flags(FIELDS_OF[name])
        printed = yield from self.cbctmar(name, self.path, f"--report={report}", *words, *flags)
        self.dicomSource = printed.get("source") or self.dicomSource
        self.report = json.loads(report.read_bytes())
        for sentence in self.report["warnings"]:
            logger.warning(sentence)
        readers = [
            partial(images.readMask if key in ("metal", "trace") else images.read, path)
            for key, path in paths.items()
        ]
        found = yield from inBackground(_("Loading the results"), *readers)
        if not all(map(slicer.mrmlScene.IsNodePresent, self._nodes)):
            raise InputError(_("The input was removed from the scene during the work."))
        return dict(zip(paths, found, strict=True))

    def addVolume(self, role: str, image: Image, window: tuple[float, float]) -> Node:
        volume = nodes.addVolume(f"{self.name} {role}", image, window)
        volume.SetAttribute(nodes.DICOM_SOURCE, self.dicomSource)
        return volume

    def addStack(self, role: str, image: Image) -> Node:
        return nodes.addVolume(f"{self.name} {role}", image, nodes.fullWindow(image))

    def addTrace(self, mask: Image, projections: Node) -> Node:
        name = f"{self.name} {_('trace')}"
        trace = nodes.addSegmentation(name, mask, projections, _("Trace"), _TRACE_COLOR)
        trace.GetDisplayNode().SetVisibility3D(False)
        return trace

    def addResults(
        self, found: dict[str, Image], window: tuple[float, float], like: Node | None = None
    ) -> Results:
        """`like` is the volume that was corrected, whose transform the results take."""
        titles = {"volume": _("corrected"), "uncorrected": _("uncorrected"), "uncertainty": _("uncertainty")}
        added = {
            key: self.addVolume(title, found[key], window) for key, title in titles.items() if key in found
        }
        if like is not None:
            for node in added.values():
                node.SetAndObserveTransformNodeID(like.GetTransformNodeID())
                if "uncorrected" not in found:
                    node.CopyOrientation(like)
        nodes.styleUncertainty(added["uncertainty"])
        volume, name = added["volume"], f"{self.name} {_('metal')}"
        metal = nodes.addSegmentation(name, found["metal"], volume, _("Metal"), nodes.METAL_COLOR)
        metal.CreateClosedSurfaceRepresentation()
        metal.GetDisplayNode().SetVisibility2DFill(False)
        return Results(
            volume=volume,
            uncorrected=added.get("uncorrected", like),
            uncertainty=added["uncertainty"],
            metal=metal,
            table=table.addTable(f"{self.name} {_('report')}", self.report, volume),
            report=self.report,
        )


def _nameOf(path: Path) -> str:
    if path.name.lower() == "scan.toml":
        return path.parent.name
    return path.name if path.is_dir() else re.sub(r"(?i)\.[a-z]+(\.gz)?$", "", path.name)


def _pixelAtAxis(description: dict[str, Any]) -> float | None:
    """None while the geometry is incomplete."""
    geometry = description.get("geometry")
    return min(geometry["pixel_mm"]) * geometry["sod_mm"] / geometry["sdd_mm"] if geometry else None
