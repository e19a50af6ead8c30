"""One case of a cohort: corrected into its own folder, unless that already holds exactly this result."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, is_dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from .. import __version__, jobs
from ..errors import InputError
from ..io.atomic import is_litter
from ..io.choices import SCAN_SETTINGS
from ..io.outputs import Outputs, check_writable
from ..io.report import plain, read_report
from ..io.scans import input_files
from ..io.sources import holds_volume, volume_files
from ..methods import name_of
from ..own_methods import source_files
from .cohort import Case, other_names
from .columns import METHOD_SETTINGS
from .record import ResultFolder, checksum, digest, owner_of
from .summary import Row

logger = logging.getLogger(__name__)

REPORT, PICTURE = "report.json", "picture.png"
FORMATS = ("nrrd", "nii", "nii.gz", "mha", "dicom")

_NOT_SCAN_PROCESSING = {*SCAN_SETTINGS, "series", "threshold", "kind", "trace"}


def clear_of_others(cases: list[Case], output: Path) -> list[Case]:
    """The cases, renamed as any that clash are where another case's results already have their name."""
    used, placed = {case.name.casefold() for case in cases}, []
    for case in cases:
        name = case.name if case.problem else _name_in(output, case, used)
        if name != case.name:
            logger.warning(
                "The results of %s are under %s, because another case has its name.", case.name, name
            )
            used.add(name.casefold())
        placed.append(replace(case, name=name))
    return placed


def _name_in(output: Path, case: Case, used: set[str]) -> str:
    """The name that an earlier run gave the case, or else the first that is free."""
    free = []
    for name in chain([case.name], (name for name in other_names(case) if name.casefold() not in used)):
        folder = _folder_of(replace(case, name=name), output)
        if folder.is_ours():
            return name
        if not folder.is_taken():
            free.append(name)
        if name != case.name and not os.path.lexists(folder.path):
            break
    return free[0]


def _folder_of(case: Case, output: Path) -> ResultFolder:
    """A case is the same as an earlier one if it has the same source, and the same series in its row."""
    owner = owner_of(case.source, output, case.settings.get("series"))
    return ResultFolder(output / case.name, owner, _unrecorded)


def correct_case(case: Case, *, output: Path, settings: Mapping[str, Any], extension: str) -> Row:
    if case.problem:
        raise InputError(case.problem)
    settings = {**settings, **case.settings}
    is_volume = _is_volume(case, settings)
    if is_volume:
        reading = {name: settings[name] for name in settings.keys() & {"series"}}
        processing = {name: settings[name] for name in settings.keys() & {"threshold", "backend", "options"}}
    else:
        reading = {name: settings[name] for name in settings.keys() & SCAN_SETTINGS}
        processing = {name: settings[name] for name in settings.keys() - _NOT_SCAN_PROCESSING}
    trace = settings.get("trace")
    inputs = volume_files(case.source) if is_volume else input_files(case.source, **reading)
    inputs += filter(Path.is_file, [case.source])
    given = {**reading, **processing, "trace": trace}
    for role in given.keys() & METHOD_SETTINGS:
        if code := source_files(given[role]):  # An edit to a method of one's own makes its results stale.
            given[role] = [name_of(given[role]), *code]
    folder, volume = _folder_of(case, output), _volume_name(case.name, extension)
    check_writable([folder.path], [*inputs, *(path for _, path in _paths_in(given))])
    fingerprint = digest(
        [
            __version__,
            is_volume,
            plain(given),
            _stamps(inputs),
            {role: _stamps([path]) for role, path in _paths_in(given)},
        ]
    )
    names = [volume, PICTURE, REPORT]
    if folder.is_done(fingerprint, names):
        folder.tidy()
        return _row(case, "done before", read_report(folder.path / REPORT) or {}, volume)
    folder.check(names)
    with folder.publishing(fingerprint, names) as work:
        job = jobs.Job(
            source=case.source,
            outputs=Outputs(main=work / volume, picture=work / PICTURE, report=work / REPORT),
            trace=trace,
            reading=reading,
            processing=processing,
            notes={"fingerprint": fingerprint},
        )
        report = (jobs.correct_volume if is_volume else jobs.correct)(job).report
    return _row(case, "done", report, volume)


def _is_volume(case: Case, settings: Mapping[str, Any]) -> bool:
    kind = settings.get("kind")
    if kind not in (None, "scan", "volume"):
        raise InputError(f"The kind must be 'scan' or 'volume', not {kind!r}.")
    return kind == "volume" if kind else holds_volume(case.source, case.settings)


def _volume_name(name: str, extension: str) -> str:
    return "dicom" if extension == "dicom" else f"{name}.{extension}"


def _unrecorded(folder: Path) -> list[str]:
    """The report is what shows these to be results, so it is the last to leave."""
    if "fingerprint" not in (read_report(folder / REPORT) or {}):
        return []
    return [*(_volume_name(folder.name, extension) for extension in FORMATS), PICTURE, REPORT]


def _paths_in(value: Any, role: str = "") -> Iterator[tuple[str, Path]]:
    """Each file that the settings name, with the setting's name."""
    if is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if isinstance(value, Path):
        yield role, value
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _paths_in(item, f"{role}.{key}")


def _stamps(inputs: Iterable[Path]) -> list[tuple[str, int, str]]:
    """Each file's name, time and checksum. Size and time alone would miss a file swapped for its like."""
    files = set()
    for path in inputs:
        files |= {file for file in path.rglob("*") if not is_litter(file)} if path.is_dir() else {path}
    return [(f.name, f.stat().st_mtime_ns, checksum(f)) for f in sorted(files) if f.is_file()]


def _row(case: Case, status: str, report: Mapping[str, Any], volume: str) -> Row:
    return Row(
        name=case.name,
        status=status,
        source=str(case.source),
        command=report["command"],
        metal_found=report.get("metal_found"),
        metal_mm3=report.get("metal_mm3"),
        seconds=report["seconds"]["total"],
        output=f"{case.name}/{volume}",
        message=" ".join(report["warnings"]),
    )
