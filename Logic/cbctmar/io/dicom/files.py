"""One DICOM file's tags and pixels, read so that no tag's value reaches a message or a log."""

import logging
import re
import struct
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.datadict import dictionary_description, dictionary_VM, dictionary_VR
from pydicom.multival import MultiValue
from pydicom.pixels import get_decoder, pixel_array

from ...errors import Cancelled, InputError
from ...runtime.limits import check_unpacked_size
from .listing import File, Member, size_of
from .sniff import is_dicom

_UNDEFINED_LENGTH = 0xFFFFFFFF
_DEFERRED_BYTES = 1024
_FIRST_BULK_GROUP = 0x5400  # Waveforms, overlays and pixels start here.
_META_START = 144  # After the preamble, the magic word and the element that holds the meta group's length.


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
        raise damaged(path) from None


def read_tags(file: File) -> Dataset | None:
    """An image's tags without its pixels. None for other files, and for DICOM objects that are not images."""
    tags = image_tags(file)
    if tags is not None and "PixelData" not in tags:
        raise damaged(path_of(tags))
    return tags


def image_tags(file: File) -> Dataset | None:
    """As `read_tags`, but also for a file that claims to be an image and has no pixels."""
    path = Path(file)
    with reading(path):
        if not is_dicom(file):
            # An interrupted copy leaves a stub, which may have no extension either.
            numbered = re.fullmatch(r"[^.]*\d[\d.]*", path.name)
            if path.suffix.lower() in (".dcm", ".ima") or (numbered and size_of(file) < 132):
                raise damaged(path)
            return None
        _check_inflation(file)
        with file.open("rb") as stream:
            tags = pydicom.dcmread(stream, defer_size=_DEFERRED_BYTES, force=True)
            if isinstance(file, Member):  # pydicom cannot go back into an archive for a long tag.
                for raw in list(tags.values()):
                    if getattr(raw, "length", 0) > _DEFERRED_BYTES and raw.tag.group < _FIRST_BULK_GROUP:
                        tags.get_item(raw.tag)
                tags.filename, tags.buffer = str(path), None
        tags.file = file
        tags.file_meta.setdefault("TransferSyntaxUID", uid.ImplicitVRLittleEndian)
        if "PixelData" in tags or not len(tags):
            return tags
        kind = tags.file_meta.get("MediaStorageSOPClassUID") or tags.SOPClassUID
        return tags if "Image Storage" in kind.name else None


def _check_inflation(file: File) -> None:
    """pydicom inflates a deflated file whole, however large it turns out to be."""
    with file.open("rb") as stream:
        start = stream.read(_DEFERRED_BYTES)
        if uid.DeflatedExplicitVRLittleEndian.encode() in start:
            stream.seek(_META_START + int.from_bytes(start[_META_START - 4 : _META_START], "little"))
            inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
            while chunk := stream.read(2**14):
                size += len(inflater.decompress(chunk))
                check_unpacked_size(size, stream.tell(), Path(file).name)


def path_of(tags: Dataset) -> Path:
    """The file that the tags came from."""
    return Path(tags.filename)


def frame_count(tags: Dataset) -> int:
    """The number of images in the file."""
    return int(tags.get("NumberOfFrames") or 1)


def frame_value(tags: Dataset, frame: int, group: str, keyword: str) -> Any:
    """A tag of one frame: from its own functional `group`, the shared one, or the top level. Else None."""
    places = [*(item for groups in _groups(tags, frame) for item in groups.get(group) or ()), tags]
    return next((value for place in places if (value := _value(tags, place, keyword)) is not None), None)


def _groups(tags: Dataset, frame: int) -> list[Dataset]:
    own, shared = (tags.get(f"{kind}FunctionalGroupsSequence") or [] for kind in ("PerFrame", "Shared"))
    return [items[index] for items, index in ((own, frame), (shared, 0)) if index < len(items)]


def _value(tags: Dataset, place: Dataset, keyword: str) -> Any:
    """Decimal strings become numbers, also where the writer's language gave them commas."""
    value = place.get(keyword)
    if value is None or dictionary_VR(keyword) != "DS":
        return None if value == "" else value
    texts = [str(part).strip() for part in (value if isinstance(value, MultiValue) else [value])]
    if not any(texts):
        return None
    count = int(stated) if (stated := dictionary_VM(keyword)).isdecimal() else len(texts)
    texts = texts[0].split(",") if len(texts) == 1 < count else texts
    try:
        numbers = np.array([text.replace(",", ".") for text in texts], np.float64)
    except ValueError:
        raise unusable(tags, keyword) from None
    if len(numbers) != count or not np.isfinite(numbers).all():
        raise unusable(tags, keyword)
    return numbers.tolist() if count > 1 else numbers.item()


def rescale_of(tags: Dataset, frame: int) -> tuple[float, float]:
    """The slope and intercept that take a frame's stored values to real ones."""
    return stated_rescale(tags, frame) or (1.0, 0.0)


def stated_rescale(tags: Dataset, frame: int) -> tuple[float, float] | None:
    """From the usual tags or, as C-arms have it, from the reconstruction or a mapping to HU."""
    keywords = "RescaleSlope", "RescaleIntercept"
    pairs = {tuple(frame_value(tags, frame, "PixelValueTransformationSequence", k) for k in keywords)}
    if pairs <= {(None, None), (1, 0)}:  # Some writers put in the identity because the tags are required.
        made = list(tags.get("XRay3DReconstructionSequence") or ())
        number = frame_value(tags, frame, "XRay3DFrameTypeSequence", "ReconstructionIndex")
        others = {tuple(_value(tags, one, k) for k in keywords) for one in made[(number or 1) - 1 : number]}
        others |= {
            (mapping.get("RealWorldValueSlope"), mapping.get("RealWorldValueIntercept"))
            for place in (*_groups(tags, frame), tags)
            for mapping in place.get("RealWorldValueMappingSequence") or ()
            if any(
                u.get("CodeValue") == "[hnsf'U]" for u in mapping.get("MeasurementUnitsCodeSequence") or ()
            )
        }
        pairs = others - {(None, None)} or pairs
    if len(pairs) > 1:
        raise InputError(
            f"The DICOM file {path_of(tags)} states several values of Rescale Slope or Intercept."
        )
    slope, intercept = pairs.pop()
    return None if slope is None and intercept is None else (float(slope or 1), float(intercept or 0))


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
        present = size_of(tags.file) - stored.value_tell
        if stored.length == _UNDEFINED_LENGTH:
            needed = 16 * frame_count(tags)
        else:
            needed = frame_count(tags) * tags.Rows * tags.Columns * tags.BitsAllocated // 8
            present = stored.length if syntax.is_deflated else min(present, stored.length)
        if needed > present or (
            syntax in uid.JPEGLSTransferSyntaxes and not _jpeg_ls_fits(tags, stored.value_tell)
        ):
            raise damaged(path)


def _jpeg_ls_fits(tags: Dataset, start: int) -> bool:
    """Whether the first frame has the size that the tags state. If not, GDCM aborts the process."""
    with tags.file.open("rb") as file:
        file.seek(start)
        header = re.search(rb"\xff\xf7\0\x0b.(....)", file.read(1024 + 4 * frame_count(tags)), re.DOTALL)
    return header is None or struct.unpack(">2H", header[1]) == (tags.Rows, tags.Columns)


def read_frames(tags: Dataset) -> Iterator[np.ndarray]:
    """The stored values of each frame in turn."""
    path = path_of(tags)
    with reading(path), tags.file.open("rb") as stream:
        whole = pydicom.dcmread(stream, force=True)
        whole.file_meta = tags.file_meta
    # pydicom 3.0's iter_pixels fails on compressed signed values of under 16 bits.
    for index in range(frame_count(tags)):
        with reading(path):
            frame = pixel_array(whole, index=index, raw=True).reshape(tags.Rows, tags.Columns)
        yield frame


def damaged(path: Path) -> InputError:
    return InputError(f"The DICOM file {path} is truncated or damaged.")


def unusable(tags: Dataset, keyword: str) -> InputError:
    return InputError(f"The DICOM file {path_of(tags)} has no usable {dictionary_description(keyword)}.")
