"""What a command says when it has finished."""

import argparse
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any


def say(arguments: argparse.Namespace, line: str) -> None:
    """A line for people. It stays off stdout while programs read JSON there."""
    if arguments.progress != "json":
        print(line)


def summarise(arguments: argparse.Namespace, report: Mapping[str, Any], written: Iterable[Path]) -> None:
    for warning in report["warnings"]:
        print(f"cbctmar: {warning}", file=sys.stderr)
    say(arguments, f"Wrote {', '.join(map(str, written))} in {report['seconds']['total']:.1f} s.")
