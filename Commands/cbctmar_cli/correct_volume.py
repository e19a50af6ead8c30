"""`cbctmar correct-volume`."""

import argparse

from cbctmar.runtime.progress import Progress

from . import options
from .job import run_job


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_outputs(parser, "VOLUME", options.VOLUME_FORMATS, corrected=True)
    options.add_volume(parser)
    options.add_threshold(parser)
    options.add_given_metal(parser)
    parser.add_argument(
        "--region",
        type=options.number,
        nargs=6,
        metavar=("X", "Y", "Z", "DX", "DY", "DZ"),
        help="correct and write only this box: its centre in LPS mm, and its sides",
    )
    options.add_weights(parser, "inpainter")
    options.add_backend(parser)


def run(arguments: argparse.Namespace, progress: Progress) -> None:
    run_job(arguments, arguments.volume, progress)
