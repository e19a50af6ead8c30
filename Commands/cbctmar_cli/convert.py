"""`cbctmar convert`."""

import argparse

from cbctmar.runtime.progress import Progress

from . import options
from .summary import say, warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_volume(parser)
    add = parser.add_argument
    add("-o", "--output", type=options.path, required=True, metavar="VOLUME", help=options.VOLUME_FORMATS)
    add("--like", type=options.path, metavar="DICOM", help="a file whose patient and study the output joins")
    add(
        "--check-frame",
        action="store_true",
        help="share that file's frame of reference only if the volume lies on its slices",
    )
    add("--given-metal", type=options.path, metavar="MASK", help="a mask of the metal, for --seg")
    options.add_seg(parser)


def run(arguments: argparse.Namespace, progress: Progress) -> None:
    from cbctmar import jobs

    names = ("series", "like", "check_frame", "given_metal", "seg")
    keywords = {name: getattr(arguments, name) for name in names}
    warn(arguments, jobs.convert(arguments.volume, arguments.output, **keywords, progress=progress))
    say(arguments, f"Wrote {', '.join(str(path) for path in (arguments.output, arguments.seg) if path)}.")
