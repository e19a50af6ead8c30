"""NRRD, MetaImage and NIfTI files, for volumes and stacks alike.

SimpleITK reads a truncated NIfTI file as if it were whole, and misses short writes of NRRD and NIfTI,
so the bytes on disk are counted against the header before each read and after each write.
"""

import logging
import math
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import SimpleITK as sitk

from ..errors import InputError
from ..runtime.limits import check_scan_size
from .atomic import PathLike, atomic_path
from .image_headers import IMAGE_FORMATS, Storage, image_suffix, storage_of
from .raw_nrrd import write_raw_nrrd

logger = logging.getLogger(__name__)

# The only metadata that is read or written: other keys may hold a patient's tags or a path.
PUBLIC_KEYS = ("cbctmar.handedness_known", "cbctmar.method")

_NIFTI_UNSETTLED = "left and right are not settled"
_DEFLATE_BEST_RATIO = 1032
_ALLOW_SKEW = "ITK_NIFTI_SFORM_PERMISSIVE"


def is_image_file(path: PathLike) -> bool:
    """Whether the name is that of an NRRD, MetaImage or NIfTI file."""
    return image_suffix(path) is not None


def _check_stack(header: sitk.ImageFileReader) -> None:
    try:
        check_scan_size([*header.GetSize(), 1, 1][2::-1])
    except InputError as error:
        raise InputError(f"{Path(header.GetFileName()).name}: {error}") from None


def read_header(
    path: PathLike, check: Callable[[sitk.ImageFileReader], object] = _check_stack
) -> sitk.ImageFileReader:
    """A reader that knows the image's size and place, once the file is seen to hold that many voxels.

    `check` may refuse the header before that, since counting the voxels can mean unpacking them.
    """
    path = Path(path)
    suffix = image_suffix(path)
    if suffix is None:
        raise InputError(f"{path.name} is not an NRRD, MHA or NIfTI file.")
    header = sitk.ImageFileReader()
    header.SetImageIO(IMAGE_FORMATS[suffix])
    header.SetFileName(str(path))
    try:
        storage = storage_of(path)
        with _allowing_skew(header):
            header.ReadImageInformation()
        check(header)
        whole = _is_whole(header, storage)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from error
    except (RuntimeError, ValueError) as error:
        raise InputError(f"{path.name} is damaged or is not a {suffix} file.") from error
    if not whole:
        size = " x ".join(f"{n:,}" for n in header.GetSize())
        raise InputError(f"{path.name} is truncated or damaged: it lacks the {size} values that it claims.")
    return header


def read_image(header: sitk.ImageFileReader) -> sitk.Image:
    """The image behind a header, with only `PUBLIC_KEYS` as its metadata."""
    path = Path(header.GetFileName())
    try:
        with _allowing_skew(header):
            image = header.Execute()
    except RuntimeError as error:
        raise InputError(f"{path.name} is truncated or damaged.") from error
    if header.GetImageIO() != "NiftiImageIO" and not _is_intact(image, storage_of(path)):
        raise InputError(f"{path.name} is damaged: its checksum is wrong.")
    if header.GetImageIO() == "NiftiImageIO" and image.GetDimension() == 3:
        _follow_sform(image, header)
    if image.HasMetaDataKey("descrip") and _NIFTI_UNSETTLED in image.GetMetaData("descrip"):
        image.SetMetaData("cbctmar.handedness_known", "false")
    _replace_metadata(image, _public_metadata(image))
    return image


def read_voxels(path: Path, plane: int | None = None) -> np.ndarray:
    """A file's values, or those of one plane. Of a NIfTI file, ITK then keeps no others in memory."""
    header = read_header(path)
    if plane is not None and header.GetDimension() == 3:
        header.SetExtractIndex([0, 0, plane])
        header.SetExtractSize([*header.GetSize()[:2], 1])
    image = read_image(header)
    # NumPy keeps alive whatever offers it an interface, but ITK's view does not keep its image.
    view = sitk.GetArrayViewFromImage(image)
    return np.asarray(SimpleNamespace(__array_interface__=view.__array_interface__, owner=image))


@contextmanager
def _allowing_skew(header: sitk.ImageFileReader) -> Iterator[None]:
    """ITK refuses a NIfTI file whose axes are not square, unless told to square them. Then it prints."""
    if header.GetImageIO() != "NiftiImageIO":
        yield
        return
    was_set, printed = _ALLOW_SKEW in os.environ, sitk.ProcessObject.GetGlobalWarningDisplay()
    os.environ.setdefault(_ALLOW_SKEW, "YES")
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    try:
        yield
    finally:
        sitk.ProcessObject.SetGlobalWarningDisplay(printed)
        if not was_set:
            os.environ.pop(_ALLOW_SKEW, None)


def _follow_sform(image: sitk.Image, header: sitk.ImageFileReader) -> None:
    """Give the image back the axes that ITK has squared. They are in RAS and in the file's unit of length."""
    if int(header.GetMetaData("sform_code")) <= 0:
        return
    rows = np.array([header.GetMetaData(f"srow_{axis}").split()[:3] for axis in "xyz"], np.float64)
    steps = rows * [[-1], [-1], [1]] * header.GetSpacing()[0] / abs(float(header.GetMetaData("pixdim[1]")))
    spacing = np.linalg.norm(steps, axis=0)
    if header.HasMetaDataKey("ITK_sform_corrected") and header.GetMetaData("ITK_sform_corrected") == "YES":
        image.SetSpacing(spacing.tolist())
        image.SetDirection((steps / spacing).ravel().tolist())
    elif not np.allclose(spacing, image.GetSpacing(), rtol=0.01):
        logger.warning("The NIfTI file states two voxel sizes; its pixdim is used, and not its sform's.")


def index_to_lps(image: sitk.Image | sitk.ImageFileReader) -> np.ndarray:
    """The 4 x 4 matrix that takes a 3D image's (i, j, k, 1) to mm."""
    matrix = np.eye(4)
    matrix[:3, :3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    matrix[:3, 3] = image.GetOrigin()
    return matrix


def voxel_type(header: sitk.ImageFileReader) -> np.dtype:
    """The NumPy type of each value of a voxel."""
    return sitk.GetArrayFromImage(sitk.Image([1, 1], header.GetPixelID())).dtype


def voxel_bytes(header: sitk.ImageFileReader) -> int:
    """The bytes that the image takes in memory."""
    return math.prod(header.GetSize()) * header.GetNumberOfComponents() * voxel_type(header).itemsize


def write_image(image: sitk.Image, path: PathLike, *, compress: bool = False) -> None:
    """Write an image in its own pixel type, whole or not at all, with only `PUBLIC_KEYS` as metadata."""
    suffix = image_suffix(path)
    if suffix is None:
        raise InputError(f"Cannot write {path}: its name must end in one of {', '.join(IMAGE_FORMATS)}.")
    with atomic_path(path) as temporary:
        plain = image.GetDimension() == 3 and image.GetNumberOfComponentsPerPixel() == 1
        if suffix == ".nrrd" and plain and not compress:
            voxels = sitk.GetArrayViewFromImage(image)
            write_raw_nrrd(voxels, index_to_lps(image), _public_metadata(image), temporary)
            return
        # ITK picks the layout by the ending, and knows endings in lower case only.
        stem = temporary.name[: -len(suffix)] if image_suffix(temporary) == suffix else "image"
        written = temporary.with_name(stem + suffix)
        try:
            sitk.WriteImage(_public(image, suffix), str(written), compress, 1)
            read_header(written)
        except (RuntimeError, InputError) as error:
            raise InputError(f"Cannot write {path}: the disk may be full.") from error
        written.rename(temporary)


def _public_metadata(image: sitk.Image) -> dict[str, str]:
    texts = {key: image.GetMetaData(key) for key in PUBLIC_KEYS if image.HasMetaDataKey(key)}
    return {key: " ".join(text.encode("ascii", "replace").decode().split()) for key, text in texts.items()}


def _replace_metadata(image: sitk.Image, metadata: dict[str, str]) -> None:
    for key in image.GetMetaDataKeys():
        image.EraseMetaData(key)
    for key, text in metadata.items():
        image.SetMetaData(key, text)


def _public(image: sitk.Image, suffix: str) -> sitk.Image:
    """The image without its other metadata. The voxels are copied only if it has to change."""
    metadata = _public_metadata(image)
    if suffix.startswith(".nii") and metadata.get("cbctmar.handedness_known") == "false":
        metadata["ITK_FileNotes"] = _NIFTI_UNSETTLED
    if metadata == {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}:
        return image
    public = sitk.Image(image)
    public.MakeUnique()  # Until then, erasing a key would erase it from the caller's image too.
    _replace_metadata(public, metadata)
    return public


def _is_whole(header: sitk.ImageFileReader, storage: Storage) -> bool:
    needed = voxel_bytes(header)
    if header.GetImageIO() == "NiftiImageIO":
        # A scaled NIfTI file holds narrower values than the image that is read from it.
        bits, offset = (int(float(header.GetMetaData(key))) for key in ("bitpix", "vox_offset"))
        needed = math.prod(header.GetSize()) * bits // 8 + offset
    if storage.file is None:
        return True
    present = storage.file.stat().st_size - storage.start
    if storage.encoding == "raw":
        return present >= needed
    if storage.encoding == "text":
        return present >= math.prod(header.GetSize())
    if present < storage.length or present * _DEFLATE_BEST_RATIO < needed:
        return False
    # A whole gzip stream ends with its own length, so only an odd or broken one has to be unpacked.
    if storage.encoding == "zlib" or int.from_bytes(storage.trailer()[4:], "little") == needed % 2**32:
        return True
    return storage.unpacks_to(needed)


def _is_intact(image: sitk.Image, storage: Storage) -> bool:
    """Whether a compressed file's checksum holds. ITK checks that for NIfTI only."""
    if storage.file is None or storage.encoding not in ("gzip", "zlib"):
        return True
    voxels, trailer = sitk.GetArrayViewFromImage(image).data, storage.trailer()
    if storage.encoding == "gzip":
        same = zlib.crc32(voxels) == int.from_bytes(trailer[:4], "little")
    else:
        same = zlib.adler32(voxels) == int.from_bytes(trailer[4:], "big")
    return same or storage.unpacks_to(voxels.nbytes)
