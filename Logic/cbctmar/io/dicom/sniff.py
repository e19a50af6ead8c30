"""Telling a DICOM file from its first bytes, without the cost of importing pydicom."""

from pathlib import Path


def is_dicom(path: Path) -> bool:
    """Whether the file has DICOM's magic word or, as old files do, starts straight with its first tags."""
    with path.open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or start[:4] in (
        b"\x08\0\0\0",
        b"\x08\0\x05\0",
        b"\x08\0\x08\0",
        b"\x08\0\x16\0",
    )
