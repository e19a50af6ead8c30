"""The cases of a cohort, from a folder or from a table as a spreadsheet saves it."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..io.atomic import is_litter
from ..io.dicom.files import frame_count, path_of, reading
from ..io.dicom.series import series_among
from ..io.dicom.sniff import WHOLE_SCANS, is_dicom, is_scan_file, is_zip
from ..io.image_files import is_image_file
from ..io.image_headers import IMAGE_FORMATS, storage_of
from ..io.scans import input_files
from ..io.text import is_number
from ..runtime.limits import MAX_CASES
from .columns import NAME_COLUMNS, SOURCE_COLUMNS, Column, path_in
from .record import EARLIER, RECORD
from .spreadsheet import read_rows
from .summary import SHEET, SUMMARY

logger = logging.getLogger(__name__)

_CASE_SUFFIXES = (*IMAGE_FORMATS, *WHOLE_SCANS, ".dcm", ".ima", ".zip")
_NOTES = (".txt", ".md", ".log", ".pdf", ".csv", ".tsv", ".xlsx", ".docx", ".json", ".xml", ".html", ".jpg")
_MOST_PREVIEWS = 5  # More pictures than this beside a volume are the views that it was made from.
_TOTAL = re.compile(
    r"((grand|sub) ?)?(totals?|totale|totaal|sum|summe|somme|suma|gesamt(ergebnis)?|count|average|mean|n ?=)"
    r"( (of )?(cases|scans|volumes|files|rows|patients|général|general))?"
    r"([\s:=(]+\d+( \w+)?\)?|(?<==)\d+|\s*:)?",
    re.IGNORECASE,
)
_RESERVED = re.compile(
    rf"(con|prn|aux|nul|com\d|lpt\d)(\.|$)|({SUMMARY}|{SHEET}|{RECORD}|{EARLIER}\d+)$", re.IGNORECASE
)
"""Windows' devices, and what `batch` writes beside the cases."""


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
    if len(cases) > MAX_CASES:
        raise InputError(f"{path} holds {len(cases):,} cases, beyond the limit of {MAX_CASES:,}.")
    return _named_apart(cases)


def _from_folder(folder: Path, skip: Path | None) -> list[Case]:
    if (folder / "scan.toml").is_file():
        raise InputError(
            f"{folder} is one scan, not a cohort; use 'cbctmar correct', or name the folder above."
        )
    entries = [entry for entry in _visible(folder) if skip is None or entry.resolve() != skip.resolve()]
    parts = {part.resolve() for entry in entries for part in _parts_of(entry)}
    entries = [entry for entry in entries if entry.resolve() not in parts and not _is_output(entry)]
    dicom = set(filter(_is_dicom, entries))
    sources = {entry for entry in entries if entry not in dicom and _could_be_case(entry)}
    if others := [
        e.name for e in entries if e not in dicom and e not in sources and e.suffix.lower() not in _NOTES
    ]:
        listed = ", ".join([*others[:10], *["..."] * (len(others) > 10)])
        logger.warning("These files are of no known kind and are not cases: %s.", listed)
    return [_case_at(entry) for entry in sorted(sources | _one_of_each_series(sorted(dicom)))]


def _visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not is_litter(entry) and entry.name != "__MACOSX")


def _is_output(entry: Path) -> bool:
    return os.path.exists(entry / RECORD) and os.path.exists(entry / SUMMARY)


def _parts_of(entry: Path) -> set[Path]:
    """The other files and folders that a description or a header names."""
    files: list[Path] = []
    with suppress(ValueError, OSError):  # The case reports this itself when it runs.
        if entry.suffix.lower() in (".toml", ".xtekct"):
            files = input_files(entry)
        elif entry.is_file() and is_image_file(entry):
            files = [storage_of(entry).file or entry]
    return {part for file in files if file.resolve() != entry.resolve() for part in (file, file.parent)}


def _is_dicom(entry: Path) -> bool:
    with suppress(OSError):
        return entry.is_file() and is_dicom(entry)
    return False


def _one_of_each_series(files: list[Path]) -> set[Path]:
    """Any one of a series' loose slices or views stands for them all. A file that is in none is a case."""
    images, found = series_among(files)
    volumes = {min(path_of(one.tags) for one in series) for series in found.series}
    stacked = [one.tags for series in found.series for one in series]
    with reading(Path()):
        covered = {str(tags.get("SeriesInstanceUID")) for tags in stacked}
        others: dict[object, Path] = {}
        for tags in [*images, *(reject.tags for reject in found.rejects if reject.tags)]:
            series = str(tags.get("SeriesInstanceUID"))
            if frame_count(tags) > 1 and "ConcatenationUID" not in tags:
                others[path_of(tags)] = path_of(tags)
            elif series not in covered:
                others.setdefault(series, path_of(tags))
    return {*volumes, *others.values(), *(reject.path for reject in found.rejects if not reject.tags)}


def _case_at(entry: Path) -> Case:
    """A folder with one stack or volume stands for that file. `knee.xml` is `knee.mha`'s RTK geometry."""
    source = entry
    if entry.is_dir():
        with suppress(OSError):
            files = _visible(entry)
            inside = list(islice((file for file in files if _could_be_case(file) or _is_dicom(file)), 2))
            views = sum(map(is_scan_file, files)) > _MOST_PREVIEWS
            if len(inside) == 1 and not views and (is_image_file(inside[0]) or is_zip(inside[0])):
                source = inside[0]
    geometry = source.with_name(f"{_stem(source)}.xml")
    return Case(_stem(entry), source, {"geometry": geometry} if geometry.is_file() else {})


def _could_be_case(entry: Path) -> bool:
    return entry.is_dir() or entry.name.lower().endswith(_CASE_SUFFIXES)


def _from_table(table: Path) -> list[Case]:
    if table.suffix.lower() not in (".csv", ".tsv", ".txt"):
        raise InputError(f"A cohort is a folder or a .csv file, which {table.name} is not.")

    def is_header(row: list[str]) -> bool:
        """One name is too few, since a title may say "Source" and a scan may be named "scan"."""
        names = {column.name for column in map(Column.of, row) if column.is_known}
        return len(names) > 1 and not names.isdisjoint(SOURCE_COLUMNS)

    rows = read_rows(table, is_header=is_header)
    if not rows:
        return []
    first, *body = rows
    header = list(map(Column.of, first))
    if not any(column.name in SOURCE_COLUMNS for column in header):
        if any(any(row[1:]) for row in rows):
            raise InputError(f"The first row of {table.name} must name its columns, one of them 'scan'.")
        header, first, body = [Column("scan")], [], rows
    if units := _units_in(header, body[0] if body else []):
        header, body = units, body[1:]
    if twice := [name for name, times in Counter(c.name for c in header).items() if name and times > 1]:
        raise InputError(f"{table.name} has two columns named {twice[0]!r}.")
    for column in header:
        column.check()
    if unknown := [column.name for column in header if column.name and not column.is_known]:
        logger.warning("These columns are not settings and are ignored: %s.", ", ".join(unknown))
    repeats_header = len(first) > 1
    cases = (
        _case(header, row, table.parent, number)
        for number, row in enumerate(body, 1)
        if row != first or not repeats_header
    )
    return list(filter(None, cases))


def _units_in(header: list[Column], row: list[str]) -> list[Column] | None:
    """The header with the units of a row that names no scan and states some."""
    cells = [*row, *[""] * len(header)]
    units = [Column.of(f"({cell.strip('([')}").unit for cell in cells]
    if not any(units) or any(
        c.name in SOURCE_COLUMNS and cell.strip("-") for c, cell in zip(header, cells, strict=False)
    ):
        return None
    return [replace(column, unit=unit or column.unit) for column, unit in zip(header, units, strict=False)]


def _case(header: list[Column], row: list[str], home: Path, number: int) -> Case | None:
    """None for a row of totals."""
    cells = {column.name: cell for column, cell in zip(header, row, strict=False) if cell}
    named = next((cells[column] for column in NAME_COLUMNS if column in cells), None)
    place = next((cells[column] for column in SOURCE_COLUMNS if column in cells), None)
    label = next(filter(None, row))
    if _TOTAL.fullmatch(label) and (
        place is None or ((place == label or is_number(place)) and not os.path.lexists(path_in(place, home)))
    ):
        return None
    if place is None:
        return Case(named or f"row-{number}", home, problem="Its row names no scan.")
    source = path_in(place, home)
    case = Case(named or _stem(source), source)
    if any(row[len(header) :]):
        return replace(
            case, problem="Its row has more cells than the header; put cells with commas in quotes."
        )
    settings = [
        c for c in header if c.name in cells and c.is_known and c.name not in (*SOURCE_COLUMNS, *NAME_COLUMNS)
    ]
    try:
        return replace(case, settings={c.name: c.setting(cells[c.name], home) for c in settings})
    except InputError as error:
        return replace(case, problem=str(error))


def _stem(path: Path) -> str:
    if path.name.lower() == "scan.toml":
        return path.parent.name
    return next((path.name[: -len(s)] for s in _CASE_SUFFIXES if path.name.lower().endswith(s)), path.name)


def other_names(case: Case) -> Iterator[str]:
    """What a case is called if its name clashes: it gains its folder's name, then a number."""
    stem = _safe(f"{case.source.parent.name}-{case.name}")
    return chain([stem], (f"{stem}-{number}" for number in count(2)))


def _named_apart(cases: list[Case]) -> list[Case]:
    """Names that differ, and that every file system accepts."""
    clashes = Counter(_safe(case.name).casefold() for case in cases)
    used, offers, named = set(clashes), dict[str, Iterator[str]](), []
    for case in cases:
        name = _safe(case.name)
        if clashes[name.casefold()] > 1:
            names = offers.setdefault(next(other_names(case)).casefold(), other_names(case))
            name = next(name for name in names if name.casefold() not in used)
            used.add(name.casefold())
        named.append(replace(case, name=name))
    return named


def _safe(name: str) -> str:
    name = re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", name)
    name = name.encode(errors="replace")[:180].decode(errors="ignore").replace("?", "_").strip(". ") or "case"
    return f"_{name}" if _RESERVED.match(name) else name
