"""A path that may hold either projections or a reconstructed volume."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from ..calibration.values import are_slices
from ..runtime.limits import MAX_VOLUME_SIDE
from ..runtime.progress import silent
from .dicom.sniff import is_zip
from .image_files import is_image_file, read_header
from .image_headers import storage_of
from .report import collecting_warnings
from .scans import describe_scan
from .stacks import open_views
from .volumes import check_volume_header, read_volume


def holds_volume(source: Path, reading: Mapping[str, Any]) -> bool:
    """What the keywords for reading it imply, or else what its files say."""
    if "series" in reading or reading.keys() & {"geometry", "sod", "sdd", "values", "raw"}:
        return "series" in reading
    if source.is_file() and is_image_file(source):
        views = open_views(source)
        if max(views.shape) > MAX_VOLUME_SIDE:
            return False
        if views.read is None:
            return are_slices(views.load(silent))
        # A compressed file is unpacked anew up to each plane, so a few from its first half must do.
        planes = np.linspace(0.1, 0.5, 3) if storage_of(source).encoding == "gzip" else np.linspace(0, 1, 12)
        chosen = np.unique((planes * (views.shape[0] - 1)).round().astype(int)).tolist()
        return are_slices(np.reshape([views.read(plane) for plane in chosen], (-1, *views.shape[1:])))

    from .dicom.series import holds_slices

    return source.exists() and holds_slices(source)


def volume_files(source: Path) -> list[Path]:
    """What `read_volume` reads: also the voxels beside a header, and the other slices beside one slice."""
    if not source.is_file() or is_zip(source):
        return [source]
    if is_image_file(source):
        read_header(source, check_volume_header)
        return [source, storage_of(source).file or source]

    from .dicom.files import path_of
    from .dicom.series import find_series

    return [source, *{path_of(one.tags) for series in find_series(source).series for one in series}]


def describe_source(source: Path, reading: Mapping[str, Any]) -> dict[str, Any]:
    """Its "kind", what is understood, what is "missing", and any "warnings". No patient data."""
    if not holds_volume(source, reading):
        return {"kind": "scan", **describe_scan(source, **reading)}
    with collecting_warnings(warnings := list[str]()):
        image = read_volume(source, series=reading.get("series"), allow_missing=True)
    values = sitk.GetArrayViewFromImage(image)
    return {
        "kind": "volume",
        "size": image.GetSize(),
        "spacing_mm": image.GetSpacing(),
        "origin_mm": image.GetOrigin(),
        "direction": image.GetDirection(),
        "type": values.dtype.name,
        "lowest": values.min(),
        "highest": values.max(),
        "missing": [],
        "warnings": warnings,
    }
