"""`scan.toml`: where a scan's views are, and the keywords of `read_scan` that describe them."""

import difflib
import re
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..geometry import Geometry
from ..scan import Scan
from .acquisition import Settings
from .choices import SCAN_SETTINGS
from .settings import check_settings
from .text import is_number, parse_number, read_text, refuse_excess

VERSION = 1
NAME = "scan.toml"

_VECTORS = ("source", "detector", "u", "v")
_FILES = ("views", "geometry", "angles", "flat", "dark")
_KEYS = ("version", "views", "vectors", "handedness_known", *SCAN_SETTINGS)
_STRING_OR_COMMENT = re.compile(
    r"""(?s)"{3}.*?(?:"{3}|\Z)|'{3}.*?(?:'{3}|\Z)|"(?:\\.|[^"\\\n])*+"?|'[^'\n]*'?|#[^\n]*"""
)


@dataclass(frozen=True)
class ScanFile:
    """What a scan.toml says. `vectors` is a geometry that still lacks the detector's shape."""

    views: Path
    settings: Settings
    vectors: Geometry | None
    handedness_known: bool | None

    def settings_for(self, shape: tuple[int, int]) -> Settings:
        """The settings, with the vectors as the geometry of a detector of (rows, columns)."""
        if self.vectors is None:
            return self.settings
        return replace(self.settings, geometry=replace(self.vectors, shape=shape))


def read_scan_toml(path: Path) -> ScanFile:
    """Read and check the file. The names in it are relative to its folder."""
    text = read_text(path)
    _refuse_oversized(path.name, text)
    try:
        return _understood(_parsed(text), path.parent)
    except InputError as error:
        message = str(error)
        raise InputError(f"In '{path.name}', {message[0].lower()}{message[1:]}") from error


def scan_toml_text(scan: Scan, views: str) -> str:
    """The description of line integrals in the file `views`, with every number exact."""
    import tomli_w

    known = scan.report.get("handedness_known")
    head = {"version": VERSION, "views": views, "values": "line-integrals", "handedness_known": known}
    head |= {name: float(value) for name in ("kv", "mu_water") if (value := getattr(scan, name)) is not None}
    text = tomli_w.dumps({key: value for key, value in head.items() if value is not None})
    if scan.geometry is None:
        return text
    # One view a line; tomli_w would give each number its own.
    rows = {
        name: "".join(f"    {row},\n" for row in getattr(scan.geometry, name).tolist()) for name in _VECTORS
    }
    return text + "\n[vectors]\n" + "".join(f"{name} = [\n{lines}]\n" for name, lines in rows.items())


def _refuse_oversized(name: str, text: str) -> None:
    """The parser takes microseconds for each value, and the square of a dotted key's length in memory."""
    refuse_excess(name, text, r"[\"'#]", 8)
    bare = _STRING_OR_COMMENT.sub("s", text)
    refuse_excess(name, bare, r"[\[{]", len(_VECTORS))
    # Beside three commas and a last one for each vector, only a list of angles has many.
    refuse_excess(name, bare.replace(",", "", 4 * bare.count("[")), ",", 1)
    if bare.count("=") > 10 * len(_KEYS) or re.search(r"(\.\s*[\w-]+\s*){8}", bare):
        raise InputError(f"'{name}' has far more keys, or longer ones, than the description of a scan has.")


def _parsed(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        where = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(where[1]) - 1] if where else text.strip().split("\n")[-1]
        hint = "write numbers with a point and no unit, and words in straight quotes"
        hint = "write paths with / or in 'single quotes'" if "\\" in line else hint
        hint = "give each key once" if "overwrite" in str(error) else hint
        place = f"line {where[1]}" if where else "the last line"
        raise InputError(f"{place} ({line.strip()[:60]}) is not valid TOML: {hint}.") from error


def _understood(document: dict[str, Any], folder: Path) -> ScanFile:
    table = {key.lower().replace("-", "_"): value for key, value in document.items()}
    if len(table) < len(document):
        raise InputError("A key is given twice.")
    if (version := table.pop("version", VERSION)) not in (VERSION, str(VERSION)):
        raise InputError(f"The version is {version!r}, but this release reads only version {VERSION}.")
    _refuse_unknown(table, _KEYS)
    vectors = _vectors(table.pop("vectors")) if "vectors" in table else None
    if vectors is not None and "geometry" in table:
        raise InputError("Both 'geometry' and [vectors] are given: keep one.")
    known = table.pop("handedness_known", None)
    if not isinstance(known, bool | None):
        raise InputError("'handedness_known' must be true or false.")
    values = {key: _value(key, value, folder) for key, value in table.items()}
    views = values.pop("views", folder)
    settings = Settings(**values)
    check_settings(settings)
    return ScanFile(views, settings, vectors, known)


def _refuse_unknown(table: dict[str, Any], known: tuple[str, ...], place: str = "") -> None:
    for key in table:
        if key not in known:
            close = difflib.get_close_matches(key, known, n=1)
            advice = f"did you mean '{close[0]}'?" if close else f"the keys are {', '.join(known)}."
            raise InputError(f"The key {key!r}{place} is unknown: {advice}")


def _value(key: str, value: Any, folder: Path) -> Any:
    if key == "dataset":
        return value
    if key not in _FILES:
        if isinstance(value, str):
            return parse_number(value) if is_number(value) else value.strip().lower()
        return value
    if isinstance(value, str) and value.isprintable():
        return folder / Path(value.replace("\\", "/"))
    if key == "angles" and isinstance(value, list):
        return value
    if key in ("flat", "dark") and type(value) in (int, float):
        return value
    raise InputError(f"'{key}' must be the name of a file, written with / or in 'single quotes'.")


def _vectors(table: Any) -> Geometry:
    if not isinstance(table, dict):
        raise InputError("'vectors' must be a table of source, detector, u and v.")
    _refuse_unknown(table, _VECTORS, " under [vectors]")
    arrays = []
    for name in _VECTORS:
        try:
            arrays.append(np.array(table[name], dtype=np.float64))
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise InputError(f"[vectors] needs '{name}', as one [x, y, z] for each view.") from error
    source, detector, u, v = arrays
    return Geometry(source, detector, u, v, (1, 1))
