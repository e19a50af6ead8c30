"""A C-arm's rotational run in DICOM: one XA or Enhanced XA file, or a folder of single views."""

from pathlib import Path

from ..acquisition import Acquisition
from ..atomic import is_litter
from ..dicom.sniff import is_dicom


def open_scan(path: Path) -> Acquisition | None:
    """The run in a DICOM file or folder. pydicom is imported only if there is such a file."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    files = [file for file in files if file.is_file() and (file == path or not is_litter(file))]
    if not any(map(is_dicom, files)):
        return None

    from ..dicom.rotational import open_run

    return open_run(path, files)
