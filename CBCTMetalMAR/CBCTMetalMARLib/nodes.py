"""Images into MRML nodes, and nodes into files."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, TypeGuard

import numpy as np
import slicer
import vtk
from slicer.i18n import tr as _

from cbctmar.errors import InputError

from . import images
from .images import Image

Node: TypeAlias = slicer.vtkMRMLNode

BONE_WINDOW = (-500.0, 1500.0)
DICOM_SOURCE = "CBCTMetalMAR.DicomSource"
"""The attribute that names a DICOM file of the scan, whose patient and study an export joins."""
OVERLAY = "CBCTMetalMAR.Overlay"
"""The attribute that marks the module's segmentations."""


def isNode(value: object) -> TypeGuard[Node]:
    return isinstance(value, slicer.vtkMRMLNode)


@contextmanager
def allOrNone() -> Iterator[None]:
    """If the block fails, remove the nodes that it added."""
    scene, added = slicer.mrmlScene, []

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def note(caller: object, event: str, node: Node) -> None:
        added.append(node)

    observer = scene.AddObserver(slicer.vtkMRMLScene.NodeAddedEvent, note)
    try:
        yield
    except BaseException:
        for node in reversed(added):
            if scene.IsNodePresent(node) and not node.IsSingleton():
                scene.RemoveNode(node)
        raise
    finally:
        scene.RemoveObserver(observer)


def addVolume(name: str, image: Image, window: tuple[float, float]) -> Node:
    node = _add("vtkMRMLScalarVolumeNode", name)
    node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(image.ijkToRas))
    node.CreateDefaultDisplayNodes()
    setWindow(node, window)  # before the voxels, or Slicer would first make a histogram of them all
    node.SetAndObserveImageData(image.data)
    for key, text in image.metadata.items():
        node.SetAttribute(key, text)
    return node


def setWindow(volume: Node, window: tuple[float, float]) -> None:
    volume.CreateDefaultDisplayNodes()
    volume.GetDisplayNode().SetAutoWindowLevel(False)
    volume.GetDisplayNode().SetWindowLevelMinMax(*window)


def boneWindow(image: Image) -> tuple[float, float]:
    """The bone window, unless there is no air below 0 to show that the values are HU."""
    low, high = fullWindow(image)
    return BONE_WINDOW if low < 0 else (low, high)


def fullWindow(image: Image) -> tuple[float, float]:
    voxels = image.voxels
    low, high = np.nanpercentile(voxels[tuple(slice(0, n, n // 40 + 1) for n in voxels.shape)], (0.5, 99.5))
    return float(low), float(high)


def addSegmentation(name: str, mask: Image, reference: Node, segment: str, color: tuple[float, ...]) -> Node:
    """One segment on the voxels of `reference`."""
    node = _add("vtkMRMLSegmentationNode", name)
    node.SetAttribute(OVERLAY, "true")
    node.SetAndObserveTransformNodeID(reference.GetTransformNodeID())
    node.SetReferenceImageGeometryParameterFromVolumeNode(reference)
    node.CreateDefaultDisplayNodes()
    labelmap = slicer.vtkOrientedImageData()
    labelmap.ShallowCopy(mask.data)
    labelmap.SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(_ijkToRas(reference)))
    node.AddSegmentFromBinaryLabelmapRepresentation(labelmap, segment, list(color))
    return node


def addTable(name: str, report: Mapping[str, Any]) -> Node:
    """A row for each value of the report, warnings first."""
    node = _add("vtkMRMLTableNode", name)
    rows = list(_rows({"warnings": [], **report}))
    for index, title in enumerate((_("Item"), _("Value"))):
        column = vtk.vtkStringArray()
        column.SetName(title)
        for row in rows:
            column.InsertNextValue(row[index])
        node.AddColumn(column)
    node.SetUseColumnTitleAsColumnHeader(True)
    node.SetLocked(True)
    return node


def referenceOf(segmentation: Node) -> Node | None:
    """The volume that a segmentation was drawn on."""
    return segmentation.GetNodeReference(segmentation.GetReferenceImageGeometryReferenceRole())


def volumeWriter(volume: Node, path: Path) -> Callable[[], None]:
    """A task for another thread that writes the volume, in its own coordinates, before any transform."""
    data = volume.GetImageData() if volume.IsA("vtkMRMLScalarVolumeNode") else None
    if data is None or data.GetNumberOfPoints() == 0 or data.GetNumberOfScalarComponents() != 1:
        raise InputError(_("{name} is empty or is not a grey-value volume.").format(name=volume.GetName()))
    keys = [key for key in volume.GetAttributeNames() if key.startswith(images.METADATA_PREFIX)]
    metadata = {key: volume.GetAttribute(key) for key in keys}
    image = Image(data, _ijkToRas(volume))
    return partial(images.write, image.voxels, image.ijkToRas, metadata, path)


def traceWriter(trace: Node, projections: Node | None, path: Path) -> Callable[[], None]:
    """As `volumeWriter`, for all the segments of a segmentation on the voxels of the projections."""
    if not trace.IsA("vtkMRMLSegmentationNode"):
        return volumeWriter(trace, path)
    reference = referenceOf(trace) or projections
    if reference is None or reference.GetImageData() is None:
        raise InputError(_("The projections that the trace was drawn on are no longer in the scene."))
    merged = slicer.vtkOrientedImageData()
    if trace.GetSegmentation().GetNumberOfSegments():
        trace.CreateBinaryLabelmapRepresentation()
        slicer.vtkSlicerSegmentationsModuleLogic.GenerateMergedLabelmapInReferenceGeometry(
            trace, reference, None, slicer.vtkSegmentation.EXTENT_UNION_OF_EFFECTIVE_SEGMENTS, merged
        )
    shape, ijkToRas = reference.GetImageData().GetDimensions()[::-1], _ijkToRas(reference)

    def write() -> None:
        voxels = np.zeros(shape, np.uint8)
        if not merged.IsEmpty():
            first = np.array(merged.GetExtent()[-2::-2])
            marked = Image(merged, ijkToRas).voxels
            low, high = np.clip(first, 0, shape), np.clip(first + marked.shape, 0, shape)
            part = marked[tuple(map(slice, low - first, high - first))]
            voxels[tuple(map(slice, low, high))] = part != 0
        images.write(voxels, ijkToRas, {}, path)

    return write


def dicomSourceOf(volume: Node) -> str | None:
    """A DICOM file that the volume came from, through this module, the DICOM database or Add Data."""
    if source := volume.GetAttribute(DICOM_SOURCE):
        return source
    if instances := (volume.GetAttribute("DICOM.instanceUIDs") or "").split():
        database = getattr(slicer, "dicomDatabase", None)
        if database and (source := database.fileForInstance(instances[0])):
            return source
    storage = volume.GetStorageNode()
    if storage and storage.GetFileName() and Path(storage.GetFileName()).is_file():
        from pydicom.misc import is_dicom

        return storage.GetFileName() if is_dicom(storage.GetFileName()) else None
    return None


def boxOf(roi: Node) -> tuple[np.ndarray, np.ndarray]:
    """The centre in LPS and the size of the upright box round a region of interest, in mm."""
    bounds = [0.0] * 6
    roi.GetRASBounds(bounds)
    low, high = np.reshape(bounds, (3, 2)).T
    if not roi.GetNumberOfDefinedControlPoints() or not (high > low).all():
        raise InputError(_("The region of interest is empty: create a new one, or choose none."))
    return (low + high) / 2 * (-1, -1, 1), high - low


def _add(className: str, name: str) -> Node:
    # Slicer 5.12 names a node's file after it, and cannot open a scene that has a file with & in its name.
    unique = slicer.mrmlScene.GenerateUniqueName(name.replace("&", "+"))
    return slicer.mrmlScene.AddNewNodeByClass(className, unique)


def _ijkToRas(volume: Node) -> np.ndarray:
    matrix = vtk.vtkMatrix4x4()
    volume.GetIJKToRASMatrix(matrix)
    return slicer.util.arrayFromVTKMatrix(matrix)


def _rows(report: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in report.items():
        label = prefix + key.replace("_", " ")
        if isinstance(value, Mapping):
            yield from _rows(value, f"{label}: ")
        elif key == "warnings":
            yield from ((_("warning"), sentence) for sentence in value)
        elif value is not None:
            yield label, _text(value)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    if isinstance(value, float) and math.isfinite(value):
        return f"{value:.6g}"
    return value if isinstance(value, str) else json.dumps(value)
