"""Lists of view angles, from text files and spreadsheets' CSV."""

import csv
import re
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..runtime.limits import MAX_VIEWS
from .text import is_number, parse_number, read_text, refuse_excess

_MOST_CELLS_A_VIEW = 16
_ANGLE_HEADING = re.compile(r"ang|deg|theta|phi|\brad|rot|gantry|winkel|°", re.IGNORECASE)
_INDEX_HEADING = re.compile(r"view|index|frame|image|projection|number|no\.?|nr\.?", re.IGNORECASE)
_RADIANS = re.compile(r"(?<![a-z])rad(ians?)?(?![a-z])", re.IGNORECASE)
_DEGREE_SIGN = re.compile(r"(?<=\d)[^\S\n]*(°|º|deg(rees?)?\b)", re.IGNORECASE)


def read_angles(path: str | Path) -> np.ndarray:
    """The angles of a file: one a line, all on one line, or one column of a table.

    They come back in degrees if a heading says "rad", and otherwise as they are written.
    """
    name = Path(path).name
    text = read_text(path)
    refuse_excess(name, text, r"(?m)^[^#%\d\n]*\d", 1)
    refuse_excess(name, text, r"[^\s,;|]+", _MOST_CELLS_A_VIEW)
    lines = [line.strip(" ") for line in _DEGREE_SIGN.sub("", text).split("\n")]
    numbered = [(n, line) for n, line in enumerate(lines, 1) if line.strip(' \t,;"[]`\xa0\x1a')]
    texts = [line for _, line in numbered]
    start = next((i for i, line in enumerate(texts) if _is_data(line, texts[i - 1] if i else "")), None)
    if start is None:
        raise InputError(f"'{name}' holds no angles.")
    heading = numbered[start - 1][1].lstrip("#% ") if start else ""
    data = [(n, line.split("#")[0].strip(" []")) for n, line in numbered[start:] if line[0] not in "#%"]
    delimiter = _delimiter([line for _, line in data], heading, name)
    rows = [(n, _cells(line, delimiter)) for n, line in data]
    headings = _cells(heading, delimiter)

    if len(rows) == 1 or _is_wrapped([cells for _, cells in rows], headings):
        chosen = [(n, cell) for n, cells in rows for cell in cells if cell]
    else:
        column = _angle_column([cells for _, cells in rows], headings, name)
        heading = headings[column] if len(rows[0][1]) > 1 and column < len(headings) else heading
        if len(rows[0][1]) == 1:
            rows = [(n, [delimiter.join(cells)]) for n, cells in rows]
        chosen = [(n, cells[column] if column < len(cells) else "") for n, cells in rows]
    if len(chosen) > MAX_VIEWS:
        raise InputError(f"'{name}' lists {len(chosen):,} angles, beyond the limit of {MAX_VIEWS:,} views.")
    for n, cell in chosen:
        if not is_number(cell):
            raise InputError(f"Line {n} of '{name}' has '{cell[:40]}' where an angle should be.")
    angles = np.array([parse_number(cell) for _, cell in chosen])
    return np.degrees(angles) if _RADIANS.search(heading) else angles


def looks_like_radians(angles: np.ndarray) -> bool:
    """Whether the angles span half a turn or more as radians, and no useful arc as degrees."""
    return len(angles) >= 4 and 2.5 < np.ptp(angles) <= 4 * np.pi and np.abs(angles).max() <= 6 * np.pi


def _is_data(line: str, before: str) -> bool:
    """Whether a line holds numbers and at most a file's name, or is a row under a table's headings."""
    cells = [cell for cell in re.split(r'[\s,;"\[\]|]+', line.split("#")[0]) if cell]
    words = [cell for cell in cells if not is_number(cell)]
    named = len(words) == 1 and re.search(r"\d", words[0]) is not None
    headed = _ANGLE_HEADING.search(before) and any(
        0 < before.count(mark) <= line.count(mark) for mark in ",;\t"
    )
    return len(cells) > len(words) and bool(not words or named or headed)


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return [cell.strip('"') for cell in line.split()]
    try:
        cells = [
            cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        ]
    except csv.Error:
        return [line]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _delimiter(lines: list[str], heading: str, name: str) -> str:
    """The character between cells. A space stands for any white space, and leaves commas as decimals."""
    for delimiter in ";\t|":
        if delimiter in lines[0]:
            return delimiter
    if re.search(r"\w,\w", heading) and "," in lines[0]:
        return ","
    words = [word for line in lines for word in line.split()]
    if not any("," in word for word in words):
        return " "
    if not all(is_number(word) and word[-1] != "," and "." not in word for word in words):
        return ","
    if len(words) > len(lines) or not all("," in word for word in words):
        return " "
    # Each line is "3,6": the angle 3.6, or view 3 at 6 degrees.
    if len(_cells(heading, ",")) == 2:
        return ","
    left, right = zip(*(word.split(",") for word in words), strict=True)
    if not _is_index(list(left)) or len(set(right)) == 1 or any(re.match(r"0\d", cell) for cell in right):
        return " "
    if (
        all(map(is_number, right))
        and len(lines) > 10
        and (np.diff([parse_number(c) for c in right]) > 0).all()
    ):
        return ","
    raise InputError(
        f"'{words[-1]}' in '{name}' could be one angle with a decimal comma or a view's number and its "
        "angle: use decimal points, or semicolons between columns."
    )


def _is_index(cells: list[str]) -> bool:
    return all(cell.isdecimal() for cell in cells) and set(np.diff([float(cell) for cell in cells])) == {1}


def _is_wrapped(rows: list[list[str]], headings: list[str]) -> bool:
    """Whether this is one rising or falling list broken over several lines."""
    cells = [cell for row in rows for cell in row]
    if len(rows[0]) < 3 or len(headings) == len(rows[0]) or not all(map(is_number, cells)):
        return False
    return set(np.sign(np.diff([parse_number(cell) for cell in cells]))) in ({1}, {-1})


def _angle_column(rows: list[list[str]], headings: list[str], name: str) -> int:
    table = [
        [row[i] if i < len(row) else "" for row in rows] for i in range(max(len(rows[0]), len(headings)))
    ]
    columns = [i for i, cells in enumerate(table) if sum(map(is_number, cells)) >= len(rows) / 2]
    headed = [i for i, heading in enumerate(headings) if _ANGLE_HEADING.search(heading)]
    if len(rows[0]) > 1 and headed and len(headings) >= len(rows[0]):
        columns = [i for i in headed if i in columns] or headed
    elif len(columns) == 2 and _is_index(table[columns[0]]):
        columns = columns[1:]
    counts = len(columns) == 1 and _is_index(table[columns[0]]) and columns[0] < len(headings)
    if len(columns) != 1 or (counts and _INDEX_HEADING.fullmatch(headings[columns[0]])):
        raise InputError(f"It is not clear which column of '{name}' holds the angles: head it 'angle'.")
    return columns[0]
