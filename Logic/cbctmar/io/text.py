"""Small text files and the numbers in them, as editors and spreadsheets save them."""

import codecs
import math
import os
import re
import unicodedata
from pathlib import Path
from xml.etree import ElementTree

from ..errors import InputError

MAX_TEXT_BYTES = 64 * 2**20

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


def read_text(path: str | Path) -> str:
    """The text of a UTF-8, UTF-16 or Windows ANSI file, with "\\n" for line ends."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise InputError(f"'{path}' cannot be read: {error.strerror}.") from error
    if len(data) > MAX_TEXT_BYTES:
        raise InputError(f"'{path.name}' is over {MAX_TEXT_BYTES >> 20} MB, too large to describe a scan.")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:  # Excel's "CSV" and Notepad's "ANSI".
        text = data.decode("mbcs" if os.name == "nt" else "cp1252", errors="replace")
    return re.sub(r"\r+\n?", "\n", text)


def read_xml(path: Path) -> ElementTree.Element:
    """The root of an XML file. Entities, with which a small file can fill the memory, are refused."""
    text = read_text(path).strip()
    if "<!ENTITY" in text:
        raise InputError(f"'{path.name}' defines XML entities, which the description of a scan never does.")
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
