"""One DICOM file's tags and pixels, read so that no tag's value reaches a message or a log."""

import logging
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.pixels import get_decoder, pixel_array

from ...errors import Cancelled, InputError
from .sniff import is_dicom

_UNDEFINED_LENGTH = 0xFFFFFFFF


@contextmanager
def discreetly() -> Iterator[None]:
    """Silence pydicom, whose warnings quote the values that they object to: names and birth dates."""
    loggers = [logging.getLogger(name) for name in ("pydicom", "pydicom.pixels.decoders.base")]
    were_disabled = [logger.disabled for logger in loggers]
    try:
        for logger in loggers:
            logger.disabled = True
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, disabled in zip(loggers, were_disabled, strict=True):
            logger.disabled = disabled


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report any failure to parse `path` as damage. pydicom parses each tag on first use."""
    try:
        with discreetly():
            yield
    except (InputError, Cancelled, MemoryError):
        raise
    except PermissionError:
        raise InputError(f"Cannot read {path}: permission denied.") from None
    except Exception:
        raise _damaged(path) from None


def read_tags(path: Path) -> Dataset | None:
    """An image's tags without its pixels. None for other files, and for DICOM objects that are not images."""
    with reading(path):
        if not is_dicom(path):
            # An interrupted copy leaves a stub, which may have no extension either.
            numbered = re.fullmatch(r"[^.]*\d[\d.]*", path.name)
            if path.suffix.lower() in (".dcm", ".ima") or (numbered and path.stat().st_size < 132):
                raise _damaged(path)
            return None
        tags = pydicom.dcmread(path, defer_size=1024, force=True)
        if "PixelData" in tags:
            tags.file_meta.setdefault("TransferSyntaxUID", uid.ImplicitVRLittleEndian)
            return tags
        kind = tags.file_meta.get("MediaStorageSOPClassUID") or tags.SOPClassUID
        if "Image Storage" in kind.name or not len(tags):
            raise _damaged(path)
        return None


def path_of(tags: Dataset) -> Path:
    """The file that the tags came from."""
    return Path(tags.filename)


def frame_count(tags: Dataset) -> int:
    """The number of images in the file."""
    return int(tags.get("NumberOfFrames") or 1)


def frame_value(tags: Dataset, frame: int, group: str, keyword: str) -> Any:
    """A tag of one frame: from its own functional `group`, the shared one, or the top level. Else None."""
    for sequence, index in (
        ("PerFrameFunctionalGroupsSequence", frame),
        ("SharedFunctionalGroupsSequence", 0),
    ):
        items = tags.get(sequence) or ()
        if (
            index < len(items)
            and items[index].get(group)
            and items[index].get(group)[0].get(keyword) is not None
        ):
            return items[index].get(group)[0].get(keyword)
    value = tags.get(keyword)
    return None if value == "" else value


def rescale_of(tags: Dataset, frame: int) -> tuple[float, float]:
    """The slope and intercept that take a frame's stored values to real ones."""
    slope, intercept = (
        frame_value(tags, frame, "PixelValueTransformationSequence", keyword)
        for keyword in ("RescaleSlope", "RescaleIntercept")
    )
    return float(slope or 1), float(intercept or 0)


def check_pixels(tags: Dataset) -> None:
    """Refuse a file that cannot hold the pixels it claims, or whose compression cannot be decoded."""
    path = path_of(tags)
    with reading(path):
        syntax = tags.file_meta.TransferSyntaxUID
        try:
            decodable = get_decoder(syntax).is_available
        except NotImplementedError:
            decodable = False
        if not decodable or (syntax == uid.JPEGExtended12Bit and tags.BitsStored > 8):
            raise InputError(f"{path.name} has a compression that cannot be read; export it uncompressed.")
        stored: Any = tags.get_item("PixelData", keep_deferred=True)
        present = path.stat().st_size - stored.value_tell
        if stored.length == _UNDEFINED_LENGTH:
            needed = 16 * frame_count(tags)
        else:
            needed = frame_count(tags) * tags.Rows * tags.Columns * tags.BitsAllocated // 8
            present = stored.length if syntax.is_deflated else min(present, stored.length)
        if needed > present or (
            syntax in uid.JPEGLSTransferSyntaxes and not _jpeg_ls_fits(tags, stored.value_tell)
        ):
            raise _damaged(path)


def _jpeg_ls_fits(tags: Dataset, start: int) -> bool:
    """Whether the first frame has the size that the tags state. If not, GDCM aborts the process."""
    with path_of(tags).open("rb") as file:
        file.seek(start)
        header = re.search(rb"\xff\xf7\0\x0b.(....)", file.read(1024 + 4 * frame_count(tags)), re.DOTALL)
    return header is None or struct.unpack(">2H", header[1]) == (tags.Rows, tags.Columns)


def read_frames(tags: Dataset) -> Iterator[np.ndarray]:
    """The stored values of each frame in turn."""
    path = path_of(tags)
    with reading(path):
        whole = pydicom.dcmread(path, force=True)
        whole.file_meta = tags.file_meta
    # pydicom 3.0's iter_pixels fails on compressed signed values of under 16 bits.
    for index in range(frame_count(tags)):
        with reading(path):
            frame = pixel_array(whole, index=index, raw=True).reshape(tags.Rows, tags.Columns)
        yield frame


def _damaged(path: Path) -> InputError:
    return InputError(f"The DICOM file {path} is truncated or damaged.")
