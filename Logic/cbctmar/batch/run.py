"""Correct a cohort: one folder of results for each case, a summary table and a contact sheet."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import astuple, dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any

from .. import __version__, jobs
from ..errors import InputError
from ..failures import explain
from ..io.atomic import is_litter
from ..io.choices import SCAN_SETTINGS
from ..io.outputs import Outputs, check_writable
from ..io.picture import contact_sheet, write_picture
from ..io.report import plain, read_report
from ..io.scans import input_files
from ..io.sources import holds_volume, volume_files
from ..methods import MethodOptions
from ..progress import Progress, silent
from .cluster import run_all
from .cohort import Case, read_cohort
from .spreadsheet import write_rows

SUMMARY, SHEET = "summary.csv", "contact-sheet.jpg"
REPORT, PICTURE = "report.json", "picture.png"

_NOT_SCAN_PROCESSING = {*SCAN_SETTINGS, "series", "threshold", "kind", "trace"}


@dataclass(frozen=True)
class Row:
    """A line of the summary. `status` is "done", "done before", "failed" or "not run"."""

    name: str
    status: str
    source: str
    command: str = ""
    metal_found: bool | None = None
    metal_mm3: float | None = None
    seconds: float | None = None
    output: str = ""
    message: str = ""


def correct_cohort(
    cohort: Path,
    output: Path,
    *,
    settings: Mapping[str, Any] | None = None,
    extension: str = "nrrd",
    scheduler: str | None = None,
    workers: int | None = 1,
    progress: Progress = silent,
) -> list[Row]:
    """Correct each case of a folder or CSV file that is not already done with the same inputs and settings.

    `settings` holds keywords of `read_scan`, `correct` and `correct_volume`; a case's own cells replace
    them. `extension` is the volumes' format, or "dicom". A case that fails does not stop the others.
    `scheduler` and `workers` are as for `run_all`; local workers need a script's `__main__` guard.
    """
    output = output.resolve()
    cases = read_cohort(cohort, skip=output)
    _check_output(output, cohort, cases)
    rows = {case.name: Row(case.name, "not run", str(case.source)) for case in cases}
    work = partial(correct_case, output=output, settings=_absolute(settings or {}), extension=extension)
    done = 0

    def report() -> None:
        progress("Correcting the cohort", done / len(cases))

    try:
        report()
        for case, outcome in run_all(work, cases, scheduler=scheduler, workers=workers, waiting=report):
            if isinstance(outcome, Exception):
                outcome = Row(case.name, "failed", str(case.source), message=explain(outcome))
            rows[case.name] = outcome
            done += 1
            report()
    finally:
        if done:
            write_summary(rows.values(), output / SUMMARY)
    pictures = [(row.name, output / row.name / PICTURE) for row in rows.values() if row.output]
    write_picture(contact_sheet(pictures), output / SHEET)
    return list(rows.values())


def correct_case(case: Case, *, output: Path, settings: Mapping[str, Any], extension: str) -> Row:
    """Do one case unless it is done. Its report arrives last, and marks the folder as finished."""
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
    options = settings.get("options")
    inputs += [path for path in (trace, *(astuple(options) if options else ())) if isinstance(path, Path)]
    folder, volume = output / case.name, "dicom" if extension == "dicom" else f"{case.name}.{extension}"
    check_writable([folder], inputs)
    fingerprint = _fingerprint(inputs, {**reading, **processing})
    earlier = read_report(folder / REPORT) or {}
    present = (folder / volume).exists() and (folder / PICTURE).exists()
    if present and earlier.get("fingerprint") == fingerprint:
        return _row(case, "done before", earlier, volume)
    if not earlier and not list(folder.glob(".work-*")) and any(not is_litter(f) for f in folder.glob("*")):
        raise InputError(
            f"{folder} holds files that batch did not write; move them or choose another output."
        )
    folder.mkdir(parents=True, exist_ok=True)
    abandoned = list(folder.glob(".work-*"))
    work = Path(tempfile.mkdtemp(prefix=".work-", dir=folder))
    try:
        for leftover in abandoned:
            shutil.rmtree(leftover, ignore_errors=True)
        job = jobs.Job(
            source=case.source,
            outputs=Outputs(main=work / volume, picture=work / PICTURE, report=work / REPORT),
            trace=trace,
            reading=reading,
            processing=processing,
            notes={"fingerprint": fingerprint},
        )
        report = (jobs.correct_volume if is_volume else jobs.correct)(job).report
        _publish(work, folder, [volume, PICTURE, REPORT])
    finally:
        shutil.rmtree(work, ignore_errors=True)
        with suppress(OSError):
            folder.rmdir()  # only if the case failed and left it empty
    return _row(case, "done", report, volume)


def write_summary(rows: Iterable[Row], path: Path) -> None:
    write_rows([[field.name for field in fields(Row)], *map(astuple, rows)], path)


def _is_volume(case: Case, settings: Mapping[str, Any]) -> bool:
    kind = settings.get("kind")
    if kind not in (None, "scan", "volume"):
        raise InputError(f"The kind must be 'scan' or 'volume', not {kind!r}.")
    return kind == "volume" if kind else holds_volume(case.source, case.settings)


def _check_output(output: Path, cohort: Path, cases: list[Case]) -> None:
    if output == cohort.resolve():
        raise InputError(f"The output folder {output} is the cohort itself; choose another.")
    check_writable([output / SUMMARY, output / SHEET], [cohort] if cohort.is_file() else [])
    folders = {output / case.name for case in cases}
    for case in cases:
        source = case.source.resolve()
        if not case.problem and (source in (output, *output.parents) or folders & {source, *source.parents}):
            raise InputError(
                f"The results in {output} would mix with the input {source}; choose another folder."
            )


def _absolute(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A cluster's workers have working folders of their own."""

    def anchored(value: Any) -> Any:
        if isinstance(value, MethodOptions):
            return MethodOptions(**_absolute(vars(value)))
        return value.absolute() if isinstance(value, Path) else value

    return {name: anchored(value) for name, value in settings.items()}


def _fingerprint(inputs: Iterable[Path], settings: Mapping[str, Any]) -> str:
    """A digest of the version, the settings, and each input file's place, size and time."""
    files = {file for path in inputs for file in (path.rglob("*") if path.is_dir() else [path])}
    stats = {str(file.resolve()): file.stat() for file in files if file.is_file() and not is_litter(file)}
    stamps = sorted((name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items())
    state = __version__, sorted(plain(settings).items()), stamps
    return hashlib.sha256(json.dumps(state).encode()).hexdigest()[:32]


def _publish(work: Path, folder: Path, names: list[str]) -> None:
    """The old results leave first, so that a report never stands beside another run's volume."""
    for name in reversed(names):
        if (folder / name).exists():
            (folder / name).rename(work / f"old-{name}")
    for name in names:
        (work / name).rename(folder / name)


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
