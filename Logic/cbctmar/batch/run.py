"""Correct a cohort: one folder of results for each case, a summary table and a contact sheet."""

from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..io.outputs import check_writable
from ..io.picture import contact_sheet, write_picture
from ..methods import MethodOptions, anchored_name
from ..own_methods import source_files
from ..runtime.failures import explain
from ..runtime.progress import Progress, silent
from .case import PICTURE, clear_of_others, correct_case
from .cluster import run_all
from .cohort import Case, read_cohort
from .columns import FILE_SETTINGS, METHOD_SETTINGS
from .record import ResultFolder, owner_of
from .summary import SHEET, SUMMARY, Row, unrecorded_summary, write_summary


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
    if extension.lower() in ("mhd", "nhdr"):
        raise InputError(f"A batch cannot write .{extension}, which is two files; use mha or nrrd.")
    output, settings = output.resolve(), _absolute(settings or {})
    cases = clear_of_others(read_cohort(cohort, skip=output), output)
    _check_output(output, cohort, cases)
    top = ResultFolder(output, owner_of(cohort, output), unrecorded_summary, shared=True)
    top.check([SUMMARY, SHEET])
    rows = {case.name: Row(case.name, "not run", str(case.source)) for case in cases}
    work = partial(correct_case, output=output, settings=settings, extension=extension)
    done = 0

    def report() -> None:
        progress("Correcting the cohort", done / len(cases))

    report()
    _summarise(top, rows.values())  # If this run is killed, an older summary must not vouch for its cases.
    try:
        for case, outcome in run_all(work, cases, scheduler=scheduler, workers=workers, waiting=report):
            if isinstance(outcome, Exception):
                outcome = Row(case.name, "failed", str(case.source), message=explain(outcome))
            rows[case.name] = outcome
            done += 1
            report()
    finally:
        _summarise(top, rows.values())
    return list(rows.values())


def _summarise(top: ResultFolder, rows: Collection[Row]) -> None:
    with top.publishing("", [SHEET, SUMMARY]) as work:
        write_summary(rows, work / SUMMARY)
        pictures = [(row.name, top.path / row.name / PICTURE) for row in rows if row.output]
        write_picture(contact_sheet([one for one in pictures if one[1].is_file()]), work / SHEET)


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
    """Files as absolute paths, since a cluster's workers have working folders of their own."""

    def anchored(name: str, value: Any) -> Any:
        if name in METHOD_SETTINGS:
            if not isinstance(value, str):  # Nothing could tell whether an object is that of an earlier run.
                raise InputError(f"A batch takes its {name} by name, such as 'module:Class'.")
            source_files(value := anchored_name(value))  # One error now, in place of one for each case.
            return value
        if isinstance(value, MethodOptions):
            return MethodOptions(**_absolute(vars(value)))
        if isinstance(value, list | tuple):
            return tuple(anchored(name, item) for item in value)
        names_file = isinstance(value, str) and (
            name in FILE_SETTINGS or Path(value).suffix == ".safetensors"
        )
        return Path(value).absolute() if names_file or isinstance(value, Path) else value

    return {name: anchored(name, value) for name, value in settings.items()}
