"""Varian scans: OBI (.hnd, ProjectionInfo.xml), TrueBeam and ProBeam (.xim, Scan.xml). Conventions: RTK's."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...geometry import Geometry
from ..acquisition import Acquisition, Settings
from ..circle import direction_of
from ..loading import common_shape, views_of
from .fields import Fields, xml_elements, xml_fields
from .layout import files_like
from .varian_files import Image, open_image

_DESCRIPTIONS = r"(Scan|ProjectionInfo)\.xml"


def open_scan(path: Path) -> Acquisition | None:
    """The scan of a Varian folder, of its XML file, or of the subfolder that holds its views."""
    named = path.suffix.lower() in (".xim", ".hnd") or path in files_like(path.parent, _DESCRIPTIONS)
    files = _view_files(path.parent if named else path)
    images = [image for image in map(open_image, files) if image.shape != (0, 0)]
    if not images:
        return None
    files = [image.path for image in images]
    shape = common_shape(files, [image.shape for image in images])
    pixel = _stated(images[0], "PixelWidth"), _stated(images[0], "PixelHeight")
    angles = [_stated(image, "Angle") for image in images]
    kv = images[0].properties.get("KVKiloVolts") or None
    above = (files_like(folder, _DESCRIPTIONS) for folder in files[0].resolve().parents[:3])
    description = next((found[0] for found in above if found), None)
    blanks = _blank_scans(description, images, angles) if description else []

    def frames() -> Iterator[np.ndarray]:
        if not blanks:
            yield from (image.counts() for image in images)
            return
        airs = np.array([_per_dose(blank) for blank in blanks], np.float32)
        for image, shares in zip(images, _shares(blanks, angles), strict=True):
            used = np.flatnonzero(shares)
            yield _per_dose(image) / np.maximum(np.tensordot(shares[used], airs[used], 1), 1e-12)

    views = views_of(files, (len(images), *shape), frames, pixel)
    if description is None:
        return Acquisition(format="Varian", views=views, settings=Settings(pixel=pixel, angles=angles, kv=kv))
    sod, sdd, lateral, axial = _distances(description, images)
    circle = Geometry.circle(sod=sod, sdd=sdd, pixel=pixel, shape=shape, angles_deg=angles)
    geometry = circle.shifted(columns=np.divide(lateral, pixel[0]), rows=np.divide(axial, pixel[1]))
    settings = Settings(geometry=geometry, kv=kv, values="transmission" if blanks else "counts")
    has_bow_tie = _has_bow_tie(description)
    unknown = has_bow_tie is None and not blanks
    return Acquisition(
        format="Varian",
        views=views,
        settings=settings,
        refine=True,
        needs_angles=True,
        needs_flat=bool(has_bow_tie) and not blanks,
        warnings=("The files hold no air scan: if a bow-tie filter was used, --flat must give one.",)
        * unknown,
    )


def _view_files(folder: Path) -> list[Path]:
    pattern = r"(?!Filter).*\d\.(xim|hnd)"
    if files := files_like(folder, pattern):
        return files
    if not files_like(folder, _DESCRIPTIONS):
        return []
    inside = [*folder.glob("Acquisitions/*"), *folder.glob("Scan*")]
    runs = [files for run in sorted(inside) if (files := files_like(run, pattern))]
    if len(runs) > 1:
        raise InputError(
            f"{folder} holds {len(runs)} acquisitions; name the folder of one, such as {runs[0][0].parent}."
        )
    return runs[0] if runs else []


def _stated(image: Image, name: str) -> float:
    if not np.isfinite(image.properties.get(name, np.nan)):
        raise InputError(f"{image.path.name} does not state its '{name}'.")
    return image.properties[name]


def _distances(description: Path, images: list[Image]) -> tuple[float, float, list[float], list[float]]:
    """The distances to the axis and the panel, and the panel's offsets along its rows and columns."""
    fields = _fields(description)
    number = fields.number
    if description.name.lower() == "scan.xml":
        lateral = [image.properties.get("KVDetectorLat", number("ImagerLat", 0)) for image in images]
        axial = [image.properties.get("KVDetectorLng", number("ImagerLng", 0)) for image in images]
        return number("SAD"), number("SID"), lateral, axial
    half_fan = number("DetectorPosLat") if fields.text("FanType").lower() == "halffan" else 0
    offset = number("CalibratedDetectorOffsetX") + half_fan, number("CalibratedDetectorOffsetY")
    return number("CalibratedSAD"), number("CalibratedSID"), [offset[0]], [offset[1]]


def _fields(description: Path) -> Fields:
    return xml_fields(description, xml_elements(description)[0].iter())


def _has_bow_tie(description: Path) -> bool | None:
    fields = _fields(description)
    return fields.text("Bowtie").lower() != "none" if "Bowtie" in fields else None


def _blank_scans(description: Path, images: list[Image], angles: list[float]) -> list[Image]:
    """TrueBeam's views of air alone, where both they and the scan state their dose."""
    pattern = r"FilterBowtie.*\.xim" if _has_bow_tie(description) else r"Filter\.xim"
    tops = [top for top in description.parent.iterdir() if top.name.lower() == "calibrations"]
    folders = [folder for top in tops for folder in top.glob("[Aa][Ii][Rr]*/**/")]
    files = [file for folder in sorted(folders) for file in files_like(folder, pattern)]
    # Version 2.7 has a set for each direction. The gantry turns clockwise as the source's angle rises.
    own_way = "_CW" if direction_of(np.array(angles)) == "ccw" else "_CC"
    files = [file for file in files if own_way in file.name.upper()] or files
    blanks = [blank for blank in map(open_image, files) if blank.shape == images[0].shape]
    return blanks if all(image.properties.get("KVNormChamber", 0) > 0 for image in blanks + images) else []


def _shares(blanks: list[Image], angles: list[float]) -> np.ndarray:
    """Each air scan's weight in each view. The filter sags as the gantry turns, so the nearest two count."""
    taken = np.array([blank.properties.get("Angle", np.nan) for blank in blanks]).round(1) % 360
    places, group = np.unique(
        taken if np.isfinite(taken).all() else np.zeros(len(blanks)), return_inverse=True
    )
    shares = np.array([np.interp(angles, places, one, period=360) for one in np.eye(len(places))])
    return (shares[group] / np.bincount(group)[group, None]).T.astype(np.float32)


def _per_dose(image: Image) -> np.ndarray:
    return image.counts() / np.float32(image.properties["KVNormChamber"])
