"""`cbctmar batch`."""

import argparse
import sys
from collections import Counter

from cbctmar.runtime.progress import Progress

from . import options
from .summary import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("cohort", type=options.path, metavar="COHORT", help="a folder of scans and volumes, or a CSV file")
    add("-o", "--output", type=options.path, required=True, metavar="DIR", help="run again to resume")
    add("--format", choices=("nrrd", "nii", "nii.gz", "mha", "dicom"), default="nrrd", help="(default: nrrd)")
    add("--kind", choices=("scan", "volume"), help="what every case is (default: told from its files)")
    options.add_cluster(parser)
    options.add_reading(parser)
    options.add_grid(parser)
    options.add_motion_and_scatter(parser)
    options.add_correction(parser)
    options.add_series(parser)
    options.add_threshold(parser)
    options.add_backend(parser)


def run(arguments: argparse.Namespace, progress: Progress) -> int:
    from cbctmar.batch import correct_cohort
    from cbctmar.batch.summary import SUMMARY

    rows = correct_cohort(
        arguments.cohort,
        arguments.output,
        settings={**options.reading(arguments), **options.processing(arguments), "kind": arguments.kind},
        extension=arguments.format,
        scheduler=arguments.scheduler,
        workers=arguments.workers,
        progress=progress,
    )
    failed = [row for row in rows if row.status == "failed"]
    for row in failed:
        print(f"cbctmar: {row.name}: {row.message}", file=sys.stderr)
    counts = ", ".join(f"{number} {status}" for status, number in Counter(r.status for r in rows).items())
    say(arguments, f"{counts}; see {arguments.output / SUMMARY}.")
    return 1 if failed else 0
