"""Reading exports back with pydicom alone."""

import shutil
import subprocess

import numpy as np
import pydicom


def slices_in(folder):
    """The files' tags, from the lowest slice up."""
    return sorted(map(pydicom.dcmread, folder.iterdir()), key=lambda tags: tags.ImagePositionPatient[2])


def marked_points(seg):
    """The place in LPS of every pixel that a DICOM segmentation marks."""
    tags, points = pydicom.dcmread(seg), []
    shared = tags.SharedFunctionalGroupsSequence[0]
    axes = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))[::-1]
    steps = axes * np.array(shared.PixelMeasuresSequence[0].PixelSpacing)[:, None]
    frames = tags.pixel_array.reshape(-1, tags.Rows, tags.Columns)
    for frame, groups in zip(frames, tags.PerFrameFunctionalGroupsSequence, strict=True):
        points.append(groups.PlanePositionSequence[0].ImagePositionPatient + np.argwhere(frame) @ steps)
    return np.vstack(points)


def assert_valid(file, kind):
    """Where `dciodvfy` is installed."""
    if shutil.which("dciodvfy"):
        verdict = subprocess.run(["dciodvfy", file], capture_output=True, text=True, errors="replace").stderr
        assert kind in verdict and "Error" not in verdict, verdict
