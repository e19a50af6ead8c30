"""One file of one or many images: MetaImage, NRRD, NIfTI, NPY, TIFF, PNG, JPEG or BMP."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ..errors import Cancelled, InputError
from ..runtime.limits import check_memory, check_scan_size
from ..runtime.progress import Progress, run_threaded, tracked
from .acquisition import Views
from .image_headers import IMAGE_FORMATS, Storage, storage_of

PICTURES = (".png", ".jpg", ".jpeg", ".bmp")
TIFFS = (".tif", ".tiff")
SUFFIXES = (*IMAGE_FORMATS, ".npy", *TIFFS, *PICTURES)
READING = "Reading the views"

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


def allocate(shape: tuple[int, int, int], dtype: type) -> np.ndarray:
    """An empty array for a scan, if it fits."""
    _check_fits(math.prod(shape) * np.dtype(dtype).itemsize)
    return np.empty(shape, dtype)


def _check_fits(nbytes: int) -> None:
    if nbytes > 2**27:  # Asking the system takes longer than reading one view.
        check_memory(nbytes, "bin the views or use fewer of them")


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Name the file when a decoder fails. On damaged files they raise exceptions of any type."""
    try:
        yield
    except (InputError, Cancelled, MemoryError):
        raise
    except (PermissionError, FileNotFoundError) as error:
        raise InputError(f"'{path}' cannot be read: {error.strerror}.") from error
    except Exception as error:
        raise InputError(f"'{path.name}' is truncated, damaged or not what its name says.") from error


def _stack_shape(path: Path, shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, int, int]:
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


def _load_whole(
    path: Path, read: Callable[[], np.ndarray], shape: tuple[int, int, int], dtype: type, progress: Progress
) -> np.ndarray:
    views = allocate(shape, dtype)
    with decoding(path):
        views[:] = read().reshape(shape)
    progress(READING, 1.0)
    return views


def _load_plain(
    path: Path, offset: int, stored: np.dtype, shape: tuple[int, int, int], dtype: type, progress: Progress
) -> np.ndarray:
    """Read uncompressed pixels straight into place, so that there is never a second copy."""
    views = allocate(shape, dtype)

    def read(index: int) -> None:
        buffer = views[index] if stored == views.dtype else np.empty(shape[1:], stored)
        with decoding(path), path.open("rb") as file:
            file.seek(offset + index * buffer.nbytes)
            if file.readinto(buffer.view(np.uint8).data) != buffer.nbytes:
                raise EOFError
        if stored != views.dtype:
            views[index] = buffer

    if len(views) == 1:
        read(0)
    else:
        run_threaded(read, range(len(views)), READING, progress)
    return views


def _open_npy(path: Path, dtype: type) -> Views:
    mapped = np.load(path, mmap_mode="r", allow_pickle=False)
    shape = _stack_shape(path, mapped.shape, mapped.dtype)
    if mapped.flags.c_contiguous:
        return Views(shape, partial(_load_plain, path, mapped.offset, mapped.dtype, shape, dtype), (path,))
    return Views(
        shape, partial(_load_whole, path, lambda: np.load(path, mmap_mode="r"), shape, dtype), (path,)
    )


def _open_itk(path: Path, dtype: type) -> Views:
    import SimpleITK as sitk

    from .image_files import read_header, read_image, voxel_type

    header, storage = read_header(path), storage_of(path)
    if header.GetNumberOfComponents() > 1:
        raise InputError(f"'{path.name}' has several values in each pixel, but a view has one.")
    stored = voxel_type(header)
    shape = _stack_shape(path, header.GetSize()[::-1], stored)
    data = storage.file or path
    plain = None if header.GetImageIO() == "NiftiImageIO" else _plain_type(path, storage, stored, shape)

    def load(progress: Progress) -> np.ndarray:
        if plain is not None:
            return _load_plain(data, storage.start, plain, shape, dtype, progress)
        _check_fits(math.prod(shape) * (stored.itemsize + np.dtype(dtype).itemsize))
        image = read_image(header)
        return _load_whole(path, lambda: sitk.GetArrayViewFromImage(image), shape, dtype, progress)

    views = Views(shape, load, tuple(dict.fromkeys((path, data))))
    if plain is not None:
        views = replace(views, mapped=lambda: np.memmap(data, plain, "r", storage.start, shape))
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
        return Views(shape, partial(_load_plain, path, offset, stored, shape, dtype), (path,))
    if not built_in:
        return _open_picture(path, dtype)

    def read() -> np.ndarray:
        pages = tifffile.imread(path, key=slice(None))
        return _grey(pages) if colour else pages

    return Views(shape, partial(_load_whole, path, read, shape, dtype), (path,))


def _open_picture(path: Path, dtype: type) -> Views:
    from PIL import Image

    with Image.open(path) as image:
        frames = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
        shape = _stack_shape(path, (frames, image.height, image.width), np.dtype(np.uint8))

    def load(progress: Progress) -> np.ndarray:
        views = allocate(shape, dtype)
        for index in tracked(range(frames), READING, progress):
            with decoding(path), Image.open(path) as image:
                image.seek(index)
                grey = image.mode in ("L", "F") or image.mode.startswith("I")
                views[index] = np.asarray(image if grey else image.convert("L"))
        return views

    return Views(shape, load, (path,))
