"""`cbctmar convert`."""

import argparse

from cbctmar.runtime.progress import Progress

from . import options
from .summary import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_volume(parser)
    add = parser.add_argument
    add("-o", "--output", type=options.path, required=True, metavar="VOLUME", help=options.VOLUME_FORMATS)
    add("--like", type=options.path, metavar="DICOM", help="a file whose patient and study the output joins")


def run(arguments: argparse.Namespace, progress: Progress) -> None:
    from cbctmar import jobs

    jobs.convert(
        arguments.volume, arguments.output, series=arguments.series, like=arguments.like, progress=progress
    )
    say(arguments, f"Wrote {arguments.output}.")
