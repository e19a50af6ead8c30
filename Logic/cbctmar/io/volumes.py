"""Reconstructed volumes, in and out."""

import math
import os
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from ..errors import InputError
from ..runtime.limits import check_memory, check_volume_size
from ..runtime.progress import Progress, silent
from .atomic import PathLike, is_litter, refuse_occupied, refuse_overwriting
from .dicom.sniff import is_dicom, is_scan_file, is_zip
from .image_files import is_image_file, read_header, read_image, voxel_bytes, write_image
from .image_headers import DETACHED, IMAGE_FORMATS, headers_of, image_suffix

_USE_CORRECT = "use 'cbctmar correct' or 'cbctmar reconstruct' for projections"


def read_volume(
    path: PathLike,
    *,
    series: int | str | None = None,
    allow_missing: bool = False,
    progress: Progress = silent,
) -> sitk.Image:
    """Read an NRRD, MHA or NIfTI file, or DICOM as a folder, a zip, a multi-frame file or one slice.

    `series` picks one of a folder's several series, by its listed number or its UID. A volume from DICOM
    remembers its source, so that `write_volume` can file the result under the same patient and study, with
    each slice where it was. A series whose numbers show that slices are missing needs `allow_missing`.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_file() and is_image_file(path):
        return _read_image_file(path)

    from .dicom.series import choose_series, find_series
    from .dicom.volume_in import read_series

    found = find_series(path, progress=progress)
    if not found.series:
        raise InputError(_why_no_volume(path))
    return read_series(choose_series(found, series), allow_missing=allow_missing, progress=progress)


def write_volume(
    image: sitk.Image, path: PathLike, *, like: PathLike | None = None, progress: Progress = silent
) -> None:
    """Write a volume in HU, whole or not at all, in the format that the name asks for.

    A folder, which must be new or empty, gets a DICOM CT series; a `.dcm` file gets one multi-frame image.
    Either joins the patient and study of the DICOM file or folder `like`, which by default is the one that
    the volume came from. NRRD, MHA and NIfTI files hold no patient data.
    """
    check_volume_output(path)
    if image.GetDimension() != 3 or image.GetNumberOfComponentsPerPixel() != 1:
        raise InputError("Only a 3D image with one value a voxel can be written as a volume.")
    if is_image_file(path):
        nifti = IMAGE_FORMATS[str(image_suffix(path))] == "NiftiImageIO"
        write_image(_without_shear(image) if nifti else image, path)
        return

    from .dicom.series import MOST_SKEW
    from .dicom.volume_out import write_dicom

    along_row, down_column, _ = np.reshape(image.GetDirection(), (3, 3)).T
    if abs(along_row @ down_column) >= MOST_SKEW:
        image = _without_shear(image)
    if like is None and image.HasMetaDataKey("cbctmar.source"):
        like = image.GetMetaData("cbctmar.source") or None
    refuse_overwriting([path], [like])
    write_dicom(image, Path(path), multi_frame=_is_dicom_file(path), like=like, progress=progress)


def check_volume_output(path: PathLike) -> None:
    """Refuse a name that `write_volume` would refuse, before the work that fills it."""
    if is_image_file(path) or _is_dicom_file(path):
        if Path(path).is_dir():
            raise InputError(f"Cannot write {path}: it is a folder.")
        _refuse_replacing_other_data(Path(path))
    elif Path(path).is_dir() or os.fspath(path).endswith(("/", os.sep)) or not _has_extension(path):
        refuse_occupied(path)
    else:
        raise InputError(
            f"Cannot write a volume as {Path(path).suffix}: end the name in {', '.join(IMAGE_FORMATS)} "
            "or .dcm, or name a folder for a DICOM series."
        )


def refuse_projections(image: sitk.Image) -> None:
    """Refuse an image whose values are those of projections: line integrals, or counts in bright air."""
    voxels = sitk.GetArrayViewFromImage(image)
    sample = voxels[tuple(slice(None, None, max(n // 32, 1)) for n in voxels.shape)].astype(np.float32)
    low, high = np.percentile(sample, [0.1, 99.9])
    if voxels.dtype.kind == "f" and low < high and low > -2 and high < 30 and np.nanmax(voxels) < 100:
        raise InputError(
            f"Values from {low:.2g} to {high:.2g} are not those of a CT volume in HU; {_USE_CORRECT}."
        )
    # In counts, some edge of nearly every view is air, and air is the brightest thing there is.
    edges = (sample[:, 0], sample[:, -1], sample[:, :, 0], sample[:, :, -1])
    air = np.max([np.median(edge, axis=1) for edge in edges], axis=0)
    shadow, brightest = np.percentile(sample, [5, 99.9], axis=(1, 2))
    corners = sample[:, [0, 0, -1, -1], [0, -1, 0, -1]].max(axis=1)
    if low >= 0 and np.mean((np.minimum(air, corners) > 0.7 * brightest) & (shadow < 0.6 * air)) > 0.9:
        raise InputError(f"These images are dark shadows in bright air, not a CT volume; {_USE_CORRECT}.")


def _refuse_replacing_other_data(path: Path) -> None:
    """An input may be named by one of its files and have others: a series' slices, a header's voxels."""
    raw = path.with_suffix(".raw")
    if image_suffix(path) in DETACHED and raw.exists() and headers_of(raw) != [path]:
        raise InputError(f"Writing {path.name} would replace {raw}; choose another name.")
    if _is_dicom_file(path) and path.is_file() and is_dicom(path):
        from .dicom.identity import is_our_volume

        if not is_our_volume(path):
            raise InputError(f"{path} is a DICOM file that is not an earlier result; choose another name.")


def _is_dicom_file(path: PathLike) -> bool:
    return os.fspath(path).lower().endswith(".dcm") and not Path(path).is_dir()


def _has_extension(path: PathLike) -> bool:
    """Folders are often named by a date or a UID, whose last digits are no extension."""
    return Path(path).suffix[1:].isalnum() and Path(path).suffix[1].isalpha()


def _read_image_file(path: Path) -> sitk.Image:
    header = read_header(path, check_volume_header)
    size = header.GetSize()
    if len(size) > 3:
        header.SetExtractSize([*size[:3], *[0] * (len(size) - 3)])
    return read_image(header)


def check_volume_header(header: sitk.ImageFileReader) -> None:
    """Refuse an image file that is no volume, or too large a one."""
    size, name = header.GetSize(), Path(header.GetFileName()).name
    if len(size) < 3 or math.prod(size[3:]) > 1 or header.GetNumberOfComponents() > 1:
        raise InputError(
            f"{name} is not a 3D volume with one value a voxel: it has {' x '.join(map(str, size))} "
            f"voxels of {header.GetNumberOfComponents()}."
        )
    check_volume_size(size[:3])
    check_memory(voxel_bytes(header), f"crop {name}")


def _why_no_volume(path: Path) -> str:
    files = [file for file in path.iterdir() if not is_litter(file)] if path.is_dir() else [path]
    if any(map(is_scan_file, files)):
        return f"{path} looks like projections, not a DICOM, NRRD, MHA or NIfTI volume; {_USE_CORRECT}."
    if any(map(is_zip, files)):
        return f"{path} holds no DICOM series; a zip is read if it is named itself and holds DICOM files."
    if not path.is_dir():
        return f"{path} is not a DICOM, NRRD, MHA or NIfTI volume."
    if any(map(is_image_file, files)):
        return f"{path} holds no DICOM series; name one of its volume files, or {_USE_CORRECT}."
    return f"{path} holds no DICOM series."


def _without_shear(image: sitk.Image) -> sitk.Image:
    """The image on a rectangular grid, resampled only if squaring its axes would move a voxel off itself."""
    direction = np.reshape(image.GetDirection(), (3, 3))
    if np.allclose(direction.T @ direction, np.eye(3), atol=1e-6):
        return image
    square, steps = np.linalg.qr(direction * image.GetSpacing())
    square, steps = square * np.sign(np.diag(steps)), steps * np.sign(np.diag(steps))[:, None]
    reach = steps * (np.array(image.GetSize()) - 1)
    low, high, spacing = np.minimum(reach, 0).sum(axis=1), np.maximum(reach, 0).sum(axis=1), np.diag(steps)
    if (high - low - np.diag(reach) < spacing).all():  # Half of that shift falls to each end.
        result = sitk.Image(image)
        result.MakeUnique()
        result.SetOrigin((image.GetOrigin() + square @ (low + high - np.diag(reach)) / 2).tolist())
        result.SetSpacing(spacing.tolist())
        result.SetDirection(square.ravel().tolist())
        return result
    result = sitk.Resample(
        image,
        size=[math.ceil(n - 1e-6) + 1 for n in (high - low) / spacing],
        outputOrigin=(image.GetOrigin() + square @ low).tolist(),
        outputSpacing=spacing.tolist(),
        outputDirection=square.ravel().tolist(),
        defaultPixelValue=float(np.min(sitk.GetArrayViewFromImage(image))),
    )
    for key in image.GetMetaDataKeys():
        if key.startswith("cbctmar."):
            result.SetMetaData(key, image.GetMetaData(key))
    return result
