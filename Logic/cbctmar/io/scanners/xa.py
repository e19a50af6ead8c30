"""A C-arm's rotational run in DICOM: one XA or Enhanced XA file, or a folder of single views."""

from pathlib import Path

from ..acquisition import Acquisition
from ..dicom.listing import File, files_at
from ..dicom.sniff import is_dicom, is_zip
from .layout import files_like


def open_scan(path: Path) -> Acquisition | None:
    """The run in a DICOM file or folder. pydicom is imported only if there is such a file."""
    loose = filter(Path.is_file, files_like(path, ".*") if path.is_dir() else [path])
    files: list[File] = [*(files_at(path) if is_zip(path) else loose)]
    if not any(map(is_dicom, files)):
        return None

    from ..dicom.rotational import open_run

    return open_run(path, files)
