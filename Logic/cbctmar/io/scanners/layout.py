"""Finding a scanner's files in its folders."""

import re
from pathlib import Path

from ...errors import InputError
from ..atomic import is_litter
from ..folders import missing_file


def files_like(folder: Path, pattern: str) -> list[Path]:
    """The folder's files whose whole names match, in any case, in the order of the numbers in them."""
    if not folder.is_dir():
        return []
    matches = re.compile(pattern, re.IGNORECASE).fullmatch
    files = [
        path for path in folder.iterdir() if matches(path.name) and not is_litter(path) and path.is_file()
    ]
    return sorted(files, key=lambda path: ([int(n) for n in re.findall(r"\d+", path.name)], path.name))


def numbered_tiffs(folder: Path, prefix: str) -> list[Path]:
    """The TIFF files named by a prefix and a number, which leaves out previews and reference images."""
    return files_like(folder, re.escape(prefix) + r"\d+\.tiff?")


def only_one(descriptions: list[Path]) -> Path | None:
    """The one file that describes a folder's scan, if there is any."""
    if len(descriptions) > 1:
        names = ", ".join(path.name for path in descriptions[:4])
        raise InputError(
            f"The folder describes {len(descriptions)} scans ({names}); name one of those files."
        )
    return descriptions[0] if descriptions else None


def check_count(description: Path, stated: float, files: tuple[Path, ...], found: int) -> None:
    """Refuse a number of views other than the stated one, naming the gap if the numbering shows it."""
    if stated == found:
        return
    missing = missing_file(files)
    hint = f": {missing} is missing" if missing else ""
    raise InputError(f"{description.name} describes {stated:g} views, but there are {found}{hint}.")


def binning(description: Path, stated: tuple[float, float], found: tuple[int, ...]) -> int:
    """How many of the stated (rows, columns) make one pixel of the images that were found."""
    factor = max(round(stated[0] / found[0]), 1)
    if (stated[0] // factor, stated[1] // factor) != found:
        raise InputError(
            f"{description.name} describes views of {stated[1]:g} x {stated[0]:g} pixels, "
            f"but the images have {found[1]} x {found[0]}."
        )
    return factor
