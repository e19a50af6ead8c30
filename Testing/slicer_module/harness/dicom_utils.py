"""A stand-in for the part of `DICOMLib.DICOMUtils` that the module uses."""

from pathlib import Path

from .pythonqt import unwrap


def importDicom(dicomDataDir, dicomDatabase=None, copyFiles=False):
    for file in filter(Path.is_file, Path(dicomDataDir).rglob("*")):
        unwrap(dicomDatabase).store(file, copyFiles)
    return True
