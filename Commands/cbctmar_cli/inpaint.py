"""`cbctmar inpaint`."""

import argparse

from cbctmar.runtime.progress import Progress

from . import options
from .job import run_job


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_outputs(parser, "STACK", f"line integrals, as {options.STACK_FORMATS}")
    options.add_scan(parser)
    options.add_inpainter(parser)
    options.add_backend(parser)
    parser.add_argument(
        "--trace", type=options.path, required=True, help="a stack that is not 0 where to fill"
    )


def run(arguments: argparse.Namespace, progress: Progress) -> None:
    run_job(arguments, arguments.scan, progress)
