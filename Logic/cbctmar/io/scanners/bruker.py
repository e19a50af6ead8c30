"""Bruker (SkyScan) scans: a .log file beside numbered TIFF views. The conventions are TIGRE's."""

from pathlib import Path

import numpy as np

from ...errors import InputError
from ...geometry import Geometry
from ..acquisition import Acquisition, Settings, Views
from ..folders import missing_file, open_files
from ..text import MAX_TEXT_BYTES
from .fields import Fields, ini_fields
from .layout import binning, check_count, files_like, numbered_tiffs, only_one
from .orbits import as_displayed


def open_scan(path: Path) -> Acquisition | None:
    """The scan of a SkyScan .log file, or of the folder that holds one. Other logs are ignored."""
    if path.is_dir():
        logs = [log for log in files_like(path, r".*\.log") if log.stat().st_size <= MAX_TEXT_BYTES]
        logs = [log for log in logs if "Object to Source (mm)" in _fields(log)]
        # A reconstruction's log repeats the scan's, under a name that no view has.
        description = only_one(
            [log for log in logs if numbered_tiffs(path, log.stem) and not log.stem.endswith("_rec")] or logs
        )
    else:
        description = path if path.suffix.lower() == ".log" else None
    if description is None:
        return None
    prefixes = _fields(description).text("Filename Prefix"), description.stem
    files = next(filter(None, (numbered_tiffs(description.parent, prefix) for prefix in prefixes)), None)
    if files is None:
        raise InputError(f"No TIFF views lie beside {description.name} under the name that it gives them.")
    return describe(description, open_files(files))


def describe(description: Path, views: Views) -> Acquisition:
    """The views with the geometry and voltage that a log states."""
    fields = _fields(description)
    number = fields.number
    if fields.text("Scanning Trajectory").upper() in ("SPIRAL", "HELICAL"):
        raise InputError(
            f"{description.name} describes a spiral scan; only circular ones can be reconstructed."
        )
    # Some scanners count a last file that is not a view.
    count, stated = views.shape[0], number("Number of Files")
    if stated != count + 1 or missing_file(views.files):
        check_count(description, stated, views.files, count)
    rows = number("Number of Rows", views.shape[1])
    scale = binning(description, (rows, number("Number of Columns", views.shape[2])), views.shape[1:])
    sod, sdd = number("Object to Source (mm)"), number("Camera to Source (mm)")
    sense = 1 if fields.text("Rotation Direction").upper() == "CW" else -1
    circle = Geometry.circle(
        sod=sod,
        sdd=sdd,
        # The stated size is that at the axis, and already allows for binning and the camera's optics.
        pixel=scale * number("Image Pixel Size (um)") / 1000 * sdd / (sod or 1),
        shape=views.shape[1:],
        angles_deg=sense * number("Rotation Step (deg)") * np.arange(count),
    )
    geometry = as_displayed(circle).shifted(rows=(number("Optical Axis (line)", rows / 2) - rows / 2) / scale)
    settings = Settings(geometry=geometry, kv=number("Source Voltage (kV)", 0) or None)
    return Acquisition(format="Bruker", views=views, settings=settings, refine=True)


def _fields(description: Path) -> Fields:
    return ini_fields(description, "Acquisition")
