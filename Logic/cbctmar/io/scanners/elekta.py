"""Elekta XVI scans: .his views and a _Frames.xml. The conventions are RTK's."""

import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...geometry import Geometry
from ..acquisition import Acquisition, Settings
from ..loading import common_shape, plain_view, views_of
from .fields import Fields, xml_elements, xml_fields
from .layout import check_count, files_like

_SOD_MM, _SDD_MM, _PANEL_MM = 1000.0, 1536.0, 409.6
_BORDER = 4  # The panel's outermost pixels hold no image.
_OLD_NAMES = {"GantryAngle": ["Angle"]}
_HEADER = struct.Struct("<4s6x6H")
_MAGIC, _FILE_HEADER_BYTES = b"\x00\x70\x44\x00", 68


def open_scan(path: Path) -> Acquisition | None:
    """The scan in a folder of .his files, given the folder, its _Frames.xml or one of its views."""
    named = path.suffix.lower() == ".his" or path.name.lower() == "_frames.xml"
    folder = path.parent if named else path
    files = files_like(folder, r".*\.his")
    if not files:
        return None
    starts, shapes = zip(*map(_layout, files), strict=True)
    rows, columns = common_shape(files, shapes)

    def frames() -> Iterator[np.ndarray]:
        for file, start in zip(files, starts, strict=True):
            stored = plain_view(file, start, np.dtype("<u2"), (rows, columns), 0)
            # Values are inverted. RTK takes the highest for air, but behind metal it means no photon.
            yield 65535 - stored[_BORDER:-_BORDER, _BORDER:-_BORDER]

    shape, pixel = (rows - 2 * _BORDER, columns - 2 * _BORDER), (_PANEL_MM / columns, _PANEL_MM / rows)
    descriptions = files_like(folder, r"_Frames\.xml")
    views = views_of(files, (len(files), *shape), frames, pixel)
    if not descriptions:
        settings = Settings(sod=_SOD_MM, sdd=_SDD_MM, pixel=pixel, values="counts")
        return Acquisition(format="Elekta", views=views, settings=settings, needs_angles=True)

    description = descriptions[0]
    poses = [xml_fields(description, frame) for frame in xml_elements(description, "Frame")]
    check_count(description, len(poses), tuple(files), len(files))
    angles = [_number(pose, "GantryAngle") for pose in poses]
    geometry = Geometry.circle(sod=_SOD_MM, sdd=_SDD_MM, pixel=pixel, shape=shape, angles_deg=angles).shifted(
        columns=[-_number(pose, "UCentre") / pixel[0] for pose in poses],
        rows=[-_number(pose, "VCentre") / pixel[1] for pose in poses],
    )
    kv = xml_fields(description, xml_elements(description, "kV")).number("kV", 0) or None
    return Acquisition(
        format="Elekta", views=views, settings=Settings(geometry=geometry, values="counts", kv=kv)
    )


def _number(pose: Fields, name: str) -> float:
    """The value of a tag, from whose name an anonymiser may have cut a letter."""
    clipped = (name[:index] + name[index + 1 :] for index in range(len(name)))
    # "Centre" could be either of the two.
    others = [other for other in (*clipped, *_OLD_NAMES.get(name, ())) if other != "Centre"]
    return pose.number(next((other for other in (name, *others) if other in pose), name))


def _layout(file: Path) -> tuple[int, tuple[int, int]]:
    """Where a view's pixels start, and their (rows, columns)."""
    with file.open("rb") as stream:
        start = stream.read(_HEADER.size).ljust(_HEADER.size)
    magic, image_header_bytes, left, top, right, bottom, count = _HEADER.unpack(start)
    offset, rows, columns = _FILE_HEADER_BYTES + image_header_bytes, bottom - top + 1, right - left + 1
    whole = min(rows, columns) > 2 * _BORDER and file.stat().st_size >= offset + 2 * rows * columns
    if magic != _MAGIC or count != 1 or not whole:
        raise InputError(f"{file.name} is truncated, or is not an Elekta .his file of one view.")
    return offset, (rows, columns)
