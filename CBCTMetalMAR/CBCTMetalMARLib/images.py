"""Voxels between NRRD files and VTK. No function here touches the scene, so any thread may call them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import vtk
from vtk.util import numpy_support

from cbctmar.io.raw_nrrd import write_raw_nrrd

_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
METADATA_PREFIX = "cbctmar."


@dataclass(frozen=True, eq=False)
class Image:
    """The extent of `data` may be a part of the grid that `ijkToRas` places, as a cropped mask's is."""

    data: vtk.vtkImageData
    ijkToRas: np.ndarray
    metadata: Mapping[str, str] = field(default_factory=dict)

    @property
    def voxels(self) -> np.ndarray:
        """A view of the data as [k, j, i]."""
        scalars = numpy_support.vtk_to_numpy(self.data.GetPointData().GetScalars())
        return scalars.reshape(self.data.GetDimensions()[::-1])


def allocate(box: list[tuple[int, int]], dtype: np.dtype) -> vtk.vtkImageData:
    """Unset voxels that run from the first to the last index of each of i, j and k."""
    data = vtk.vtkImageData()
    data.SetExtent(*(int(index) for ends in box for index in ends))
    data.AllocateScalars(numpy_support.get_vtk_array_type(dtype), 1)
    return data


def read(path: Path) -> Image:
    """An NRRD file that the worker wrote. Its voxels go straight into VTK's memory, with no copy."""
    from cbctmar.io.image_files import index_to_lps, read_header, voxel_type
    from cbctmar.io.image_headers import storage_of

    header, storage = read_header(path), storage_of(path)
    keys = [key for key in header.GetMetaDataKeys() if key.startswith(METADATA_PREFIX)]
    data = allocate([(0, n - 1) for n in header.GetSize()], voxel_type(header))
    image = Image(data, _LPS_TO_RAS @ index_to_lps(header), {key: header.GetMetaData(key) for key in keys})
    with path.open("rb") as file:
        file.seek(storage.start)
        if storage.encoding != "raw" or file.readinto(image.voxels.data) != image.voxels.nbytes:
            raise OSError(f"{path.name} does not hold its voxels whole and raw.")
    return image


def readMask(path: Path) -> Image:
    """The part of a 0/1 array or image that is set, which makes a segmentation quick to build and edit.

    It is left unplaced: a mask lies on the voxels of its volume.
    """
    marked: Any = (np.load(path) if path.suffix == ".npy" else read(path).voxels).view(bool)
    slices, plane = marked.any(axis=(1, 2)), marked.any(axis=0)
    found = [np.flatnonzero(line) for line in (plane.any(axis=0), plane.any(axis=1), slices)]
    box = [(at[0], at[-1]) if at.size else (0, 0) for at in found]
    mask = Image(allocate(box, np.dtype(np.uint8)), np.eye(4))
    mask.voxels[...] = marked[tuple(slice(first, last + 1) for first, last in box[::-1])]
    return mask


def write(voxels: np.ndarray, ijkToRas: np.ndarray, metadata: Mapping[str, str], path: Path) -> None:
    """Write [k, j, i] voxels from where they lie. Slicer's own writers would hold up its window."""
    write_raw_nrrd(voxels, _LPS_TO_RAS @ ijkToRas, metadata, path)
