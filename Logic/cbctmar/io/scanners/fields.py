"""Named values in scanners' INI and XML files."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

from ...errors import InputError
from ..text import is_number, parse_number, read_text, read_xml

_LARGEST = 1e9


class Fields:
    """Values by name, whatever the name's case and spacing. Messages name the file and the field."""

    def __init__(self, path: Path, pairs: Iterable[tuple[str, str]]) -> None:
        self.path = path
        self._values: dict[str, list[str]] = defaultdict(list)
        for name, value in pairs:
            if value.strip():
                self._values[_plain(name)].append(value.strip())

    def __contains__(self, name: str) -> bool:
        return _plain(name) in self._values

    def text(self, name: str) -> str:
        """The first value of that name, or an empty text."""
        return self._values[_plain(name)][0] if name in self else ""

    def number(self, name: str, default: float | None = None) -> float:
        """The number of that name. Without a default it must be there."""
        if name not in self:
            if default is None:
                raise InputError(f"{self.path.name} does not state '{name}'.")
            return default
        values = [re.split("[;#]", value)[0].strip(' "') for value in self._values[_plain(name)]]
        for value in values:
            if not is_number(value) or abs(parse_number(value)) > _LARGEST:
                raise InputError(
                    f"{self.path.name} has '{value[:40]}' for '{name}', which is not a usable number."
                )
        if len(set(map(parse_number, values))) > 1:
            raise InputError(f"{self.path.name} states '{name}' more than once, with different values.")
        return parse_number(values[0])


def ini_fields(path: Path, *sections: str) -> Fields:
    """The values in these sections. configparser would stop at the free text that scanners' logs hold."""
    wanted, inside, pairs = set(map(_plain, sections)), False, []
    for line in read_text(path).split("\n"):
        if heading := re.match(r"\s*\[(.*?)\]", line):
            inside = _plain(heading[1]) in wanted
        elif inside:
            name, _, value = line.partition("=")
            pairs.append((name, value))
    return Fields(path, pairs)


def xml_elements(path: Path, tag: str | None = None) -> list[ElementTree.Element]:
    """Every element of that name in any namespace, or the root alone."""
    root = read_xml(path)
    return [root] if tag is None else root.findall(f".//{{*}}{tag}")


def xml_fields(path: Path, elements: Iterable[ElementTree.Element]) -> Fields:
    """The elements' values, each from the first that has its name."""
    pairs = {element.tag.rpartition("}")[2]: element.text or "" for element in reversed(list(elements))}
    return Fields(path, pairs.items())


def _plain(name: str) -> str:
    return "".join(name.lower().split())
