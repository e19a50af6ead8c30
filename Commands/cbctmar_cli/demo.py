"""`cbctmar demo`."""

import argparse

from cbctmar.runtime.progress import Progress

from . import options
from .summary import say, summarise


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=options.path, default="demo", metavar="DIR", help="(default: demo)")
    add("--scan-only", action="store_true", help="write only the simulated scan, as DIR/scan")


def run(arguments: argparse.Namespace, progress: Progress) -> None:
    from cbctmar import jobs
    from cbctmar_training.demo import demo_outputs, write_demo_scan

    outputs = demo_outputs(arguments.output)
    scan = write_demo_scan(
        arguments.output, also=[] if arguments.scan_only else outputs.paths, progress=progress
    )
    say(arguments, f"Simulated a leg with a steel plate and four screws: {scan}.")
    if not arguments.scan_only:
        summarise(arguments, jobs.correct(jobs.Job(source=scan, outputs=outputs), progress), outputs.paths)
        say(arguments, f"Open {outputs.picture} to see before and after.")
