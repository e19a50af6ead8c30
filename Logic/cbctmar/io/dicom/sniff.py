"""Telling DICOM files from others, without the cost of importing pydicom."""

from pathlib import Path

_SCAN_SUFFIXES = (".toml", ".xtekct", ".tif", ".tiff", ".png", ".npy", ".xim", ".hnd", ".his", ".ompl")


def is_scan_file(path: Path) -> bool:
    """Whether the name is one that projections or their descriptions have, and volumes do not."""
    return path.suffix.lower() in _SCAN_SUFFIXES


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
