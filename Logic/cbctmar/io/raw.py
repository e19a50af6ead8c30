"""Views with no header, whose size and type the user states."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..runtime.limits import check_scan_size
from .acquisition import Views
from .loading import decoding, plain_view, views_by_number

RAW_SUFFIXES = (".raw", ".bin", ".dat", ".img")

_TYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64")
_LAYOUT = re.compile(rf"(\d{{1,9}}) ?[x×] ?(\d{{1,9}})[ ,:]+({'|'.join(_TYPES)})(?:[ ,:]+(big|little))?")  # noqa: RUF001


def open_raw(paths: Sequence[Path], layout: str, dtype: type = np.float32) -> Views:
    """One file of many views, or one view in each file. `layout` is such as "1024x768:uint16:big"."""
    stated = _LAYOUT.fullmatch(layout.strip().lower())
    if stated is None:
        raise InputError(
            f"'raw' must be the columns, rows and type, such as 1024x768:uint16, not {layout[:40]!r}. The "
            f"types are {', '.join(_TYPES)}; add :big if they are big-endian."
        )
    columns, rows = int(stated[1]), int(stated[2])
    stored = np.dtype(stated[3]).newbyteorder(">" if stated[4] == "big" else "<")
    check_scan_size((len(paths), rows, columns))
    length = rows * columns * stored.itemsize
    for path in paths:
        with decoding(path):
            size = path.stat().st_size
        if size != length and (len(paths) > 1 or size % length or not size):
            raise InputError(
                f"'{path.name}' has {size:,} bytes, but a view of {columns} x {rows} {stated[3]} values "
                f"has {length:,}: check the size and the type, and that the file has no header."
            )
    shape = (len(paths) if len(paths) > 1 else size // length, rows, columns)

    def read(index: int) -> np.ndarray:
        path, place = (paths[index], 0) if len(paths) > 1 else (paths[0], index)
        view = plain_view(path, 0, stored, (rows, columns), place)
        if index == shape[0] // 2:
            _refuse_scrambled(view)
        return view

    return views_by_number(paths, shape, read, dtype)


def _refuse_scrambled(view: np.ndarray) -> None:
    """Refuse the two mistakes that leave the file's length right, if the other reading is far smoother."""

    def roughness(image: np.ndarray) -> float:
        # Ranks, because wrong bytes make floats of any size.
        ranks = np.unique(image, return_inverse=True)[1].reshape(image.shape).astype(float)
        return float(np.abs(np.diff(ranks, axis=0)).mean() / max(ranks.std(), 1e-9))

    if min(view.shape) < 8:
        return
    stated = roughness(view)
    if stated > 2 * roughness(view.byteswap()):
        raise InputError(
            "The raw views look like noise in this byte order: add or remove :big after the type."
        )
    if stated > 2 * roughness(view.reshape(view.shape[::-1])):
        rows, columns = view.shape
        raise InputError(
            f"The raw views seem to have {rows} columns and {columns} rows: the columns come first."
        )
