"""`cbctmar correct`."""

import argparse

from cbctmar.runtime.progress import Progress

from . import options
from .job import run_job


def add_arguments(parser: argparse.ArgumentParser) -> None:
    outputs = options.add_outputs(parser, "VOLUME", options.VOLUME_FORMATS, corrected=True)
    outputs.add_argument("--save-trace", type=options.path, metavar="FILE", help="the metal in the views")
    options.add_saved_projections(outputs)
    options.add_scan(parser)
    options.add_grid(parser)
    options.add_motion_and_scatter(parser)
    options.add_correction(parser)
    options.add_backend(parser)
    given = parser.add_mutually_exclusive_group()
    given.add_argument("--trace", type=options.path, help="use this trace instead of finding the metal")
    options.add_given_metal(given)


def run(arguments: argparse.Namespace, progress: Progress) -> None:
    run_job(arguments, arguments.scan, progress)
