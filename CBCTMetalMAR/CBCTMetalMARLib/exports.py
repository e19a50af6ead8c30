"""Taking a result away: DICOM into a folder or Slicer's database, and models as STL."""

import logging
from dataclasses import dataclass
from pathlib import Path

import slicer
from slicer.i18n import tr as _

from cbctmar.errors import InputError

from . import installer, nodes
from .job import Steps, inBackground
from .nodes import Node
from .results import Results, partOf
from .settings import PathLike, absolute
from .worker import Worker, WorkerError

_MODEL_COLORS = {"bone": (0.95, 0.91, 0.8), "metal": nodes.METAL_COLOR}

logger = logging.getLogger("CBCTMetalMAR")


@dataclass(frozen=True)
class Exported:
    """`seg` is the metal's file, which a volume that is no correction does not have."""

    series: Path
    seg: Path | None
    warnings: list[str]


def segBeside(folder: Path) -> Path:
    """Not inside, where a viewer that opens the folder might take it for a slice."""
    return folder.with_name(f"{folder.name}-metal.dcm")


def exportDicom(volume: Node, folder: PathLike) -> Steps[Exported]:
    target = _unused(folder)
    if partOf(volume, "metal") and segBeside(target).exists():
        raise InputError(_("{file} exists: choose another folder.").format(file=segBeside(target)))
    # A scratch folder beside the target, so that a killed export leaves no half of a series there.
    with Worker(installer.interpreter(), target.parent) as writer:
        made = yield from _writeDicom(volume, writer.folder / "series")
        return Exported(
            _moved(made.series, target), made.seg and made.seg.rename(segBeside(target)), made.warnings
        )


def addToDatabase(volume: Node) -> Steps[list[str]]:
    """Copy the series and its SEG into Slicer's DICOM database. Returns the export's warnings."""
    from DICOMLib import DICOMUtils
    from pydicom import dcmread

    database = getattr(slicer, "dicomDatabase", None)
    if not database or not database.isOpen:
        raise InputError(_("Slicer has no DICOM database yet: open the DICOM module once to create it."))
    with Worker(installer.interpreter()) as writer:
        folder = writer.folder / "dicom"
        folder.mkdir()
        made = yield from _writeDicom(volume, folder / "series")
        yield _("Adding to the DICOM database"), None
        DICOMUtils.importDicom(str(folder), database, copyFiles=True)
        # Slicer only logs a file that it could not store.
        stored = database.fileForInstance(
            dcmread(max(made.series.iterdir()), stop_before_pixels=True).SOPInstanceUID
        )
        if not stored or not Path(stored).is_file():
            raise WorkerError(
                _("Slicer could not store the series in its DICOM database; see its error log.")
            )
        return made.warnings


def makeModels(results: Results, folder: PathLike, boneLevel: float | None) -> Steps[dict[str, Node]]:
    """Write bone.stl and metal.stl, and load them. A surface that would be empty is left out."""
    volume, target = results.volume, _unused(folder)
    if results.uncertainty is None:
        raise InputError(_("The uncertainty volume is no longer in the scene: click Apply again."))
    with Worker(installer.interpreter()) as worker, Worker(installer.interpreter(), target.parent) as writer:
        image, mask, errors = (worker.folder / f"{name}.nrrd" for name in ("input", "metal", "uncertainty"))
        yield from inBackground(
            _("Preparing the input"),
            nodes.volumeWriter(volume, image),
            nodes.maskWriter(results.metal, volume, mask),
            nodes.volumeWriter(results.uncertainty, errors),
        )
        words = [f"--given-metal={mask}", f"--uncertainty={errors}", *_like(volume)]
        words += ["--grey-levels", *(f"{results.inGreyLevels(hu):.9f}" for hu in (-1000, 0))]
        words += [] if boneLevel is None else [f"--bone-level={boneLevel}"]
        yield from worker.cbctmar("models", image, "--output", writer.folder / "models", *words)
        _moved(writer.folder / "models", target)
    with nodes.allOrNone():
        files = {name: target / f"{name}.stl" for name in _MODEL_COLORS}
        return {
            name: nodes.addModel(f"{volume.GetName()} {name}", file, volume, _MODEL_COLORS[name])
            for name, file in files.items()
            if file.exists()
        }


def _writeDicom(volume: Node, series: Path) -> Steps[Exported]:
    metal = partOf(volume, "metal")
    with Worker(installer.interpreter()) as worker:
        image, mask = worker.folder / "input.nrrd", worker.folder / "metal.nrrd"
        writers, words = [nodes.volumeWriter(volume, image)], [*_like(volume), "--check-frame"]
        if metal:
            writers.append(nodes.maskWriter(metal, volume, mask))
            words += [f"--given-metal={mask}", f"--seg={segBeside(series)}"]
        yield from inBackground(_("Preparing the input"), *writers)
        printed = yield from worker.cbctmar("convert", image, "--output", series, *words)
    warnings = printed.get("warnings", [])
    for sentence in warnings:
        logger.warning(sentence)
    return Exported(series, segBeside(series) if metal else None, warnings)


def _like(volume: Node) -> list[str]:
    source = nodes.dicomSourceOf(volume)
    return [f"--like={source}"] if source else []


def _unused(folder: PathLike) -> Path:
    target = absolute(folder)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(_("{folder} is in use: choose a new or empty folder.").format(folder=target))
    return target


def _moved(made: Path, target: Path) -> Path:
    if target.exists():
        target.rmdir()
    return made.rename(target)
