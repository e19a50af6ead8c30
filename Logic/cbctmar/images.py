"""Between arrays on a grid and SimpleITK images."""

import ctypes

import numpy as np
import SimpleITK as sitk

from .grid import Grid


def to_image(array: np.ndarray, grid: Grid) -> sitk.Image:
    """A copy of a [z, y, x] array, placed in space. A boolean array becomes 0 and 1."""
    return _placed(sitk.GetImageFromArray(array.view(np.uint8) if array.dtype == bool else array), grid)


def blank_image(grid: Grid, pixel_type: int = sitk.sitkFloat32) -> sitk.Image:
    """Zeros on a grid, to be filled through `voxels_of`."""
    return _placed(sitk.Image(grid.size, pixel_type), grid)


def voxels_of(image: sitk.Image) -> np.ndarray:
    """The image's own memory as a writable [z, y, x] array, which saves a copy of a large volume."""
    image.MakeUnique()
    view = sitk.GetArrayViewFromImage(image)
    memory = (ctypes.c_byte * view.nbytes).from_address(view.ctypes.data)
    memory.owner = image  # type: ignore[attr-defined]
    return np.frombuffer(memory, view.dtype).reshape(view.shape)


def grid_of(image: sitk.Image) -> Grid:
    """The grid of an image whose axes are LPS's."""
    size, spacing = np.array(image.GetSize()), np.array(image.GetSpacing())
    return Grid.of(size=size, voxel=spacing, center=image.GetOrigin() + (size - 1) / 2 * spacing)


def _placed(image: sitk.Image, grid: Grid) -> sitk.Image:
    image.SetSpacing(grid.spacing)
    image.SetOrigin(grid.origin.tolist())
    return image
