"""`cbctmar segment`."""

import argparse

from cbctmar.runtime.progress import Progress

from . import options
from .job import run_job


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_saved_projections(options.add_outputs(parser, "TRACE", options.STACK_FORMATS))
    options.add_scan(parser)
    options.add_segmenter(parser)
    options.add_backend(parser)


def run(arguments: argparse.Namespace, progress: Progress) -> None:
    run_job(arguments, arguments.scan, progress)
