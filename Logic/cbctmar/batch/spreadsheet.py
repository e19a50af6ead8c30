"""CSV files as spreadsheets save and open them."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ..errors import InputError
from ..io.atomic import atomic_path
from ..io.text import read_text
from ..runtime.limits import MAX_CASES, MAX_TABLE_BYTES, MAX_TABLE_COLUMNS

_DELIMITERS = ",;\t"
_TITLE_LINES = 20
_EMPTY_ROWS = re.compile(r"\n[,;\s]*\n")  # A spreadsheet may save thousands of them.
_FORMULA = re.compile(r'(^|[,;\t\r\n])(?=[\s"]*[=+\-@])')
"""Where a spreadsheet could start a cell with a formula, whichever separator it expects."""


def read_rows(table: Path, *, is_header: Callable[[list[str]], bool]) -> list[list[str]]:
    """The rows that are not empty, from the first that `is_header` accepts, or else all of them."""
    too_large = InputError(
        f"{table.name} is beyond the limit of {MAX_TABLE_BYTES >> 20} MB, {MAX_CASES:,} cases "
        f"and {MAX_TABLE_COLUMNS:,} columns."
    )
    if table.stat().st_size > MAX_TABLE_BYTES:
        raise too_large
    text, delimiters = read_text(table).lstrip("\n"), _DELIMITERS
    if stated := re.match(r'"?sep=(.)"? *\n', text, re.IGNORECASE):  # Excel's own hint
        text, delimiters = text[stated.end() :], stated[1]
    text = _EMPTY_ROWS.sub("\n", f"\n{text}\n")[1:]

    def parsed(text: str) -> list[list[str]]:
        delimiter = max(delimiters, key=re.sub(r'"[^"]*"', "", text.partition("\n")[0]).count)
        rows: list[list[str]] = []
        for row in csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True):
            if len(rows) > MAX_CASES + _TITLE_LINES or any(row[MAX_TABLE_COLUMNS:]):
                raise too_large
            if "".join(row).strip():
                rows.append([cell.strip() for cell in row[:MAX_TABLE_COLUMNS]])
        return rows

    lines = text.split("\n", _TITLE_LINES)
    try:
        headers = (n for n, line in enumerate(lines[:_TITLE_LINES]) if any(map(is_header, parsed(line))))
        return parsed("\n".join(lines[next(headers, 0) :]))
    except csv.Error as error:
        raise InputError(f"{table.name} is not a readable CSV file ({error}).") from error


def write_rows(rows: Iterable[Sequence[object]], path: Path) -> None:
    """A CSV file that Excel reads as UTF-8, and in which no text can act as a formula."""
    with (
        atomic_path(path) as temporary,
        temporary.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        csv.writer(file).writerows(
            [_FORMULA.sub(r"\1'", cell) if isinstance(cell, str) else cell for cell in row] for row in rows
        )
