"""From a command's arguments to a run of `cbctmar.jobs`."""

import argparse
from pathlib import Path

from cbctmar.runtime.progress import Progress

from . import options
from .summary import summarise

_OUTPUTS = {
    "output": "main",
    "report": "report",
    "picture": "picture",
    "uncorrected": "uncorrected",
    "metal": "metal",
    "uncertainty": "uncertainty",
    "seg": "seg",
    "models": "models",
    "save_trace": "trace",
    "save_projections": "projections",
}
"""The field of `Outputs` that each option fills, for the commands that have it."""


def run_job(arguments: argparse.Namespace, source: Path, progress: Progress) -> None:
    """Run the job that has the command's name, and say what it wrote."""
    from cbctmar import jobs

    given = vars(arguments)
    job = jobs.Job(
        source=source,
        outputs=jobs.Outputs(**{_OUTPUTS[name]: given[name] for name in given.keys() & _OUTPUTS}),
        trace=given.get("trace"),
        given_metal=given.get("given_metal"),
        reading=options.reading(arguments),
        processing=options.processing(arguments),
        framing=jobs.Framing(given.get("picture_window"), given.get("picture_at")),
        bone_level=given.get("bone_level"),
    )
    run = getattr(jobs, arguments.command.replace("-", "_"))
    summarise(arguments, run(job, progress), job.outputs.paths)
