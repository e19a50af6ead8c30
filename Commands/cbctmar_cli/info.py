"""`cbctmar info`."""

import argparse
import json
from collections.abc import Iterator, Mapping
from typing import Any

from cbctmar.runtime.progress import Progress

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=options.path, metavar="SCAN", help="a scan or a reconstructed volume")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options.add_series(parser)
    options.add_reading(parser)


def run(arguments: argparse.Namespace, progress: Progress) -> None:
    from cbctmar.io.report import plain
    from cbctmar.io.sources import describe_source

    description = plain(describe_source(arguments.source, options.reading(arguments)))
    if arguments.json:
        print(json.dumps(description))
        return
    missing, warnings = description.pop("missing"), description.pop("warnings")
    print(*_lines(description), *warnings, sep="\n")
    if missing:
        print(f"Missing: {', '.join('--' + name.replace('_', '-') for name in missing)}.")
    else:
        command = "correct" if description["kind"] == "scan" else "correct-volume"
        print(f"Nothing is missing for 'cbctmar {command}'.")


def _lines(description: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    for name, value in description.items():
        label = indent + name.replace("_", " ")
        if isinstance(value, dict):
            yield from [label, *_lines(value, indent + "  ")] if value else []
        elif value is not None:
            yield f"{label:<22} {_text(value)}"


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value if len(value) < 10 else [*value[:3], "...", value[-1]]))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
