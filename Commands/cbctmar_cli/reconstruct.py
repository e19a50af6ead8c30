"""`cbctmar reconstruct`."""

import argparse

from cbctmar.runtime.progress import Progress

from . import options
from .job import run_job


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_outputs(parser, "VOLUME", options.VOLUME_FORMATS)
    options.add_scan(parser)
    options.add_grid(parser)
    options.add_motion_and_scatter(parser)
    options.add_backend(parser)


def run(arguments: argparse.Namespace, progress: Progress) -> None:
    run_job(arguments, arguments.scan, progress)
