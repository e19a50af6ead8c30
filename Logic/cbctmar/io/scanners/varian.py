"""Varian scans: OBI (.hnd, ProjectionInfo.xml), TrueBeam and ProBeam (.xim, Scan.xml). Conventions: RTK's."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...geometry import Geometry
from ..acquisition import Acquisition, Settings
from .fields import Fields, xml_elements, xml_fields
from .frames import common_shape, views_of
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
    blanks = _blank_scans(description, images) if description else []

    def frames() -> Iterator[np.ndarray]:
        if not blanks:
            yield from (image.counts() for image in images)
            return
        air = np.maximum(np.mean([_per_dose(blank) for blank in blanks], axis=0), 1e-12)
        yield from (_per_dose(image) / air for image in images)

    views = views_of(files, (len(images), *shape), frames, pixel)
    if description is None:
        return Acquisition(format="Varian", views=views, settings=Settings(pixel=pixel, angles=angles, kv=kv))
    sod, sdd, lateral, axial = _distances(description, images)
    circle = Geometry.circle(sod=sod, sdd=sdd, pixel=pixel, shape=shape, angles_deg=angles)
    geometry = circle.shifted(columns=np.divide(lateral, pixel[0]), rows=np.divide(axial, pixel[1]))
    settings = Settings(geometry=geometry, kv=kv, values="transmission" if blanks else "counts")
    warnings = (
        () if blanks else ("No air scan was found: if the scan used a bow-tie filter, give one with --flat.",)
    )
    return Acquisition(
        format="Varian", views=views, settings=settings, refine=True, needs_angles=True, warnings=warnings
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


def _blank_scans(description: Path, images: list[Image]) -> list[Image]:
    """TrueBeam's views of air alone, where both they and the scan state their dose."""
    bow_tie = _fields(description).text("Bowtie").lower() not in ("", "none")
    pattern = f"Calibrations/Air-*/**/{'FilterBowtie*' if bow_tie else 'Filter'}.xim"
    blanks = [open_image(file) for file in sorted(description.parent.glob(pattern))]
    blanks = [blank for blank in blanks if blank.shape == images[0].shape]
    return blanks if all(image.properties.get("KVNormChamber", 0) > 0 for image in blanks + images) else []


def _per_dose(image: Image) -> np.ndarray:
    return image.counts() / np.float32(image.properties["KVNormChamber"])
