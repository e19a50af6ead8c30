"""What all readers of views share: one array that is filled view by view, and errors that name the file."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ..errors import Cancelled, InputError
from ..runtime.limits import check_memory, check_scan_size
from ..runtime.progress import Progress, run_threaded
from .acquisition import Views

READING = "Reading the views"

Shape = tuple[int, int, int]


def allocate(shape: Shape, dtype: type, spare_bytes: int = 0) -> np.ndarray:
    """An empty array for a scan, if it fits with `spare_bytes` more for each pixel."""
    nbytes = math.prod(shape) * (np.dtype(dtype).itemsize + spare_bytes)
    if nbytes > 2**27:  # Asking the system takes longer than reading one view.
        check_memory(nbytes, "bin the views or use fewer of them")
    return np.empty(shape, dtype)


def views_by_number(
    files: Sequence[Path], shape: Shape, read: Callable[[int], np.ndarray], dtype: type
) -> Views:
    """Views that `read` gives one at a time, in any order and on several threads."""
    check_scan_size(shape)

    def load(progress: Progress) -> np.ndarray:
        views = allocate(shape, dtype)

        def place(index: int) -> None:
            with decoding(files[index] if len(files) == len(views) else files[0]):
                views[index] = read(index)

        if len(views) == 1:  # One file of a folder, whose reader has the threads already.
            place(0)
        else:
            run_threaded(place, range(len(views)), READING, progress)
        return views

    return Views(shape, load, tuple(files), read=read)


def views_of(
    files: Sequence[Path],
    shape: Shape,
    frames: Callable[[], Iterable[np.ndarray]],
    pixel: tuple[float, float] | None = None,
) -> Views:
    """Views that `frames` yields in order. With a `pixel` size, they are centred on their detector."""
    check_scan_size(shape)

    def load(progress: Progress) -> np.ndarray:
        views = allocate(shape, np.float32)
        for index, frame in enumerate(frames()):
            views[index] = frame
            progress(READING, (index + 1) / len(views))
        return views

    origin = pixel and (-(shape[2] - 1) / 2 * pixel[0], -(shape[1] - 1) / 2 * pixel[1])
    return Views(shape, load, tuple(files), pixel, origin)


def plain_view(path: Path, offset: int, stored: np.dtype, shape: Sequence[int], index: int) -> np.ndarray:
    """One of the uncompressed views of (rows, columns) that follow each other from byte `offset`."""
    count = math.prod(shape)
    return np.fromfile(path, stored, count, offset=offset + index * count * stored.itemsize).reshape(shape)


def common_shape(files: Sequence[Path], shapes: Sequence[tuple[int, int]]) -> tuple[int, int]:
    """The (rows, columns) that all the files must share."""
    usual = Counter(shapes).most_common(1)[0][0]
    for file, shape in zip(files, shapes, strict=True):
        if shape != usual:
            raise InputError(
                f"'{file.name}' has {shape[1]} x {shape[0]} pixels; the others have {usual[1]} x {usual[0]}."
            )
    return usual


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
