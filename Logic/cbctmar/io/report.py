"""The JSON report that each run leaves beside its output."""

import json
import math
import platform
import re
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from .. import __version__
from ..errors import InputError
from .atomic import atomic_path

NOTICE = "Written by cbctmar: research software, not a medical device."

_FILE_NAME = re.compile(r"'.*\.[A-Za-z]\w*'")


def report_path(output: Path) -> Path:
    """`knee.json` for `knee.nii.gz`. Another program's file of that name, such as a sidecar, is spared."""
    name = output.resolve().name if output.name in ("", "..") else output.name
    home = output.parent if name == output.name else output.resolve().parent
    stem = name if output.is_dir() else re.sub(r"(?i)\.[a-z]+(\.gz)?$", "", name)
    path = home / f"{stem}.json"
    while path.exists() and read_report(path) is None:
        path = path.with_suffix(".report.json")
    return path


def check_report_path(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"Cannot write the report to {path}: it is a folder.")


def read_report(path: Path) -> dict[str, Any] | None:
    """The report in a file, or None if it holds none."""
    try:
        report = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return report if isinstance(report, dict) and report.get("notice") == NOTICE else None


def write_report(report: Mapping[str, Any], path: Path) -> None:
    warnings = [_FILE_NAME.sub("(a file)", sentence) for sentence in report.get("warnings", ())]
    text = json.dumps(
        {"notice": NOTICE, **plain(report), "warnings": warnings, "versions": versions()}, indent=2
    )
    with atomic_path(path) as temporary:
        temporary.write_text(text + "\n", encoding="ascii")


def versions() -> dict[str, str]:
    found = {"cbctmar": __version__, "python": platform.python_version()}
    for package in ("numpy", "scipy", "numba", "SimpleITK", "torch"):
        try:
            found[package] = version(package)
        except PackageNotFoundError:  # Slicer bundles some without their metadata
            found[package] = "unknown"
    return found


def plain(value: Any) -> Any:
    """A value as strict JSON. Paths become "file", because people name files after patients."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if isinstance(value, Mapping):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return "file" if isinstance(value, PurePath) else value
