"""DICOM files and volumes made with pydicom and SimpleITK alone."""

import contextlib

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from scipy.spatial.transform import Rotation

PRIVATE = {
    "PatientName": "Müller^Zoë",
    "PatientID": "ID-778899",
    "PatientBirthDate": "19610203",
    "AccessionNumber": "ACC4455",
    "StudyDescription": "Knee of Zoe",
    "SeriesDescription": "Zoe post-op",
}
STUDY, FRAME = "1.2.826.0.1.3680043.8.498.11", "1.2.826.0.1.3680043.8.498.12"
OBLIQUE = Rotation.from_euler("xyz", (20, -35, 50), degrees=True).as_matrix()
ORIGIN, PIXEL = np.array([-31.5, 12.25, 100.0]), (0.5, 0.8)


def dataset(**values):
    tags = pydicom.Dataset()
    for keyword, value in values.items():
        if value is not None:
            setattr(tags, keyword, value)
    return tags


def decimals(values):
    return [f"{value:.6f}" for value in np.ravel(values)]


def save_image(path, stored, *, kind=uid.CTImageStorage, **values):
    usual = {
        **PRIVATE,
        "SpecificCharacterSet": "ISO_IR 192",
        "SOPClassUID": kind,
        "SOPInstanceUID": uid.generate_uid(),
        "StudyInstanceUID": STUDY,
        "FrameOfReferenceUID": FRAME,
        "SeriesInstanceUID": "1.2.3.4",
        "SeriesNumber": 3,
        "Modality": "CT",
        "StudyDate": "20200102",
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "NumberOfFrames": len(stored) if stored.ndim == 3 else None,
        "Rows": stored.shape[-2],
        "Columns": stored.shape[-1],
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": int(stored.dtype.kind == "i"),
        "PixelData": stored.tobytes(),
    }
    tags = dataset(**(usual | values))
    tags.private_block(0x0009, "VENDOR", create=True).add_new(1, "LO", "stale")
    tags.file_meta = pydicom.FileMetaDataset()
    tags.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    path.parent.mkdir(parents=True, exist_ok=True)
    tags.save_as(path, enforce_file_format=True)
    return path


def stored_values(slices=6):
    return np.random.default_rng(1).integers(0, 4096, (slices, 20, 28)).astype("<u2")


def save_series(folder, stored=None, *, axes=None, step=(0, 0, 2), places=None, name="IM", **values):
    """Slices under shuffled names, at `places` steps from the origin. Returns the files, in place order."""
    stored = stored_values() if stored is None else stored
    names = np.random.default_rng(2).permutation(len(stored))
    files = []
    for k, place in enumerate(range(len(stored)) if places is None else places):
        usual = {
            "InstanceNumber": len(stored) - k,
            "ImagePositionPatient": decimals(ORIGIN + place * np.array(step)),
            "ImageOrientationPatient": decimals((np.eye(3) if axes is None else axes).T[:2]),
            "PixelSpacing": list(PIXEL[::-1]),
            "RescaleSlope": 1,
            "RescaleIntercept": -1024,
        }
        files.append(save_image(folder / f"{name}{names[k]}", stored[k], **(usual | values)))
    return files


def edit(path, **values):
    tags = pydicom.dcmread(path)
    tags.update(dataset(**values))
    tags.save_as(path)


def volume(values=None, direction=OBLIQUE):
    image = sitk.GetImageFromArray(stored_values().astype(np.float32) - 1024 if values is None else values)
    image.SetOrigin(ORIGIN.tolist())
    image.SetSpacing((*PIXEL, 2.0))
    image.SetDirection(np.ravel(direction).tolist())
    return image


def voxels(image):
    return sitk.GetArrayFromImage(image)


def assert_same(image, expected, tolerance=0):
    assert image.GetSize() == expected.GetSize()
    np.testing.assert_allclose(voxels(image), voxels(expected), atol=tolerance, rtol=0)
    for corner in ((0, 0, 0), (27, 0, 0), (0, 19, 0), (0, 0, 5)):
        places = (one.TransformIndexToPhysicalPoint(corner) for one in (image, expected))
        np.testing.assert_allclose(*places, atol=1e-3)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@contextlib.contextmanager
def full_disk(room):
    """No file may grow beyond `room` bytes."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
