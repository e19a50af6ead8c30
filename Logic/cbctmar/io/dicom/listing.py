"""The files of a folder or a zip archive. An archive is read where it lies, so no copy is left behind."""

import os
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ...errors import InputError
from ...runtime.limits import MAX_FILES, MAX_ZIP_INDEX_BYTES, check_unpacked_size
from ..atomic import is_litter
from .sniff import is_zip


@dataclass(frozen=True)
class Member:
    """A file in a zip archive. Its path runs through the archive as if that were a folder."""

    archive: zipfile.ZipFile
    info: zipfile.ZipInfo

    def __fspath__(self) -> str:
        return f"{self.archive.filename}/{self.info.filename}"

    def open(self, mode: str) -> IO[bytes]:
        return self.archive.open(self.info)


File = Path | Member


def size_of(file: File) -> int:
    return file.info.file_size if isinstance(file, Member) else file.stat().st_size


def files_at(path: Path) -> Iterable[File]:
    """The visible files of a folder, an archive or a DICOMDIR's folder, or else the one file."""
    if not path.exists():
        archive = next(filter(is_zip, path.parents), None)
        return [member for member in _members(archive) if Path(member) == path] if archive else []
    if path.is_dir() or path.name.upper() == "DICOMDIR":
        return _files_under(path if path.is_dir() else path.parent)
    return _members(path) if is_zip(path) else [path]


def _is_hidden(name: str) -> bool:
    return name == "__MACOSX" or is_litter(Path(name))


def _files_under(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not _is_hidden(name))
        paths = (Path(parent, name) for name in sorted(names) if not _is_hidden(name))
        yield from filter(Path.is_file, paths)


def _members(path: Path) -> list[Member]:
    try:
        # `zipfile` parses the whole index on opening, so its length is read from the closing record first.
        with path.open("rb") as file:
            file.seek(max(size_of(path) - 2**16 - 22, 0))
            _, found, closing = file.read().rpartition(b"PK\5\6")
        if found and int.from_bytes(closing[8:12], "little") > MAX_ZIP_INDEX_BYTES:
            raise InputError(
                f"The index of {path.name} is beyond the limit of {MAX_ZIP_INDEX_BYTES >> 20} MB."
            )
        archive = zipfile.ZipFile(path)
    except (OSError, zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        raise InputError(f"{path.name} is truncated, damaged or unreadable as a zip archive.") from error
    entries = archive.infolist()
    if len(entries) > MAX_FILES:
        raise InputError(f"{path.name} holds {len(entries):,} files, beyond the limit of {MAX_FILES:,}.")
    check_unpacked_size(sum(entry.file_size for entry in entries), size_of(path), path.name)
    if any(
        e.flag_bits & 1 or e.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for e in entries
    ):
        raise InputError(f"{path.name} has a password, or a compression other than Deflate; unpack it first.")
    members = [Member(archive, entry) for entry in entries if entry.filename[-1:] not in "/\\"]
    visible = (m for m in members if not any(map(_is_hidden, m.info.filename.replace("\\", "/").split("/"))))
    return sorted(visible, key=os.fspath)
