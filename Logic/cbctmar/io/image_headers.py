"""Where an NRRD, MetaImage or NIfTI file keeps its voxels, which SimpleITK does not tell."""

import os
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from ..runtime.limits import MAX_HEADER_BYTES, MAX_HEADER_LINES

IMAGE_FORMATS = {
    ".nrrd": "NrrdImageIO",
    ".nhdr": "NrrdImageIO",
    ".mha": "MetaImageIO",
    ".mhd": "MetaImageIO",
    ".nii": "NiftiImageIO",
    ".nii.gz": "NiftiImageIO",
}
DETACHED = (".mhd", ".nhdr")

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_NRRD_ENCODINGS = {"raw": "raw", "gz": "gzip", "gzip": "gzip"}


@dataclass(frozen=True)
class Storage:
    """The voxels' `file` (None if there are many), their first byte in it, and their stated `length`.

    `encoding` is "raw", "text", "gzip" or "zlib".
    """

    file: Path | None
    start: int
    encoding: str
    length: int = 0

    def trailer(self) -> bytes:
        """The last eight bytes, where a compressed stream keeps its checksum."""
        assert self.file is not None
        with self.file.open("rb") as file:
            file.seek(-8, os.SEEK_END)
            return file.read()

    def unpacks_to(self, needed: int) -> bool:
        """Whether streams that are whole, and whose checksums hold, give these bytes and not far more."""
        assert self.file is not None
        verified = pending = 0
        stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        with self.file.open("rb") as file, suppress(zlib.error):
            file.seek(self.start)
            while pending < 2 * needed + MAX_HEADER_BYTES and (chunk := file.read(1 << 14)):
                while chunk:
                    pending += len(stream.decompress(chunk))
                    chunk = stream.unused_data
                    if stream.eof:
                        verified, stream = pending, zlib.decompressobj(_GZIP_OR_ZLIB)
        return verified >= needed


def image_suffix(path: str | os.PathLike[str]) -> str | None:
    """The name's ending in lower case, if it is one of `IMAGE_FORMATS`."""
    name = Path(path).name.lower()
    return next((suffix for suffix in IMAGE_FORMATS if name.endswith(suffix)), None)


def storage_of(path: Path) -> Storage:
    """Read it from the header. Raises `OSError` or `ValueError`."""
    suffix = image_suffix(path)
    if suffix in (".nrrd", ".nhdr"):
        fields, end = _fields(path, ": ", last="")
        name = fields.get("datafile")
        encoding, length = _NRRD_ENCODINGS.get(fields.get("encoding", "").lower(), "text"), 0
    elif suffix in (".mha", ".mhd"):
        fields, end = _fields(path, "=", last="elementdatafile")
        name = fields.get("elementdatafile", "local")
        name = None if name.lower() == "local" else name
        encoding = "text" if fields.get("binarydata", "").lower() == "false" else "raw"
        encoding = "zlib" if fields.get("compresseddata", "").lower() == "true" else encoding
        length = int(fields.get("compresseddatasize", 0))
    else:
        with path.open("rb") as file:
            return Storage(path, 0, "gzip" if file.read(2) == b"\x1f\x8b" else "raw")
    if name is None:
        return Storage(path, end, encoding, length)
    many = name.startswith("LIST") or "%" in name
    return Storage(None if many else path.parent / name, 0, encoding, length)


def headers_of(data: Path) -> list[Path]:
    """The headers beside a file that keep their voxels in it."""
    headers = []
    for path in data.parent.iterdir():
        with suppress(OSError, ValueError):
            if image_suffix(path) in DETACHED and data.samefile(storage_of(path).file or path):
                headers.append(path)
    return headers


def _fields(path: Path, separator: str, *, last: str) -> tuple[dict[str, str], int]:
    """A text header's fields up to the key `last`, and the offset of the byte that follows."""
    fields = {}
    with path.open("rb") as file:
        for _ in range(MAX_HEADER_LINES):
            line = file.readline(MAX_HEADER_BYTES - file.tell())
            if file.tell() == MAX_HEADER_BYTES:
                break
            key, value = os.fsdecode(line).partition(separator)[::2]
            key = "".join(key.lower().split())
            fields[key] = value.strip()
            if key == last or not line:
                return fields, file.tell()
    raise InputError(
        f"{path.name} is damaged, or its header is beyond the limit of {MAX_HEADER_BYTES >> 20} MB "
        f"and {MAX_HEADER_LINES:,} lines."
    )
