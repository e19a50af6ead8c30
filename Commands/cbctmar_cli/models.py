"""`cbctmar models`."""

import argparse

from cbctmar.runtime.progress import Progress

from . import options
from .summary import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_volume(parser)
    add, path = parser.add_argument, options.path
    add("-o", "--output", type=path, required=True, metavar="DIR", help=options.MODELS)
    add("--given-metal", type=path, required=True, metavar="MASK", help="what --metal wrote, edited or not")
    add("--uncertainty", type=path, required=True, metavar="FILE", help="what --uncertainty wrote")
    add("--like", type=path, metavar="DICOM", help="a file of the series, if its slices are unevenly spaced")
    add(
        "--grey-levels",
        type=options.number,
        nargs=2,
        default=(-1000, 0),
        metavar=("AIR", "WATER"),
        help="from the report, for a volume that is not in HU",
    )
    options.add_bone_level(parser)


def run(arguments: argparse.Namespace, progress: Progress) -> None:
    from cbctmar import jobs

    jobs.models(
        arguments.volume,
        arguments.output,
        series=arguments.series,
        given_metal=arguments.given_metal,
        uncertainty=arguments.uncertainty,
        like=arguments.like,
        grey_levels=arguments.grey_levels,
        bone_level=arguments.bone_level,
        progress=progress,
    )
    say(arguments, f"Wrote {arguments.output}.")
