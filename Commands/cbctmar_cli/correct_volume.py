"""`cbctmar correct-volume`."""

import argparse

from cbctmar.runtime.progress import Progress

from . import options
from .job import run_job


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_outputs(parser, "VOLUME", options.VOLUME_FORMATS, corrected=True)
    options.add_volume(parser)
    options.add_threshold(parser)
    parser.add_argument(
        "--given-metal",
        type=options.path,
        metavar="MASK",
        help="a mask or a segmentation of the metal, which replaces the search",
    )
    options.add_weights(parser, "inpainter")
    options.add_backend(parser)


def run(arguments: argparse.Namespace, progress: Progress) -> None:
    run_job(arguments, arguments.volume, progress)
