"""The table of a cohort's cases."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import astuple, dataclass, fields
from pathlib import Path

from .spreadsheet import write_rows

SUMMARY, SHEET = "summary.csv", "contact-sheet.jpg"

_HEADER_OF_0_2_0 = "name,status,source,command,metal_found,metal_mm3,seconds,output,message\r\n"


@dataclass(frozen=True)
class Row:
    """A line of the summary. `status` is "done", "done before", "failed" or "not run"."""

    name: str
    status: str
    source: str
    command: str = ""
    metal_found: bool | None = None
    metal_mm3: float | None = None
    seconds: float | None = None
    output: str = ""
    message: str = ""


def write_summary(rows: Iterable[Row], path: Path) -> None:
    write_rows([[field.name for field in fields(Row)], *map(astuple, rows)], path)


def unrecorded_summary(output: Path) -> list[str]:
    """What release 0.2.0 wrote beside the cases. The table is what shows it, so it is the last to leave."""
    header = _HEADER_OF_0_2_0.encode("utf-8-sig")
    with suppress(OSError), (output / SUMMARY).open("rb") as file:
        if file.read(len(header)) == header:
            return [SHEET, SUMMARY]
    return []
