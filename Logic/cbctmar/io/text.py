"""Small text files and the numbers in them, as editors and spreadsheets save them."""

import locale
import math
import re
import unicodedata
from itertools import islice
from pathlib import Path
from xml.etree import ElementTree

from ..errors import InputError
from ..runtime.limits import MAX_VIEWS

MAX_TEXT_BYTES = 16 * 2**20
MM_PER_UNIT = {
    **dict.fromkeys(("mm", "millimetre", "millimeter"), 1.0),
    **dict.fromkeys(("cm", "centimetre", "centimeter"), 10.0),
    **dict.fromkeys(("m", "metre", "meter"), 1000.0),
    **dict.fromkeys(("um", "\N{GREEK SMALL LETTER MU}m", "micron", "micrometre", "micrometer"), 0.001),
    **dict.fromkeys(("nm", "nanometre", "nanometer"), 1e-6),
}

# UTF-16 is known by its mark. Excel's "CSV" and Notepad's "ANSI" are in the system's own code page.
_ENCODINGS = ["utf_8", "utf_16", locale.getencoding(), "cp1252", "latin_1"]
_MOST_LINES = 25 * MAX_VIEWS
_SPARE = 500  # For titles and comments.
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


def read_text(path: str | Path) -> str:
    """The text of a UTF-8, UTF-16 or Windows ANSI file, with "\\n" for line ends."""
    from charset_normalizer import from_bytes

    path = Path(path)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise InputError(f"'{path}' cannot be read: {error.strerror}.") from error
    if len(data) > MAX_TEXT_BYTES:
        raise InputError(f"'{path.name}' is over {MAX_TEXT_BYTES >> 20} MB, too large to describe a scan.")
    # The library ranks by looks, but other text is hardly ever valid UTF-8 by chance.
    readings = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf)
    text = str(min(readings, key=lambda reading: "utf_8" not in reading.could_be_from_charset))
    text = re.sub(r"\r+\n?", "\n", text) if text.count("\r") <= 2 * _MOST_LINES else text
    if text.count("\n") + text.count("\r") > _MOST_LINES:
        raise InputError(f"'{path.name}' has over {_MOST_LINES:,} lines, too many to describe a scan.")
    return text


def refuse_excess(name: str, text: str, pattern: str, per_view: int) -> None:
    """Refuse a text with more of something than the most views need, before a parser spends time on it."""
    if next(islice(re.finditer(pattern, text), per_view * MAX_VIEWS + _SPARE, None), None):
        raise InputError(f"'{name}' describes more than the limit of {MAX_VIEWS:,} views.")


def read_xml(path: Path) -> ElementTree.Element:
    """The root of an XML file. Entities, with which a small file can fill the memory, are refused."""
    text = read_text(path).strip()
    if "<!ENTITY" in text:
        raise InputError(f"'{path.name}' defines XML entities, which the description of a scan never does.")
    refuse_excess(path.name, text, "<[^/]", 20)
    try:
        return ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise InputError(f"'{path.name}' is damaged or is not well-formed XML: {error}.") from error


def is_number(text: str) -> bool:
    """Whether `parse_number` accepts the text."""
    plain = _plain(text)
    return bool(_NUMBER.fullmatch(plain)) and math.isfinite(float(plain.replace(",", ".")))


def parse_number(text: str) -> float:
    """A finite number written with a decimal point or a decimal comma."""
    if not is_number(text):
        raise InputError(f"'{text.strip()[:40]}' is not a number.")
    return float(_plain(text).replace(",", "."))


def _plain(text: str) -> str:
    return (
        unicodedata.normalize("NFKC", text).strip().replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-")
    )
