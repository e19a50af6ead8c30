"""Whole runs from files to files, as the command line and `batch` make them."""

import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import cbctmar

from .exports import Writers, check_seg_output, models_writer, result_writers, series_writers, source_of
from .io.atomic import refuse_occupied
from .io.image_files import is_image_file
from .io.outputs import Outputs, check_writable, write_together
from .io.picture import Framing, check_picture_path
from .io.report import check_report_path, collecting_warnings, ending_of, write_report
from .io.scans import input_files, read_scan
from .io.sources import volume_files
from .io.stacks import check_stack_output, read_trace, write_stack
from .io.volumes import check_volume_output, read_volume, write_volume
from .masks import mask_on
from .methods import name_of
from .result import Result
from .runtime.progress import Progress, silent
from .scan import Scan

Report = dict[str, Any]

_ROLES = ("segmenter", "inpainter")


@dataclass(frozen=True, kw_only=True)
class Job:
    """`reading` holds the keywords of `read_scan` or `read_volume`, and `processing` those of the step.

    `trace` and `given_metal` are files that replace the search. `notes` go into the report as they are.
    `framing` concerns the picture, and `bone_level` the models.
    """

    source: Path
    outputs: Outputs
    trace: Path | None = None
    given_metal: Path | None = None
    reading: Mapping[str, Any] = field(default_factory=dict)
    processing: Mapping[str, Any] = field(default_factory=dict)
    notes: Mapping[str, Any] = field(default_factory=dict)
    framing: Framing = field(default_factory=Framing)
    bone_level: float | None = None


@dataclass(frozen=True)
class Finished:
    """`dicom` is the file whose patient and study the result belongs to. The report never names it."""

    report: Report
    dicom: str | None


def reconstruct(job: Job, progress: Progress = silent) -> Finished:
    run = _Run("reconstruct", job, check_volume_output, input_files(job.source, **job.reading))
    report: Report = {}
    scan = run.read(read_scan, progress)
    volume = cbctmar.reconstruct(scan, **job.processing, progress=progress, report=report)
    return run.finish(
        report, {job.outputs.main: partial(write_volume, volume, progress=progress)}, scan.source
    )


def correct(job: Job, progress: Progress = silent) -> Finished:
    run = _Run("correct", job, check_volume_output, input_files(job.source, **job.reading))
    trace = read_trace(job.trace) if job.trace else None
    mask = {"given_metal": read_volume(job.given_metal)} if job.given_metal else {}
    scan = run.read(read_scan, progress)
    result = cbctmar.correct(scan, trace=trace, **mask, **job.processing, progress=progress)
    return run.deliver(result, _stacks(scan, result.trace, job.outputs), scan.source, progress)


def correct_volume(job: Job, progress: Progress = silent) -> Finished:
    run = _Run("correct-volume", job, check_volume_output, volume_files(job.source))
    mask = {"given_metal": read_volume(job.given_metal)} if job.given_metal else {}
    image = run.read(partial(read_volume, allow_missing=not is_image_file(job.outputs.main)), progress)
    result = cbctmar.correct_volume(image, **mask, **job.processing, progress=progress)
    dicom = source_of(image)
    return run.deliver(result, {}, str(dicom) if dicom else None, progress)


def segment(job: Job, progress: Progress = silent) -> Finished:
    run = _Run("segment", job, check_stack_output, input_files(job.source, **job.reading))
    scan = run.read(read_scan, progress)
    trace = cbctmar.segment(scan, **job.processing, progress=progress)
    report = {**scan.report, "views_with_metal": trace.any(axis=(1, 2)).sum()}
    return run.finish(report, _stacks(scan, trace, replace(job.outputs, trace=job.outputs.main)), scan.source)


def inpaint(job: Job, progress: Progress = silent) -> Finished:
    if job.trace is None:
        raise cbctmar.InputError("Inpainting needs a trace to fill.")
    run = _Run("inpaint", job, check_stack_output, input_files(job.source, **job.reading))
    trace = read_trace(job.trace)
    scan = run.read(read_scan, progress)
    filled = cbctmar.inpaint(scan, trace, **job.processing, progress=progress)
    return run.finish(scan.report, {job.outputs.main: partial(write_stack, filled, like=scan)}, scan.source)


def convert(
    source: Path,
    output: Path,
    *,
    series: str | None,
    like: Path | None,
    check_frame: bool = False,
    given_metal: Path | None = None,
    seg: Path | None = None,
    progress: Progress = silent,
) -> list[str]:
    """Returns its warnings. With `check_frame`, only a volume on `like`'s slices shares its frame."""
    if (seg is None) != (given_metal is None):
        raise cbctmar.InputError("--seg writes the mask that --given-metal names; give both or neither.")
    check_volume_output(output)
    if seg:
        check_seg_output(seg, output)
    check_writable(filter(None, [output, seg]), [*volume_files(source), like, given_metal])
    image = read_volume(source, series=series, allow_missing=not is_image_file(output), progress=progress)
    like, warnings = like or source_of(image), []
    if check_frame and like:
        from .io.dicom.placement import disown_frame_if_moved

        warnings = disown_frame_if_moved(image, like)
    metal = mask_on(image, read_volume(given_metal)) if given_metal else None
    write_together(series_writers(image, output, metal, seg, like=like, progress=progress))
    return warnings


def models(
    source: Path,
    output: Path,
    *,
    series: str | None,
    given_metal: Path,
    uncertainty: Path,
    like: Path | None,
    grey_levels: Sequence[float],
    bone_level: float | None,
    progress: Progress = silent,
) -> None:
    if not grey_levels[0] < grey_levels[1]:
        raise cbctmar.InputError("The grey level of air must be below that of water.")
    refuse_occupied(output)
    check_writable([output], [*volume_files(source), given_metal, uncertainty, like])
    image = read_volume(source, series=series, progress=progress)
    metal, errors = mask_on(image, read_volume(given_metal)), read_volume(uncertainty)
    like = like or source_of(image)
    models_writer(image, metal, errors, grey_levels, bone_level, like=like, progress=progress)(output)


class _Run:
    """What every job does before and after its own step."""

    def __init__(
        self, command: str, job: Job, check_main: Callable[[Path], None], inputs: list[Path]
    ) -> None:
        self._started = self._lap_started = time.perf_counter()
        self._command, self._job = command, job
        self._seconds: dict[str, float] = {}
        self._warnings: list[str] = []
        outputs, options = job.outputs, job.processing.get("options")
        weights = {role: getattr(options, f"{role}_weights", None) for role in _ROLES}
        check_writable(outputs.paths, [*inputs, job.trace, job.given_metal, *weights.values()])
        self._checksums = {
            role: hashlib.sha256(Path(file).read_bytes()).hexdigest()
            for role, file in weights.items()
            if file and Path(file).is_file()
        }
        for path, check in (
            (outputs.main, check_main),
            (outputs.uncorrected, check_volume_output),
            (outputs.metal, check_volume_output),
            (outputs.uncertainty, check_volume_output),
            (outputs.seg, partial(check_seg_output, volume=outputs.main)),
            (outputs.models, refuse_occupied),
            (outputs.trace, check_stack_output),
            (outputs.projections, check_stack_output),
            (outputs.picture, check_picture_path),
            (outputs.report_file, check_report_path),
        ):
            if path is not None:
                check(path)

    def read(self, reader: Callable[..., Any], progress: Progress) -> Any:
        with collecting_warnings(self._warnings):
            loaded = reader(self._job.source, **self._job.reading, progress=progress)
        self._lap("read")
        return loaded

    def deliver(self, result: Result, more: Writers, dicom: str | None, progress: Progress) -> Finished:
        """Finish a correction."""
        job = self._job
        with collecting_warnings(self._warnings):
            writers = result_writers(result, job.outputs, job.framing, job.bone_level, progress)
        return self.finish(
            {**result.report, "implants": list(map(asdict, result.implants))}, writers | more, dicom
        )

    def finish(self, findings: Mapping[str, Any], writers: Writers, dicom: str | None) -> Finished:
        self._lap("process")
        job = self._job
        more = {"trace": job.trace, "given_metal": job.given_metal, "bone_level": job.bone_level}
        given = {**job.reading, **job.processing, **{name: v for name, v in more.items() if v is not None}}
        given |= {role: name_of(given[role]) for role in _ROLES if role in given}
        report = {"command": self._command, **job.notes, "given": given, "warnings": [], **findings}
        if self._checksums:
            report["weights_sha256"] = self._checksums
        report["output_format"] = ending_of(job.outputs.main)

        def write_last(path: Path) -> None:
            self._lap("write")
            total = round(time.perf_counter() - self._started, 3)
            report["seconds"] = {**findings.get("seconds", {}), **self._seconds, "total": total}
            report["warnings"] = list(dict.fromkeys([*self._warnings, *report["warnings"]]))
            write_report(report, path)

        with collecting_warnings(self._warnings):
            write_together({**writers, job.outputs.report_file: write_last})
        return Finished(report, dicom)

    def _lap(self, name: str) -> None:
        now = time.perf_counter()
        self._seconds[name], self._lap_started = round(now - self._lap_started, 3), now


def _stacks(scan: Scan, trace: Any, outputs: Outputs) -> Writers:
    stacks = {outputs.trace: trace, outputs.projections: scan.projections}
    return {path: partial(write_stack, stack, like=scan) for path, stack in stacks.items() if path}
