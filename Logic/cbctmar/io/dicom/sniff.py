"""Telling DICOM files from others, without the cost of importing pydicom."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .listing import File

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".nxs", ".nx")
WHOLE_SCANS = (".toml", ".xtekct", ".tif", ".tiff", ".npy", ".raw", *HDF5_SUFFIXES)
"""The endings of files that may be a scan by themselves."""

_SCAN_SUFFIXES = (*WHOLE_SCANS, ".png", ".xim", ".hnd", ".his", ".ompl")
_FIRST_TAGS = (b"\x08\0\0\0", b"\x08\0\x05\0", b"\x08\0\x08\0", b"\x08\0\x16\0")


def is_scan_file(path: Path) -> bool:
    """Whether the name is one that projections or their descriptions have, and volumes do not."""
    return path.suffix.lower() in _SCAN_SUFFIXES


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def is_dicom(path: File) -> bool:
    """Whether the file has DICOM's magic word or, as old files do, starts straight with its first tags."""
    with path.open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or start[:4] in _FIRST_TAGS
