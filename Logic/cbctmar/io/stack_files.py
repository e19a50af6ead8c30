"""One file of one or many images: MetaImage, NRRD, NIfTI, NPY, TIFF, PNG, JPEG or BMP."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..runtime.limits import check_scan_size
from ..runtime.progress import Progress
from .acquisition import Views
from .image_headers import IMAGE_FORMATS, Storage, storage_of
from .loading import READING, Shape, allocate, decoding, plain_view, views_by_number

PICTURES = (".png", ".jpg", ".jpeg", ".bmp")
TIFFS = (".tif", ".tiff")
SUFFIXES = (*IMAGE_FORMATS, ".npy", *TIFFS, *PICTURES)

_BIG_ENDIAN = re.compile(rb"^(endian: *big|\w*ByteOrderMSB *= *[t1])", re.IGNORECASE | re.MULTILINE)


def suffix_of(path: Path) -> str | None:
    """The file's extension in lower case, if it is one of an image."""
    return next((suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix)), None)


def open_file(path: Path, dtype: type = np.float32) -> Views:
    """Read the header. `load` then gives a new array of `dtype`; colour becomes grey."""
    suffix = suffix_of(path)
    if suffix is None:
        raise InputError(f"'{path.name}' is not of a known format ({', '.join(SUFFIXES)}).")
    openers = {".npy": _open_npy} | dict.fromkeys(TIFFS, _open_tiff) | dict.fromkeys(PICTURES, _open_picture)
    with decoding(path):
        return openers.get(suffix, _open_itk)(path, dtype)


def _stack_shape(path: Path, shape: tuple[int, ...], dtype: np.dtype) -> Shape:
    sides = [int(n) for n in shape if len(shape) <= 3 or n != 1]
    if len(sides) not in (2, 3) or dtype.kind not in "buif":
        raise InputError(
            f"'{path.name}' holds {' x '.join(map(str, shape)) or 1} values of type {dtype}, "
            "not real numbers as [view, row, column]."
        )
    views, rows, columns = [1, *sides][-3:]
    check_scan_size((views, rows, columns))
    return views, rows, columns


def _grey(image: np.ndarray) -> np.ndarray:
    """The mean of red, green and blue along the last axis, without alpha."""
    return image[..., : 3 if image.shape[-1] >= 3 else 1].mean(axis=-1, dtype=np.float32).round()


def _whole(path: Path, shape: Shape, read: Callable[[], np.ndarray], stored: np.dtype, dtype: type) -> Views:
    """Views that can be decoded only all at once, as `stored`."""

    def load(progress: Progress) -> np.ndarray:
        views = allocate(shape, dtype, stored.itemsize)
        with decoding(path):
            views[:] = read().reshape(shape)
        progress(READING, 1.0)
        return views

    return Views(shape, load, (path,))


def _plain(path: Path, offset: int, stored: np.dtype, shape: Shape, dtype: type) -> Views:
    return views_by_number([path], shape, partial(plain_view, path, offset, stored, shape[1:]), dtype)


def _open_npy(path: Path, dtype: type) -> Views:
    mapped = np.load(path, mmap_mode="r", allow_pickle=False)
    shape = _stack_shape(path, mapped.shape, mapped.dtype)
    if mapped.flags.c_contiguous:
        return _plain(path, mapped.offset, mapped.dtype, shape, dtype)
    return _whole(path, shape, lambda: np.load(path, mmap_mode="r"), mapped.dtype, dtype)


def _open_itk(path: Path, dtype: type) -> Views:
    from .image_files import read_header, read_voxels, voxel_type

    header, storage = read_header(path), storage_of(path)
    if header.GetNumberOfComponents() > 1:
        raise InputError(f"'{path.name}' has several values in each pixel, but a view has one.")
    stored = voxel_type(header)
    shape = _stack_shape(path, header.GetSize()[::-1], stored)
    data = storage.file or path
    is_nifti = header.GetImageIO() == "NiftiImageIO"
    if not is_nifti and (plain := _plain_type(path, storage, stored, shape)) is not None:
        views = _plain(data, storage.start, plain, shape, dtype)
    else:
        views = _whole(path, shape, partial(read_voxels, path), stored, dtype)
        views = replace(views, read=partial(read_voxels, path) if is_nifti else None)
    views = replace(views, files=tuple(dict.fromkeys((path, data))))
    pixel, origin = header.GetSpacing()[:2], header.GetOrigin()[:2]
    if pixel == (1, 1) and origin == (0, 0):  # What a writer puts there when it is told nothing.
        return views
    direction = np.reshape(header.GetDirection(), (header.GetDimension(), -1))[:2, :2]
    return replace(views, pixel=pixel, origin=origin, direction=tuple(direction.ravel().tolist()))


def _plain_type(path: Path, storage: Storage, stored: np.dtype, shape: tuple[int, ...]) -> np.dtype | None:
    """The pixels' type with its byte order, if their file holds them as they are and nothing after them."""
    length = storage.start + math.prod(shape) * stored.itemsize
    if storage.encoding != "raw" or storage.file is None or storage.file.stat().st_size != length:
        return None
    with path.open("rb") as file:
        return stored.newbyteorder(">" if _BIG_ENDIAN.search(file.read(storage.start or -1)) else "<")


def _open_tiff(path: Path, dtype: type) -> Views:
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        page, series = tiff.pages.first, tiff.series[0]
        stored = np.dtype(page.dtype).newbyteorder(tiff.byteorder)
        colour = page.samplesperpixel > 1 and page.axes.endswith("S")
        sides = series.shape if len(tiff.series) == 1 else (len(tiff.pages), *page.shape)
        if len(tiff.series) > 1 and any(other.shape != page.shape for other in tiff.pages):
            raise InputError(f"The pages of '{path.name}' are not all of one size.")
        shape = _stack_shape(path, sides[:-1] if colour else sides, stored)
        # tifffile only logs a chain of pages that breaks off, and returns those before the break.
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        if tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
            raise EOFError
        if not colour and (tiff.imagej_metadata or {}).get("images", 1) > shape[0]:
            raise EOFError
        offset = series.dataoffset if len(tiff.series) == 1 and not colour else None
        # tifffile needs the large imagecodecs package for LZW and JPEG; Pillow has both built in.
        built_in = page.compression in (1, 8, 32773, 32946) and page.predictor != 3

    if offset is not None:
        if path.stat().st_size < offset + math.prod(shape) * stored.itemsize:
            raise EOFError
        return _plain(path, offset, stored, shape, dtype)
    if not built_in:
        return _open_picture(path, dtype)

    def read() -> np.ndarray:
        pages = tifffile.imread(path, key=slice(None))
        return _grey(pages) if colour else pages

    return _whole(path, shape, read, stored, dtype)


def _open_picture(path: Path, dtype: type) -> Views:
    from PIL import Image

    with Image.open(path) as image:
        frames = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
        shape = _stack_shape(path, (frames, image.height, image.width), np.dtype(np.uint8))

    def read(index: int) -> np.ndarray:
        with Image.open(path) as image:
            image.seek(index)
            grey = image.mode in ("L", "F") or image.mode.startswith("I")
            return np.asarray(image if grey else image.convert("L"))

    return views_by_number([path], shape, read, dtype)
