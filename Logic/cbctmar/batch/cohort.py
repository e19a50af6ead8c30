"""The cases of a cohort, from a folder or from a table as a spreadsheet saves it."""

import logging
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..io.atomic import is_litter
from ..io.dicom.files import frame_count, read_tags, reading
from ..io.image_files import is_image_file
from ..io.image_headers import IMAGE_FORMATS
from ..io.scans import input_files
from ..io.text import parse_number
from .spreadsheet import read_rows

logger = logging.getLogger(__name__)

_CASE_SUFFIXES = (*IMAGE_FORMATS, ".toml", ".xtekct", ".tif", ".tiff", ".npy", ".dcm")
_SOURCE_COLUMNS = ("scan", "volume", "path", "source", "input", "file", "folder")
_NAME_COLUMNS = ("name", "id", "case")
_GROUPED = {
    **dict.fromkeys(("sod", "sdd"), r"[12][.,]\d{3}"),
    **dict.fromkeys(("flat", "dark", "threshold"), r"[1-9]\d?[.,]\d{3}"),
}
"""Numbers that are as likely to have a thousands separator as three decimals."""
_RESERVED = re.compile(
    r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)|summary\.csv$|contact-sheet\.jpg$", re.IGNORECASE
)
"""Windows' devices, and the files that `batch` writes beside the cases."""


@dataclass(frozen=True)
class Case:
    """`name` is safe as a file name. `settings` are the case's own; `problem` is why it cannot run."""

    name: str
    source: Path
    settings: dict[str, Any] = field(default_factory=dict)
    problem: str | None = None


def read_cohort(path: Path, *, skip: Path | None = None) -> list[Case]:
    """Each scan or volume in a folder, other than `skip`, or each row of a CSV file."""
    if not path.exists():
        raise InputError(f"There is no folder or table at {path}.")
    cases = _from_folder(path.resolve(), skip) if path.is_dir() else _from_table(path.absolute())
    if not cases:
        raise InputError(f"{path} holds no scans or volumes.")
    return _named_apart(cases)


def _from_folder(folder: Path, skip: Path | None) -> list[Case]:
    entries = sorted(entry for entry in folder.iterdir() if not is_litter(entry))
    entries = [entry for entry in entries if skip is None or entry.resolve() != skip.resolve()]
    entries = [entry for entry in entries if _could_be_case(entry)]
    if (folder / "scan.toml").is_file():
        raise InputError(
            f"{folder} is one scan, not a cohort; use 'cbctmar correct', or name the folder above."
        )
    described: set[Path] = set()
    for entry in entries:
        if entry.suffix.lower() in (".toml", ".xtekct"):
            with suppress(InputError, OSError):  # the case reports this itself when it runs
                files = [file.resolve() for file in input_files(entry) if file.resolve() != entry.resolve()]
                described.update(files, (file.parent for file in files))
    firsts = {_identity(entry): entry for entry in reversed(entries) if entry.resolve() not in described}
    return [_case_at(entry) for entry in sorted(firsts.values())]


def _identity(entry: Path) -> object:
    """The same for the loose slices of one DICOM series, any of which stands for them all."""
    with suppress(InputError):
        tags = read_tags(entry) if entry.suffix.lower() == ".dcm" and entry.is_file() else None
        with reading(entry):
            if tags is not None and frame_count(tags) == 1:
                return tags.get("SeriesInstanceUID") or entry
    return entry


def _case_at(entry: Path) -> Case:
    """A folder with one stack or volume stands for that file. `knee.xml` is `knee.mha`'s RTK geometry."""
    source = entry
    if entry.is_dir():
        with suppress(OSError):
            inside = [file for file in entry.iterdir() if not is_litter(file) and _could_be_case(file)]
            source = inside[0] if len(inside) == 1 and is_image_file(inside[0]) else entry
    geometry = source.with_name(f"{_stem(source)}.xml")
    return Case(_stem(entry), source, {"geometry": geometry} if geometry.is_file() else {})


def _could_be_case(entry: Path) -> bool:
    return entry.is_dir() or entry.name.lower().endswith(_CASE_SUFFIXES)


def _from_table(table: Path) -> list[Case]:
    if table.suffix.lower() not in (".csv", ".tsv", ".txt"):
        raise InputError(f"A cohort is a folder or a .csv file, which {table.name} is not.")
    known = {*_parsers(table.parent), *_SOURCE_COLUMNS, *_NAME_COLUMNS}

    def is_header(row: list[str]) -> bool:
        """One name is too few, since a title may say "Source" and a scan may be named "scan"."""
        names = known.intersection(_column_names(row))
        return len(names) > 1 and not names.isdisjoint(_SOURCE_COLUMNS)

    rows = read_rows(table, is_header=is_header)
    if not rows:
        return []
    header = _column_names(rows[0])
    if not set(header) & set(_SOURCE_COLUMNS):
        if any(any(row[1:]) for row in rows):
            raise InputError(f"The first row of {table.name} must name its columns, one of them 'scan'.")
        header, rows = ["scan"], [[], *rows]
    if twice := [name for name, times in Counter(header).items() if name and times > 1]:
        raise InputError(f"{table.name} has two columns named {twice[0]!r}.")
    if unknown := [name for name in header if name and name not in known]:
        logger.warning("These columns are not settings and are ignored: %s.", ", ".join(unknown))
    return [_case(header, row, table.parent, number) for number, row in enumerate(rows[1:], 1)]


def _column_names(row: list[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", re.sub(r"\(.*\)|\[.*\]", "", cell).strip(" -").lower()) for cell in row]


def _case(header: list[str], row: list[str], home: Path, number: int) -> Case:
    cells = {name: cell for name, cell in zip(header, row, strict=False) if cell}
    named = next((cells[column] for column in _NAME_COLUMNS if column in cells), None)
    place = next((cells[column] for column in _SOURCE_COLUMNS if column in cells), None)
    if place is None:
        return Case(named or f"row-{number}", home, problem="Its row names no scan.")
    source = _path(home, place)
    case = Case(named or _stem(source), source)
    if any(row[len(header) :]):
        return replace(
            case, problem="Its row has more cells than the header; put cells with commas in quotes."
        )
    for column, pattern in _GROUPED.items():
        if re.fullmatch(pattern, text := cells.get(column, "")):
            plain = re.sub("[.,]", "", text)
            return replace(case, problem=f"Its {column}, {text}, reads two ways: write {plain} or {text}0.")
    for column, parse in _parsers(home).items():
        try:
            if column in cells:
                case.settings[column] = parse(cells[column])
        except ValueError:
            return replace(case, problem=f"Its {column} cannot be {cells[column]!r}.")
    return case


def _parsers(home: Path) -> dict[str, Callable[[str], Any]]:
    def level_or_path(text: str) -> float | Path:
        return parse_number(text) if re.fullmatch(r"\d+([.,]\d*)?", text) else _path(home, text)

    def numbers(text: str) -> list[float]:
        return [parse_number(part) for part in re.split(r"[\sxX\N{MULTIPLICATION SIGN}]+", text)]

    def triple(text: str) -> tuple[float, ...]:
        x, y, z = numbers(text)
        return x, y, z

    scalars = "sod", "sdd", "arc", "offset", "roll", "kv", "mu_water", "voxel", "threshold"
    return {
        **dict.fromkeys(scalars, parse_number),
        **dict.fromkeys(
            ("axis", "direction", "values", "kind", "segmenter", "inpainter", "window"), str.lower
        ),
        **dict.fromkeys(("geometry", "angles", "trace"), lambda text: _path(home, text)),
        **dict.fromkeys(("flat", "dark"), level_or_path),
        "pixel": lambda text: tuple(numbers(text)) if len(numbers(text)) > 1 else parse_number(text),
        "center": triple,
        "size": lambda text: tuple(int(f"{side:g}") for side in triple(text)),
        "margin": int,
        "series": str,
    }


def _path(home: Path, text: str) -> Path:
    """Relative to the table. Windows' backslashes, and the quotes of its "Copy as path", are understood."""
    return home / Path(text.strip('"').replace("\\", "/")).expanduser()


def _stem(path: Path) -> str:
    if path.name.lower() == "scan.toml":
        return path.parent.name
    return next((path.name[: -len(s)] for s in _CASE_SUFFIXES if path.name.lower().endswith(s)), path.name)


def _named_apart(cases: list[Case]) -> list[Case]:
    """Names that every file system accepts. Those that clash gain their folder's name, then a number."""
    clashes = Counter(_safe(case.name).casefold() for case in cases)
    named: dict[str, Case] = {}
    for case in cases:
        clashing = clashes[_safe(case.name).casefold()] > 1
        name = stem = _safe(f"{case.source.parent.name}-{case.name}" if clashing else case.name)
        number = 1
        while name.casefold() in named or (name != _safe(case.name) and name.casefold() in clashes):
            number += 1
            name = f"{stem}-{number}"
        named[name.casefold()] = replace(case, name=name)
    return list(named.values())


def _safe(name: str) -> str:
    name = re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", name)
    name = name.encode(errors="replace")[:180].decode(errors="ignore").replace("?", "_").strip(". ") or "case"
    return f"_{name}" if _RESERVED.match(name) else name
