"""The JSON report that each run leaves beside its output."""

import json
import logging
import math
import platform
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, is_dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from .. import __version__
from ..errors import InputError
from ..runtime.limits import MAX_REPORT_BYTES
from .atomic import atomic_path
from .image_headers import IMAGE_FORMATS

NOTICE = "Written by cbctmar: research software, not a medical device."

_FILE_NAME = re.compile(r"'.*\.[A-Za-z]\w*'")
_ENDINGS = ("", *IMAGE_FORMATS, ".dcm", ".tif", ".tiff", ".npy")


def ending_of(output: Path) -> str:
    """The part of an output's name that gives its format. A folder has none."""
    found = re.search(r"(?i)\.[a-z]+(\.gz)?$", output.name)
    return found[0] if found and not output.is_dir() else ""


def report_path(output: Path) -> Path:
    """`knee.json` for `knee.nii.gz`, unless another program's file or another output's report is there."""
    output = output.resolve() if output.name in ("", "..") else output
    ending = ending_of(output)
    stem = output.name.removesuffix(ending)
    free = []
    for name in (stem, f"{stem}{ending or '.dicom'}"):
        path = output.with_name(f"{name}.json")
        while (report := read_report(path)) is None and path.exists():
            path = path.with_suffix(".report.json")
        if report and report.get("output_format") == ending:
            return path
        # Reports up to release 0.2.0 name no format, so they may belong to any output of that stem.
        endings = [report["output_format"]] if report and "output_format" in report else _ENDINGS
        if not report or not any(
            e != ending and Path(f"{output.parent / stem}{e}").exists() for e in endings
        ):
            free.append(path)
    return free[0] if free else report_path(output.with_name(f"{stem}.report{ending}"))


def check_report_path(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"Cannot write the report to {path}: it is a folder.")


def read_report(path: Path) -> dict[str, Any] | None:
    """The report in a file, or None if it holds none."""
    try:
        data = path.read_bytes() if path.is_file() and path.stat().st_size <= MAX_REPORT_BYTES else b""
        report = json.loads(data) if NOTICE.encode() in data else None
    except (OSError, ValueError, RecursionError):
        return None
    return report if isinstance(report, dict) and report.get("notice") == NOTICE else None


@contextmanager
def collecting_warnings(sentences: list[str]) -> Iterator[None]:
    """Add to the list each warning that the engine logs from this thread meanwhile."""
    thread = threading.get_ident()

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if threading.get_ident() == thread and record.getMessage() not in sentences:
                sentences.append(record.getMessage())

    logging.getLogger("cbctmar").addHandler(collector := Collector(logging.WARNING))
    try:
        yield
    finally:
        logging.getLogger("cbctmar").removeHandler(collector)


def write_report(report: Mapping[str, Any], path: Path) -> None:
    warnings = [_FILE_NAME.sub("(a file)", sentence) for sentence in report.get("warnings", ())]
    if not re.fullmatch(r"-?\d{1,10}", str(report.get("given", {}).get("series") or 0).strip()):
        report = {**report, "given": {**report["given"], "series": "UID"}}  # It leads to the patient.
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
