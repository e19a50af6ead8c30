"""Views that are decoded one at a time."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...runtime.limits import check_scan_size
from ...runtime.progress import Progress
from ..acquisition import Views
from ..stack_files import READING, allocate


def views_of(
    files: Sequence[Path],
    shape: tuple[int, int, int],
    frames: Callable[[], Iterable[np.ndarray]],
    pixel: tuple[float, float] | None,
) -> Views:
    """Views centred on their detector, that `frames` yields in order."""
    check_scan_size(shape)

    def load(progress: Progress) -> np.ndarray:
        views = allocate(shape, np.float32)
        for index, frame in enumerate(frames()):
            views[index] = frame
            progress(READING, (index + 1) / len(views))
        return views

    origin = pixel and (-(shape[2] - 1) / 2 * pixel[0], -(shape[1] - 1) / 2 * pixel[1])
    return Views(shape, load, tuple(files), pixel, origin)


def common_shape(files: Sequence[Path], shapes: Sequence[tuple[int, int]]) -> tuple[int, int]:
    """The (rows, columns) that all the files must share."""
    usual = max(set(shapes), key=shapes.count)
    for file, shape in zip(files, shapes, strict=True):
        if shape != usual:
            raise InputError(
                f"{file.name} has {shape[1]} x {shape[0]} pixels; the others have {usual[1]} x {usual[0]}."
            )
    return usual
