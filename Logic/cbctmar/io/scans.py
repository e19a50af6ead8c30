"""Files in, a `Scan` out: the public face of the readers and the preprocessing."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..calibration.attenuation import to_line_integrals
from ..calibration.axis import lies_horizontally
from ..calibration.rings import remove_rings
from ..calibration.unscaling import unscale
from ..calibration.usable import fill, usable_box, usable_in_integrals, usable_off_axis
from ..calibration.values import is_scaled
from ..errors import InputError
from ..geometry import Geometry
from ..reporting import logger
from ..runtime.progress import Progress, silent
from ..scan import Scan
from . import scan_toml
from .acquisition import Field, Settings, Views
from .atomic import atomic_path, refuse_occupied
from .calibrated import GeometryCheck
from .choices import SCAN_SETTINGS
from .circle import direction_of
from .description import describe
from .folders import is_headerless
from .settings import stated
from .stacks import open_views, write_stack

_CHECKING = "Checking the geometry"


def read_scan(
    path: str | Path,
    *,
    geometry: str | Path | Geometry | None = None,
    sod: float | None = None,
    sdd: float | None = None,
    pixel: float | Sequence[float] | None = None,
    arc: float | None = None,
    angles: str | Path | Sequence[float] | np.ndarray | None = None,
    axis: str | None = None,
    offset: float | None = None,
    roll: float | None = None,
    direction: str | None = None,
    flat: Field | None = None,
    dark: Field | None = None,
    values: str | None = None,
    rings: bool | None = None,
    kv: float | None = None,
    mu_water: float | None = None,
    raw: str | None = None,
    dataset: str | None = None,
    progress: Progress = silent,
) -> Scan:
    """Read a stack, a folder of views, one image, a scan.toml or a scanner's files as line integrals.

    What is left out comes from the files or else from the data, and `Scan.report` says which.

    Args:
        geometry: RTK XML, a scan.toml, 3 x 4 matrices or a `Geometry`. It is used as it is.
        sod: From the source to the axis, in mm.
        sdd: From the source to the detector, in mm.
        pixel: The detector's pitch in mm: one number, or along a row and down a column.
        arc: The degrees that evenly spaced views cover. The default is 360.
        angles: Each view's angle in degrees, or a file that lists them.
        axis: How the rotation axis lies in the images: "vertical" or "horizontal".
        offset: Where the axis falls, in mm from the image's centre towards higher columns (or rows).
        roll: The detector's turn in its own plane, in degrees.
        direction: "ccw" if the angles rise from view to view, "cw" if they fall.
        flat: The counts with nothing in the beam: an image, images to average, or one number.
        dark: The counts with the beam off, likewise.
        values: "counts", "transmission", "line-integrals", or "display" for images with bright bone.
        rings: Whether to even out the pixels' gains. By default, only for counts with no flat field.
        kv: The tube's voltage.
        mu_water: Water's attenuation per mm.
        raw: The columns, rows and type of headerless views, such as "1024x768:uint16". Add ":big" if they
            are big-endian.
        dataset: Where the views are in an HDF5 file that holds several stacks or scans.
    """
    given = Settings(**{name: value for name, value in locals().items() if name in SCAN_SETTINGS})
    description = describe(Path(path), given)
    acquisition, views = description.acquisition, description.acquisition.views
    settings = acquisition.settings
    if description.missing and (sod is not None or sdd is not None):
        raise InputError(f"The geometry also needs {' and '.join(f'--{n}' for n in description.missing)}.")
    if "flat" in description.missing:
        raise InputError("The scan used a bow-tie filter, but its air scan was not found: give it as --flat.")
    report: dict[str, Any] = _outline(acquisition.format, views.shape, acquisition.warnings)
    report["handedness_known"] = acquisition.handedness_known
    if views.pixel is not None and views.origin is not None:
        header = {"pixel_mm": views.pixel, "origin_mm": views.origin, "direction": views.direction}
        report["header"] = {name: list(numbers) for name, numbers in header.items()}

    flat_image = _field(settings.flat, "flat", views.shape[1:], settings.raw)
    dark_image = _field(settings.dark, "dark", views.shape[1:], settings.raw)
    projections = np.require(views.load(progress), np.float32, ["C_CONTIGUOUS", "WRITEABLE"])
    names = [file.name for file in views.files] if len(views.files) == len(projections) else None
    usable = to_line_integrals(
        projections,
        values=settings.values,
        flat=flat_image,
        dark=dark_image,
        geometry=description.geometry,
        names=names,
        report=report,
        progress=progress,
    )
    as_read = None
    if report["values"] == "line-integrals":
        if is_scaled(projections):
            settings = _unscaled(projections, description.geometry, settings, report)
        if not is_scaled(projections):
            usable = usable_in_integrals(projections, description.geometry)
            as_read = projections[:, ~usable]
            fill(projections, ~usable)
    usable = np.ones(views.shape[1:], bool) if usable is None else usable
    final, report["estimated"] = description.geometry, {}
    if final is not None:
        progress(_CHECKING, 0.0)
        check = GeometryCheck(projections, usable_box(usable), settings, names, report)
        circle = description.circle
        final = check.of_circle(circle) if circle else check.of_geometry(final, refine=acquisition.refine)
        progress(_CHECKING, 1.0)
    if as_read is not None:  # Line integrals stay as they are until `Scan.with_gaps_filled`.
        projections[:, ~usable] = as_read
    if final is not None:
        if report["values"] != "line-integrals":
            also = usable_off_axis(projections, final)
            fill(projections, usable & ~also)
            usable &= also
        if settings.rings or (settings.rings is None and report["values"] == "counts" and flat_image is None):
            report["rings_rms"] = remove_rings(projections, final, progress)
    report["dead_pixels"] = int(usable.size - usable.sum())
    report["geometry"] = _summary(final)
    for warning in report["warnings"]:
        logger.warning(warning)
    return Scan(projections, final, settings.mu_water, settings.kv, report, acquisition.source, usable)


def describe_scan(path: str | Path, **keywords: Any) -> dict[str, Any]:
    """What `read_scan` understands before it loads the views, and under "missing" what a geometry lacks."""
    description = describe(Path(path), Settings(**keywords))
    acquisition = description.acquisition
    settings = stated(acquisition.settings)
    shown: dict[str, Any] = {
        name: value for name, value in settings.items() if isinstance(value, str | int | float)
    }
    shown |= {name: str(value) for name, value in settings.items() if isinstance(value, Path)}
    if np.ndim(settings.get("pixel", 0)):
        shown["pixel"] = list(settings["pixel"])
    return _outline(acquisition.format, acquisition.views.shape, acquisition.warnings) | {
        "geometry": _summary(description.geometry),
        "settings": shown,
        "missing": list(description.missing),
    }


def input_files(path: str | Path, **keywords: Any) -> list[Path]:
    """Every file and folder that `read_scan` reads."""
    return list(describe(Path(path), Settings(**keywords)).files)


def write_scan(scan: Scan, folder: str | Path) -> Path:
    """Write the line integrals and a scan.toml into a new or empty folder, and return the latter's path."""
    refuse_occupied(folder)
    with atomic_path(folder) as temporary:
        temporary.mkdir()
        write_stack(scan.projections, temporary / "projections.nrrd")
        (temporary / scan_toml.NAME).write_text(scan_toml.scan_toml_text(scan, "projections.nrrd"), "utf-8")
    return Path(folder) / scan_toml.NAME


def _field(field: Field | None, name: str, shape: tuple[int, int], raw: str | None) -> np.ndarray | None:
    """A flat or dark field as one float32 image."""
    if field is None:
        return None
    if isinstance(field, str | Path):
        field = open_views(field, raw=raw if is_headerless(Path(field)) else None)
    images = field.load(silent) if isinstance(field, Views) else np.array(field, np.float32)
    if images.ndim == 0:
        return np.full(shape, images, np.float32)
    if images.shape[-2:] != shape:
        raise InputError(
            f"The {name} field is {' x '.join(map(str, images.shape[:-3:-1]))} pixels, "
            f"but the views are {shape[1]} x {shape[0]}."
        )
    return images.reshape(-1, *shape).mean(axis=0, dtype=np.float64).astype(np.float32)


def _unscaled(
    views: np.ndarray, geometry: Geometry | None, settings: Settings, report: dict[str, Any]
) -> Settings:
    """The settings that still hold once the views are rescaled: only the tissue then tells where water is."""
    if (divisor := unscale(views, geometry, settings.mu_water)) is None:
        return settings
    report["divided_by"] = divisor
    report["warnings"].append(
        "The line integrals are scaled by an unknown number, so HU are set by the soft tissue alone."
    )
    return replace(settings, kv=None, mu_water=None)


def _outline(kind: str, shape: tuple[int, int, int], warnings: Sequence[str]) -> dict[str, Any]:
    return {"format": kind, "views": shape[0], "rows": shape[1], "columns": shape[2], "warnings": [*warnings]}


def _summary(geometry: Geometry | None) -> dict[str, Any] | None:
    if geometry is None:
        return None
    angles = np.sort(geometry.angles_deg)
    gaps = np.diff(angles, append=angles[0] + 360)
    return {
        "sod_mm": round(float(geometry.sod.mean()), 4),
        "sdd_mm": round(float(geometry.sdd.mean()), 4),
        "pixel_mm": [round(pitch, 6) for pitch in geometry.pixel],
        "arc_deg": round(float(360 - gaps.max() + np.median(gaps)), 2),
        "axis": "horizontal" if lies_horizontally(geometry) else "vertical",
        "direction": direction_of(geometry.angles_deg),
    }
