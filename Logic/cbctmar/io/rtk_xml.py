"""RTK's geometry files. RTK's (x, y, z) is LPS (x, -z, y)."""

from pathlib import Path

import numpy as np

from ..errors import InputError
from ..geometry import Geometry
from ..runtime.limits import MAX_VIEWS
from .acquisition import Views
from .scanners.orbits import rotation
from .text import is_number, parse_number, read_xml

_PARAMETERS = (
    "SourceToIsocenterDistance",
    "SourceToDetectorDistance",
    "GantryAngle",
    "OutOfPlaneAngle",
    "InPlaneAngle",
    "SourceOffsetX",
    "SourceOffsetY",
    "ProjectionOffsetX",
    "ProjectionOffsetY",
    "RadiusCylindricalDetector",
)
_NAMES = {name.lower(): name for name in _PARAMETERS} | {"angle": "GantryAngle"}
_RTK_TO_LPS = np.array([[1.0, 0.0, 0.0], [0.0, 0.0, -1.0], [0.0, 1.0, 0.0]])


def rtk_geometry(path: str | Path, views: Views) -> Geometry:
    """The geometry of an RTK XML file, with the views' pixel size and origin. No origin means centred."""
    path = Path(path)
    table = _read_parameters(path)
    sid, sdd, gantry, out_of_plane, in_plane, source_x, source_y, shift_x, shift_y, radius = table.T
    if radius.any():
        raise InputError(f"'{path.name}' describes a curved detector, but only flat ones are supported.")
    if not sdd.all():
        raise InputError(f"'{path.name}' describes a parallel beam, but only cone beams are supported.")
    if (np.abs(sdd) < np.abs(sid)).any():
        raise InputError(
            f"In '{path.name}' the distance to the detector ({sdd[0]:g} mm) is less than the distance to "
            f"the axis ({sid[0]:g} mm), so the two are probably swapped."
        )
    if views.pixel is None:
        raise InputError("RTK's geometry has no pixel size and neither has the views' header: give --pixel.")

    _, rows, columns = views.shape
    steps = np.zeros((3, 2))
    steps[:2] = np.reshape(views.direction, (2, 2)) * views.pixel
    middle = np.zeros(3)
    if views.origin is not None:
        middle = (*views.origin, 0.0) + steps @ ((columns - 1) / 2, (rows - 1) / 2)
    upright = Geometry(
        np.stack([source_x, source_y, sid], axis=1),
        np.stack([shift_x, shift_y, sid - sdd], axis=1) + middle,
        np.tile(steps[:, 0], (len(table), 1)),
        np.tile(steps[:, 1], (len(table), 1)),
        (rows, columns),
    )
    turn = rotation((0, 1, 0), gantry) @ rotation((1, 0, 0), out_of_plane) @ rotation((0, 0, 1), in_plane)
    return upright.moved(_RTK_TO_LPS @ turn)


def _read_parameters(path: Path) -> np.ndarray:
    """One row of `_PARAMETERS` for each view. As in RTK, a value holds until it is given again."""
    root = read_xml(path)
    if root.tag != "RTKThreeDCircularGeometry" or root.get("version") not in ("2", "3"):
        raise InputError(f"'{path.name}' is not an RTK geometry file of version 2 or 3.")

    if len(root) > MAX_VIEWS + len(_PARAMETERS):
        raise InputError(f"'{path.name}' describes more than the limit of {MAX_VIEWS:,} views.")

    current, table = dict.fromkeys(_PARAMETERS, 0.0), []
    for child in root:
        for element in child.iter():
            if name := _NAMES.get(element.tag.lower()):
                if not is_number(element.text or ""):
                    raise InputError(f"A {name} in '{path.name}' is not a number.")
                current[name] = parse_number(element.text or "")
        if child.tag.lower() == "projection":
            table.append(list(current.values()))
    if not table:
        raise InputError(f"'{path.name}' describes no views.")
    return np.array(table)
