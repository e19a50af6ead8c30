"""Arrays [view, row, column] from and to files: views, traces and repaired views."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..runtime.progress import silent
from ..scan import Scan
from .acquisition import Views
from .atomic import atomic_path
from .folders import is_headerless, open_folder
from .image_headers import IMAGE_FORMATS
from .raw import open_raw
from .stack_files import TIFFS, open_file, suffix_of

WRITABLE = (*IMAGE_FORMATS, ".npy", *TIFFS, ".png")


def open_views(
    path: str | Path, dtype: type = np.float32, *, skip: Collection[Path] = (), raw: str | None = None
) -> Views:
    """A stack, a single image, or a folder of views without the files in `skip`. `read_scan` has `raw`."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"'{path}' does not exist.")
    if raw is None and is_headerless(path):
        raise InputError(
            f"'{path.name}' holds raw views with no header: state their columns, rows and type, such as "
            "--raw 1024x768:uint16."
        )
    if path.suffix.lower() == ".zip":
        raise InputError(f"'{path.name}' holds no DICOM views, the only ones read from a zip: unpack it.")
    if path.is_dir():
        return open_folder(path, dtype, skip=skip, raw=raw)
    return open_file(path, dtype) if raw is None else open_raw([path], raw, dtype)


def read_trace(path: str | Path) -> np.ndarray:
    """A boolean array [view, row, column] that is true where the file is not zero."""
    return open_views(path, np.bool_).load(silent)


def check_stack_output(path: str | Path) -> None:
    """Refuse, before any work, a name that `write_stack` cannot write."""
    if suffix_of(Path(path)) not in WRITABLE or Path(path).is_dir():
        raise InputError(f"Cannot write {path}: it must be a file ending in one of {', '.join(WRITABLE)}.")


def write_stack(array: np.ndarray, path: str | Path, *, like: Scan | None = None) -> None:
    """Write views, or a boolean trace as 0 and 1 (0 and 255 in a PNG), whole or not at all.

    The pixel size and origin that `like` was read with are kept, because RTK's geometry depends on them.
    """
    check_stack_output(path)
    suffix, is_trace = suffix_of(Path(path)), array.dtype == np.bool_
    if suffix == ".png" and not (is_trace and len(array) == 1):
        raise InputError(f"Cannot write {path}: a PNG holds only the trace of one view; use .nrrd or .tif.")
    array = array.view(np.uint8) if is_trace else array
    if suffix in IMAGE_FORMATS:
        _write_itk(array, Path(path), like.report.get("header") if like else None, compress=is_trace)
        return
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        if suffix == ".npy":
            np.save(file, array)
        elif suffix == ".png":
            from PIL import Image

            Image.fromarray(array[0] * np.uint8(255)).save(file, format="PNG")
        else:
            import tifffile

            tifffile.imwrite(file, array, photometric="minisblack", compression="zlib" if is_trace else None)


def _write_itk(array: np.ndarray, path: Path, header: dict | None, *, compress: bool) -> None:
    import SimpleITK as sitk

    from .image_files import write_image

    image = sitk.GetImageFromArray(array)
    if header:
        direction = np.eye(3)
        direction[:2, :2] = np.reshape(header["direction"], (2, 2))
        image.SetSpacing((*header["pixel_mm"], 1.0))
        image.SetOrigin((*header["origin_mm"], 0.0))
        if abs(np.linalg.det(direction)) > 0.99:
            image.SetDirection(direction.ravel().tolist())
    write_image(image, path, compress=compress)
