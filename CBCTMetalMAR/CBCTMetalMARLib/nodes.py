"""Images into MRML nodes, and nodes into files."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import product
from pathlib import Path
from typing import TypeAlias, TypeGuard

import numpy as np
import slicer
import vtk
from slicer.i18n import tr as _

from cbctmar.errors import InputError

from . import images
from .images import Image

Node: TypeAlias = slicer.vtkMRMLNode

BONE_WINDOW, SOFT_WINDOW = (-500.0, 1500.0), (-160.0, 240.0)
UNCERTAIN_HU = (100.0, 500.0)
"""The overlay starts where an error could hide the contrast between fat and muscle."""
METAL_COLOR = (1.0, 0.75, 0.15)
DICOM_SOURCE = "CBCTMetalMAR.DicomSource"
"""The attribute that names a DICOM file of the scan, whose patient and study an export joins."""
OVERLAY = "CBCTMetalMAR.Overlay"
"""The attribute that marks the module's segmentations and models."""

_FLIP = (-1, -1, 1)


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
    node = add("vtkMRMLScalarVolumeNode", name)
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
    node = add("vtkMRMLSegmentationNode", name)
    node.SetAttribute(OVERLAY, "true")
    node.SetAndObserveTransformNodeID(reference.GetTransformNodeID())
    node.SetReferenceImageGeometryParameterFromVolumeNode(reference)
    node.CreateDefaultDisplayNodes()
    labelmap = slicer.vtkOrientedImageData()
    labelmap.ShallowCopy(mask.data)
    labelmap.SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(_ijkToRas(reference)))
    node.AddSegmentFromBinaryLabelmapRepresentation(labelmap, segment, list(color))
    return node


def addModel(name: str, file: Path, volume: Node, color: tuple[float, ...]) -> Node:
    """An STL file of something in `volume`, moved as the volume is."""
    node = slicer.modules.models.logic().AddModel(str(file), slicer.vtkMRMLStorageNode.CoordinateSystemLPS)
    if node is None:
        raise OSError(_("Slicer cannot read {file}.").format(file=file))
    node.SetName(_uniqueName(name))
    node.SetAttribute(OVERLAY, "true")
    node.GetDisplayNode().SetColor(*color)
    transform = volume.GetParentTransformNode()
    # The DICOM module's transform puts uneven slices where they were, as the file has them already.
    if (
        transform
        and transform.IsA("vtkMRMLGridTransformNode")
        and "acquisition transform" in transform.GetName()
    ):
        transform = transform.GetParentTransformNode()
    node.SetAndObserveTransformNodeID(transform.GetID() if transform else None)
    return node


def addDifference(name: str, after: Node, before: Node, reach: float) -> Node:
    """`after` less `before`, on the same voxels, shown from `-reach` to `reach`."""
    new, old = map(slicer.util.arrayFromVolume, (after, before))
    if new.shape != old.shape:
        raise InputError(_("The volumes before and after no longer have the same voxels."))
    image = Image(
        images.allocate([(0, n - 1) for n in new.shape[::-1]], np.dtype(np.float32)), _ijkToRas(after)
    )
    np.subtract(new, old, out=image.voxels, dtype=np.float32)
    node = addVolume(name, image, (-reach, reach))
    node.SetAndObserveTransformNodeID(after.GetTransformNodeID())
    return node


def styleUncertainty(volume: Node) -> None:
    """Clear where the error is small, and from red to yellow above that."""
    setWindow(volume, UNCERTAIN_HU)
    display = volume.GetDisplayNode()
    display.SetAndObserveColorNodeID("vtkMRMLColorTableNodeIron")
    display.SetThreshold(UNCERTAIN_HU[0], np.iinfo(np.int16).max)
    display.SetApplyThreshold(True)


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
    """As `maskWriter`, on the voxels of the projections that the trace was drawn on."""
    if not trace.IsA("vtkMRMLSegmentationNode"):
        return volumeWriter(trace, path)
    reference = referenceOf(trace) or projections
    if reference is None or reference.GetImageData() is None:
        raise InputError(_("The projections that the trace was drawn on are no longer in the scene."))
    return maskWriter(trace, reference, path)


def maskWriter(mask: Node, reference: Node | None, path: Path) -> Callable[[], None]:
    """As `volumeWriter`, for all the segments of a segmentation on the voxels of a volume."""
    if not mask.IsA("vtkMRMLSegmentationNode"):
        return volumeWriter(mask, path)
    if reference is None or reference.GetImageData() is None:
        raise InputError(_("The volume that the metal was drawn on is no longer in the scene."))
    merged = slicer.vtkOrientedImageData()
    if mask.GetSegmentation().GetNumberOfSegments():
        mask.CreateBinaryLabelmapRepresentation()
        slicer.vtkSlicerSegmentationsModuleLogic.GenerateMergedLabelmapInReferenceGeometry(
            mask, reference, None, slicer.vtkSegmentation.EXTENT_UNION_OF_EFFECTIVE_SEGMENTS, merged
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


def boxOf(roi: Node, volume: Node | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The centre in LPS and the size of the upright box round a region of interest, in mm.

    With a `volume`, they are in its own coordinates, before any transform.
    """
    bounds = [0.0] * 6
    roi.GetRASBounds(bounds)
    ends = np.reshape(bounds, (3, 2))
    if not roi.GetNumberOfDefinedControlPoints() or not (ends[:, 1] > ends[:, 0]).all():
        raise InputError(_("The region of interest is empty: create a new one, or choose none."))
    back = _between(None, volume.GetParentTransformNode() if volume else None)
    corners = np.array([back.TransformPoint(corner) for corner in product(*ends.tolist())])
    low, high = corners.min(axis=0), corners.max(axis=0)
    return (low + high) / 2 * _FLIP, high - low


def inWorld(volume: Node, lps: Sequence[float]) -> np.ndarray:
    """Where a point in the volume's own LPS coordinates is seen, in RAS."""
    forth = _between(volume.GetParentTransformNode(), None)
    return np.array(forth.TransformPoint(np.multiply(lps, _FLIP).tolist()))


def add(className: str, name: str) -> Node:
    return slicer.mrmlScene.AddNewNodeByClass(className, _uniqueName(name))


def _uniqueName(name: str) -> str:
    # Slicer 5.12 names a node's file after it, and cannot open a scene that has a file with & in its name.
    return slicer.mrmlScene.GenerateUniqueName(name.replace("&", "+"))


def _between(source: Node | None, target: Node | None) -> vtk.vtkGeneralTransform:
    """From the coordinates under one transform node to those under another. None is the world."""
    transform = vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(source, target, transform)
    return transform


def _ijkToRas(volume: Node) -> np.ndarray:
    matrix = vtk.vtkMatrix4x4()
    volume.GetIJKToRASMatrix(matrix)
    return slicer.util.arrayFromVTKMatrix(matrix)
