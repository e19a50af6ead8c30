"""What the columns of a cohort table mean, and how their cells become settings."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..io.choices import SCAN_SETTINGS
from ..io.text import parse_number
from ..methods import MethodOptions

SOURCE_COLUMNS = ("scan", "volume", "path", "source", "input", "file", "folder")
NAME_COLUMNS = ("name", "id", "case")
FILE_SETTINGS = ("geometry", "angles", "trace", "flat", "dark")

_LENGTHS = ("sod", "sdd", "pixel", "offset", "voxel", "center")
_MM = {"mm": 1, "cm": 10, "m": 1000, "um": 1e-3, "\N{GREEK SMALL LETTER MU}m": 1e-3, "micron": 1e-3}
_UNITS: dict[str, dict[str, float]] = {
    **dict.fromkeys(_LENGTHS, _MM),
    **{name: dict.fromkeys(("deg", "degree", "\N{DEGREE SIGN}"), 1) for name in ("arc", "roll", "angles")},
    "mu_water": {
        "/mm": 1,
        "1/mm": 1,
        "per_mm": 1,
        "mm_1": 1,
        "/cm": 0.1,
        "1/cm": 0.1,
        "per_cm": 0.1,
        "cm_1": 0.1,
    },
    **{name: dict.fromkeys(("px", "pixel", "voxel"), 1) for name in ("size", "margin")},
}
"""What each setting's own unit makes of the units that a header may state."""
_ANY_UNIT = {"rad", "radian", "in", "inch", "nm", *(unit for units in _UNITS.values() for unit in units)}
_OTHER_SPELLINGS = {
    **{f"{name}_{word}": name for name in ("voxel", "pixel") for word in ("size", "spacing", "pitch")},
    **{f"{name}_{word}": name for name in FILE_SETTINGS for word in ("file", "field")},
    **{f"series_{word}": "series" for word in ("number", "uid", "instance_uid")},
}
_EASILY_MISSPELT = ("voxel", "pixel", "geometry", "segmenter", "inpainter", "threshold", "mu_water")
_WHOLE_COHORT = {*SCAN_SETTINGS, *(field.name for field in fields(MethodOptions)), "frequency_split"}
_GROUPED = {
    **dict.fromkeys(("sod", "sdd"), r"[12][.,]\d{3}"),
    **dict.fromkeys(("flat", "dark", "threshold"), r"[1-9]\d?[.,]\d{3}"),
}
"""Numbers that are as likely to have a thousands separator as three decimals."""


@dataclass(frozen=True)
class Column:
    """`name` is in lower case with underscores. `unit` is empty unless the header states one."""

    name: str
    unit: str = ""

    @classmethod
    def of(cls, cell: str) -> "Column":
        text = re.sub(r"[\s_-]+", "_", cell.casefold())
        unit = "".join(re.findall(r"[(\[]([^()\[\]]*)[)\]]", text)).strip("_").removesuffix("s")
        name = re.sub(r"[(\[][^()\[\]]*[)\]]", "", text).strip("_:*")
        if (ending := re.fullmatch(r"(.+?)_((?:per_)?[^_]+?)s?", name[:80])) and ending[2] in _ANY_UNIT:
            name, unit = (
                (ending[1], ending[2])
                if _OTHER_SPELLINGS.get(ending[1], ending[1]) in _UNITS
                else (name, unit)
            )
        return cls(_OTHER_SPELLINGS.get(name, name), unit if unit in _ANY_UNIT else "")

    @property
    def is_known(self) -> bool:
        return self.name in (*SOURCE_COLUMNS, *NAME_COLUMNS, *_PARSERS, *FILE_SETTINGS)

    def check(self) -> None:
        """Refuse a column that is meant as a setting and would be ignored or misread."""
        if self.unit and self.name in _UNITS and self.unit not in _UNITS[self.name]:
            usual = next(iter(_UNITS[self.name]))
            raise InputError(f"The column {self.name!r} cannot be in {self.unit}; give it in {usual}.")
        if self.is_known:
            return
        if self.name in _WHOLE_COHORT:
            option = self.name.replace("_", "-")
            raise InputError(f"{self.name!r} cannot be set in a column; use --{option} for the whole cohort.")
        if meant := get_close_matches(self.name[:80], _EASILY_MISSPELT, 1, 0.8):
            raise InputError(
                f"The column {self.name!r} is not a setting; name it {meant[0]!r} or unlike that."
            )

    def setting(self, text: str, home: Path) -> Any:
        """A cell's value, in the setting's own unit. Paths are relative to `home`."""
        scale = _UNITS.get(self.name, {}).get(self.unit, 1)
        grouped = (
            r"[1-9]\d{0,2}[.,]\d{3}" if scale < 0.01 else _GROUPED.get(self.name) if scale == 1 else None
        )
        if grouped and re.fullmatch(grouped, text):
            plain = re.sub("[.,]", "", text)
            raise InputError(f"Its {self.name}, {text}, reads two ways: write {plain} or {text}0.")
        is_level = self.name in ("flat", "dark") and re.fullmatch(r"\d+([.,]\d*)?", text)
        if self.name in FILE_SETTINGS:
            return parse_number(text) if is_level else path_in(text, home)
        try:
            value = _PARSERS[self.name](text)
        except ValueError:
            raise InputError(f"Its {self.name} cannot be {text!r}.") from None
        if scale == 1:
            return value
        return (
            tuple(round(n * scale, 12) for n in value)
            if isinstance(value, tuple)
            else round(value * scale, 12)
        )


def path_in(text: str, home: Path) -> Path:
    """Windows' backslashes, and the quotes of its "Copy as path", are understood."""
    return home / os.path.expanduser(text.strip('"').replace("\\", "/"))


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(parse_number(part) for part in re.split(r"[\sxX\N{MULTIPLICATION SIGN}]+", text))


def _triple(text: str) -> tuple[float, ...]:
    x, y, z = _numbers(text)
    return x, y, z


def _whole(number: float) -> int:
    return int(f"{number:g}")


_PARSERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(
        ("sod", "sdd", "arc", "offset", "roll", "kv", "mu_water", "voxel", "threshold"), parse_number
    ),
    **dict.fromkeys(("axis", "direction", "values", "kind", "segmenter", "inpainter", "window"), str.lower),
    "pixel": lambda text: _numbers(text) if len(_numbers(text)) > 1 else parse_number(text),
    "center": _triple,
    "size": lambda text: tuple(map(_whole, _triple(text))),
    "margin": lambda text: _whole(parse_number(text)),
    "series": lambda text: re.sub(r"^(\d+)[.,]0+$", r"\1", text),
}
