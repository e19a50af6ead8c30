"""A C-arm's rotational run in DICOM: one XA or Enhanced XA file, or a folder of single views."""

from pathlib import Path

from ..acquisition import Acquisition
from ..dicom.sniff import is_dicom
from .layout import files_like


def open_scan(path: Path) -> Acquisition | None:
    """The run in a DICOM file or folder. pydicom is imported only if there is such a file."""
    files = files_like(path, ".*") if path.is_dir() else [path]
    if not any(file.is_file() and is_dicom(file) for file in files):
        return None

    from ..dicom.rotational import open_run

    return open_run(path, files)
