"""What the columns of a cohort table mean, and how their cells become settings."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..io.text import MM_PER_UNIT, parse_number
from ..methods import MethodOptions, is_own_name

SOURCE_COLUMNS = ("scan", "volume", "path", "source", "input", "file", "folder")
NAME_COLUMNS = ("name", "id", "case")
FILE_SETTINGS = ("geometry", "angles", "trace", "flat", "dark")
METHOD_SETTINGS = ("segmenter", "inpainter")

_LENGTHS = ("sod", "sdd", "pixel", "offset", "voxel", "center")
_PER = ("1/{}", "/{}", "per_{}", "{}_1", "{}^_1")
_UNITS: dict[str, dict[str, float]] = {
    **dict.fromkeys(_LENGTHS, MM_PER_UNIT),
    **{name: dict.fromkeys(("deg", "degree", "\N{DEGREE SIGN}"), 1) for name in ("arc", "roll", "angles")},
    **{name: dict.fromkeys(("px", "pixel", "voxel"), 1) for name in ("size", "margin")},
    "mu_water": {form.format(unit): 1 / MM_PER_UNIT[unit] for unit in ("mm", "cm") for form in _PER},
}
"""What each setting's own unit makes of the units that a header may state."""
_ANY_UNIT = {"rad", "radian", "in", "inch", "inche"}.union(*_UNITS.values())
_OTHER_SPELLINGS = {
    **{f"{name}_{word}": name for name in ("voxel", "pixel") for word in ("size", "spacing", "pitch")},
    **{f"{name}_{word}": name for name in FILE_SETTINGS for word in ("file", "field")},
}
_EASILY_MISSPELT = ("voxel", "pixel", "geometry", "segmenter", "inpainter", "threshold", "mu_water")
_WHOLE_COHORT = {"rings", *(field.name for field in fields(MethodOptions)), "frequency_split"}
_LONGEST_NAME = 80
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
        text = re.sub(r"[\s_-]+", "_", cell[:_LONGEST_NAME].casefold())
        name, bracket, unit = re.sub(r"[(\[]", "(", text).partition("(")
        name = name.strip("_:*")
        if not bracket and (split := re.fullmatch(r"(.+?)_((?:per_)?[^_]+)", name)):  # As in "sod_mm".
            stem = _OTHER_SPELLINGS.get(split[1], split[1])
            if stem in _UNITS and split[2].removesuffix("s") in _ANY_UNIT:
                name, unit = stem, split[2]
        unit = re.sub(r"^_?(in_)?|s?(/(px|pixel|voxel))?_?([)\]].*)?$", "", unit)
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
        if meant := get_close_matches(self.name, _EASILY_MISSPELT, 1, 0.8):
            raise InputError(
                f"The column {self.name!r} looks like a misspelt {meant[0]!r}; correct it, or give it a "
                "different name if it is no setting."
            )

    def setting(self, text: str, home: Path) -> Any:
        """A cell's value, in the setting's own unit. Paths are relative to `home`."""
        scale = _UNITS.get(self.name, {}).get(self.unit, 1)
        if scale <= 1 and re.fullmatch(_GROUPED.get(self.name, ""), text):
            plain = re.sub("[.,]", "", text)
            raise InputError(f"Its {self.name}, {text}, reads two ways: write {plain} or {text}0.")
        if self.name in METHOD_SETTINGS and is_own_name(text):
            raise InputError(
                f"Its {self.name} names code to run, which a table may not do; if you trust that code, give "
                f"it as --{self.name}."
            )
        is_level = self.name in ("flat", "dark") and re.fullmatch(r"\d+([.,]\d*)?", text)
        if self.name in FILE_SETTINGS:
            return parse_number(text) if is_level else path_in(text, home)
        try:
            value = _PARSERS[self.name](text)
        except ValueError:
            raise InputError(f"Its {self.name} cannot be {text!r}.") from None
        return value if scale == 1 else _scaled(value, scale)


def _scaled(value: Any, scale: float) -> Any:
    return (
        tuple(_scaled(part, scale) for part in value)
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
    **dict.fromkeys(("raw", "dataset"), str),
    "center": _triple,
    "size": lambda text: tuple(map(_whole, _triple(text))),
    "margin": lambda text: _whole(parse_number(text)),
    "series": lambda text: re.sub(r"^(\d+)[.,]0+$", r"\1", text),
}
