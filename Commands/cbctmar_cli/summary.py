"""What a command says when it has finished."""

from __future__ import annotations

import argparse
import json
import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cbctmar.jobs import Finished


def say(arguments: argparse.Namespace, line: str) -> None:
    """A line for people. It stays off stdout while programs read JSON there."""
    if arguments.progress != "json":
        print(line)


def warn(arguments: argparse.Namespace, warnings: list[str]) -> None:
    """For a command that writes no report, where a program could read its warnings."""
    for warning in warnings:
        logging.getLogger(__name__).warning(warning)
    if arguments.progress == "json" and warnings:
        print(json.dumps({"warnings": warnings}))


def summarise(arguments: argparse.Namespace, finished: Finished, written: Iterable[Path]) -> None:
    for warning in finished.report["warnings"]:
        logging.getLogger(__name__).warning(warning)
    if arguments.progress == "json" and finished.dicom:
        print(json.dumps({"source": os.path.abspath(finished.dicom)}))
    say(arguments, f"Wrote {', '.join(map(str, written))} in {finished.report['seconds']['total']:.1f} s.")
