"""Varian's .hnd and .xim images. Headers are checked here, since RTK's decoders trust them."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ...errors import InputError
from ..loading import plain_view

_HND = struct.Struct("<120x2I40x41d")
_HND_FIELDS = {"PixelWidth": 23, "PixelHeight": 24, "KVKiloVolts": 29, "Angle": 33, "KVNormChamber": 34}
_HND_HEADER_BYTES = 1024
_XIM_SCALARS = {0: "<i", 1: "<d"}
_CM = ("PixelWidth", "PixelHeight", "KVDetectorLat", "KVDetectorLng")


@dataclass(frozen=True)
class Image:
    """A file's (rows, columns) and numeric properties, in mm, degrees and XIM's names.

    "Angle" is the source's. `plain` is the type and offset of pixels that are not compressed.
    """

    path: Path
    shape: tuple[int, int]
    properties: dict[str, float]
    plain: tuple[str, int] | None = None

    def counts(self) -> np.ndarray:
        """The raw counts. RTK's own conversion is left out, because it turns a zero count into air."""
        if self.plain:
            dtype, offset = self.plain
            return plain_view(self.path, offset, np.dtype(dtype), self.shape, 0)
        try:
            import itk

            decoder = itk.XimImageIO if self.path.suffix.lower() == ".xim" else itk.HndImageIO
        except (ImportError, AttributeError) as error:
            raise InputError("Varian's compressed views need itk-rtk: pip install itk-rtk.") from error
        reader = itk.ImageFileReader[itk.Image[itk.F, 2]].New(FileName=str(self.path), ImageIO=decoder.New())
        try:
            reader.Update()
        except RuntimeError as error:
            raise _damaged(self.path) from error
        counts = itk.array_from_image(reader.GetOutput())
        return np.where(counts < 2**31, counts, 0)  # A count below the dark level wraps around.


def open_image(path: Path) -> Image:
    """Read the header, and see that the pixels are there."""
    try:
        with path.open("rb") as file:
            return (_open_xim if path.suffix.lower() == ".xim" else _open_hnd)(path, file)
    except (struct.error, ValueError) as error:
        raise _damaged(path) from error


def _open_hnd(path: Path, file: BinaryIO) -> Image:
    columns, rows, *values = _HND.unpack(file.read(_HND.size))
    if not 0 < rows * columns <= path.stat().st_size - _HND_HEADER_BYTES or (rows - 1) * columns % 4:
        raise _damaged(path)
    return Image(path, (rows, columns), {name: values[index] for name, index in _HND_FIELDS.items()})


def _open_xim(path: Path, file: BinaryIO) -> Image:
    size = path.stat().st_size

    def length(unit: int = 1) -> int:
        count = unit * struct.unpack("<i", file.read(4))[0]
        if not 0 <= count <= size - file.tell():
            raise _damaged(path)
        return count

    def skip(unit: int = 1) -> int:
        file.seek(count := length(unit), 1)
        return count

    columns, rows, _, width, compressed = struct.unpack("<12x5i", file.read(32))
    if rows * columns == 0:
        return Image(path, (0, 0), {})
    if compressed:
        plain, fits = None, 4 * skip() == (rows - 1) * columns and skip() >= rows * columns
        file.seek(4, 1)
    else:
        plain, fits = (f"<{'i' if width == 4 else 'u'}{width}", 36), skip() == rows * columns * width
    if not fits or min(rows, columns) < 0 or width not in (1, 2, 4):
        raise _damaged(path)
    skip(4)  # The histogram.
    properties = {}
    for _ in range(length()):
        name, (kind,) = file.read(length()).decode("latin-1"), struct.unpack("<i", file.read(4))
        if kind in _XIM_SCALARS:
            (value,) = struct.unpack(_XIM_SCALARS[kind], file.read(struct.calcsize(_XIM_SCALARS[kind])))
            properties[name] = 10 * value if name in _CM else value
        elif kind in (2, 4, 5):
            skip()
        else:
            raise _damaged(path)
    # XIM angles are on Varian's own scale, which runs against the IEC's from the floor.
    if "KVSourceRtn" in properties:
        properties["Angle"] = 180 - properties["KVSourceRtn"]
    elif "GantryRtn" in properties:
        properties["Angle"] = 90 - properties["GantryRtn"]
    return Image(path, (rows, columns), properties, plain)


def _damaged(path: Path) -> InputError:
    return InputError(f"{path.name} is truncated, or is not a Varian {path.suffix.lower()} image.")
