"""Nikon (X-Tek) scans: an .xtekct file beside numbered TIFF views. The conventions are CIL's."""

from pathlib import Path

import numpy as np

from ...errors import InputError
from ...geometry import Geometry
from ..acquisition import Acquisition, Settings, Views
from ..folders import open_files, open_folder
from .fields import Fields, ini_fields
from .layout import binning, check_count, files_like, numbered_tiffs, only_one
from .orbits import as_displayed, rotation


def open_scan(path: Path) -> Acquisition | None:
    """The scan of an .xtekct file, or of the folder that holds one."""
    description = only_one(files_like(path, r".*\.xtekct")) if path.is_dir() else path
    if description is None or description.suffix.lower() != ".xtekct":
        return None
    fields = _fields(description)
    folder = description.parent / fields.text("InputFolderName").replace("\\", "/")
    folder = folder if files_like(folder, r".*\.tiff?") else description.parent
    if not files_like(folder, r".*\.tiff?"):
        raise InputError(f"No TIFF views lie beside {description.name}.")
    files = numbered_tiffs(folder, fields.text("Name") + fields.text("InputSeparator"))
    return describe(description, open_files(files) if files else open_folder(folder))


def describe(description: Path, views: Views) -> Acquisition:
    """The views with the geometry, air level and voltage that an .xtekct file states."""
    fields = _fields(description)
    check_count(description, fields.number("Projections"), views.files, views.shape[0])
    settings = Settings(
        geometry=_geometry(fields, views),
        flat=fields.number("WhiteLevel", 0) or None,
        kv=fields.number("XraykV", 0) or None,
    )
    return Acquisition(format="Nikon", views=views, settings=settings, refine=True)


def _fields(description: Path) -> Fields:
    fields = ini_fields(description, "XTekCT", "Xrays")
    if fields.text("Units").lower()[:2] not in ("", "mm"):
        raise InputError(f"{description.name} is in '{fields.text('Units')[:10]}'; only mm can be read.")
    return fields


def _geometry(fields: Fields, views: Views) -> Geometry:
    number = fields.number
    scale = binning(fields.path, (number("DetectorPixelsY"), number("DetectorPixelsX")), views.shape[1:])
    sod, sdd = number("SrcToObject"), number("SrcToDetector")
    pixel = scale * number("DetectorPixelSizeX"), scale * number("DetectorPixelSizeY")
    bench = as_displayed(Geometry.circle(sod=sod, sdd=sdd, pixel=pixel, shape=views.shape[1:], angles_deg=0))
    # A positive DetectorOffsetY raises the detector, and the rows count downwards.
    bench = bench.shifted(
        columns=number("DetectorOffsetX", 0) / pixel[0], rows=-number("DetectorOffsetY", 0) / pixel[1]
    )
    # Older files give the axis's shadow at the detector's top and bottom; newer ones, the axis itself.
    top, bottom = number("CentreOfRotationTop", 0), number("CentreOfRotationBottom", 0)
    offset = number("ObjectOffsetX", (top + bottom) / 2 * sod / sdd)
    roll = number("ObjectRoll", np.degrees(np.arctan2(bottom - top, views.shape[1] * pixel[1])))
    lean = rotation((0, 1, 0), -roll) @ rotation((1, 0, 0), number("ObjectTilt", 0))
    angles = number("InitialAngle", 0) - 180 + number("AngularStep") * np.arange(views.shape[0])
    return bench.moved(np.eye(3), (offset, 0, 0)).moved(rotation((0, 0, 1), angles) @ lean)
