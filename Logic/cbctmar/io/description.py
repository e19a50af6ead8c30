"""Putting together what a scan's files and its user say about it, without loading a pixel."""

from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..geometry import Geometry
from . import scan_toml
from .acquisition import Acquisition, Settings, Views
from .choices import CIRCLE
from .circle import Circle, check_view_count, pixel_pair
from .folders import missing_file
from .hdf5 import open_hdf5
from .rtk_xml import rtk_geometry
from .scanners import open_scanner, read_geometry
from .settings import check_settings, overlaid, stated
from .simulated import open_simulated
from .stacks import open_views


@dataclass(frozen=True)
class Description:
    """A scan before its pixels are looked at.

    `circle` is set where the geometry comes from distances and angles; `missing` names the settings that
    a geometry still lacks. `files` is everything that reading the scan opens.
    """

    acquisition: Acquisition
    geometry: Geometry | None
    circle: Circle | None
    missing: tuple[str, ...]
    files: tuple[Path, ...]


def describe(path: Path, given: Settings) -> Description:
    """Open the scan at `path` and lay the user's settings over its own."""
    check_settings(given)
    if not path.exists():
        raise InputError(f"'{path}' does not exist.")
    files = [path, *_named_files(given)]
    if path.is_dir() and (path / scan_toml.NAME).is_file():
        path = path / scan_toml.NAME
    descriptions = []
    if _is_toml(path):
        descriptions.append(scan_toml.read_scan_toml(path))
        files += [path, descriptions[0].views]
        path = descriptions[0].views
    if isinstance(given.geometry, str | Path) and _is_toml(Path(given.geometry)):
        descriptions.append(scan_toml.read_scan_toml(Path(given.geometry)))
        given = replace(given, geometry=None)
    files += [file for described in descriptions for file in _named_files(described.settings)]

    layout = reduce(overlaid, [*(described.settings for described in descriptions), given])
    found = _opened(path, layout, skip=files)
    views, settings, known = found.views, found.settings, None
    for described in descriptions:
        settings = overlaid(settings, described.settings_for(views.shape[1:]))
        known = described.handedness_known if given.geometry is None else None
    settings = overlaid(settings, given)
    warnings = [*found.warnings, *views.warnings]
    files += [*views.files, *_named_files(settings)]
    if isinstance(settings.geometry, str | Path):
        told = _geometry_file(Path(settings.geometry), views, settings)
        warnings += told.warnings
        settings = overlaid(told.settings, replace(settings, geometry=None))
        found = replace(
            found, settings=told.settings, refine=told.refine, handedness_known=told.handedness_known
        )

    circle, geometry = None, settings.geometry
    missing: tuple[str, ...] = ()
    if isinstance(geometry, Geometry):
        _check_fit(geometry, settings, views)
        is_own = geometry is found.settings.geometry
        found = found if is_own else replace(found, refine=False, handedness_known=True)
    else:
        settings = replace(settings, pixel=views.pixel if settings.pixel is None else settings.pixel)
        missing = tuple(name for name in ("sod", "sdd", "pixel") if getattr(settings, name) is None)
        missing += ("angles",) if found.needs_angles and settings.angles is None and not settings.arc else ()
        if settings.angles is None and (settings.sod or settings.sdd):
            _refuse_gap(views)
        circle = None if missing else Circle.of(settings, views.shape, warnings)
        geometry = circle.geometry if circle else None
        if settings.direction not in (None, found.settings.direction):
            found = replace(found, handedness_known=True)
    missing += ("flat",) if found.needs_flat and settings.flat is None else ()
    known = found.handedness_known if known is None else known
    acquisition = replace(found, settings=settings, handedness_known=known, warnings=tuple(warnings))
    return Description(acquisition, geometry, circle, missing, tuple(dict.fromkeys(files)))


def _is_toml(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def _named_files(settings: Settings) -> list[Path]:
    values = (settings.geometry, settings.angles, settings.flat, settings.dark)
    return [Path(value) for value in values if isinstance(value, str | Path)]


def _opened(path: Path, settings: Settings, *, skip: list[Path]) -> Acquisition:
    if settings.raw is None and path.exists():
        if found := open_hdf5(path, settings.dataset, skip=skip):
            return found
        if settings.dataset is not None:
            raise InputError(f"'{path.name}' is no HDF5 file, so 'dataset' cannot be given.")
        if path.suffix.lower() == ".npz" and path.is_file():
            return open_simulated(path)
        if found := open_scanner(path):
            return found
    views = open_views(path, skip=skip, raw=settings.raw)
    kind = "folder of views" if path.is_dir() else "stack" if views.shape[0] > 1 else "image"
    return Acquisition(format=kind, views=views)


def _refuse_gap(views: Views) -> None:
    if name := missing_file(views.files):
        raise InputError(
            f"The view '{name}' is missing: put it back, or list the angles of those that remain."
        )


def _check_fit(geometry: Geometry, settings: Settings, views: Views) -> None:
    if unused := [name for name in stated(settings) if name in CIRCLE and name != "pixel"]:
        raise InputError(f"The scan has a full geometry, so '{unused[0]}' cannot be given as well.")
    if len(geometry) > views.shape[0]:
        _refuse_gap(views)
    check_view_count(len(geometry), views.shape, "the geometry")
    if geometry.shape != views.shape[1:]:
        raise InputError(
            f"The geometry is for views of {geometry.shape[1]} x {geometry.shape[0]} pixels, "
            f"but the scan's are {views.shape[2]} x {views.shape[1]}."
        )


def _geometry_file(path: Path, views: Views, settings: Settings) -> Acquisition:
    """What RTK's XML, projection matrices or a scanner's description says of the views."""
    if not path.is_file():
        raise InputError(f"The geometry file '{path}' does not exist.")
    if settings.pixel is not None:
        pixel = pixel_pair(settings.pixel)
        if views.pixel is None or not np.allclose(pixel, views.pixel, rtol=1e-3):
            views = replace(views, pixel=pixel, origin=None)
    if path.suffix.lower() != ".xml":
        return read_geometry(path, views)
    geometry, warnings = rtk_geometry(path, views), []
    if views.origin == (0, 0) and _centre_margin(geometry).min() < 1:
        geometry = rtk_geometry(path, replace(views, origin=None))
        warnings.append("The views' header puts their origin at a corner, so they were taken as centred.")
    told = Settings(geometry=geometry)
    return Acquisition(
        format="RTK", views=views, settings=told, handedness_known=True, warnings=tuple(warnings)
    )


def _centre_margin(geometry: Geometry) -> np.ndarray:
    """How far the isocentre falls inside the detector, in rows and in columns."""
    place = np.median(geometry.project([0, 0, 0])[:, 0], axis=0)
    return np.minimum(place, np.subtract(geometry.shape, 1) - place)
