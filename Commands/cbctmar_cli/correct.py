"""`cbctmar correct`."""

import argparse

from cbctmar.progress import Progress

from . import options
from .summary import summarise


def add_arguments(parser: argparse.ArgumentParser) -> None:
    outputs = options.add_outputs(parser, "VOLUME", options.VOLUME_FORMATS, corrected=True)
    outputs.add_argument("--save-trace", type=options.path, metavar="FILE", help="the metal in the views")
    options.add_saved_projections(outputs)
    options.add_scan(parser)
    options.add_grid(parser)
    options.add_correction(parser)
    options.add_backend(parser)
    parser.add_argument("--trace", type=options.path, help="use this trace instead of finding the metal")


def run(arguments: argparse.Namespace, progress: Progress) -> None:
    from cbctmar import jobs

    outputs = jobs.Outputs(
        main=arguments.output,
        report=arguments.report,
        picture=arguments.picture,
        uncorrected=arguments.uncorrected,
        metal=arguments.metal,
        trace=arguments.save_trace,
        projections=arguments.save_projections,
    )
    job = jobs.Job(
        source=arguments.scan,
        outputs=outputs,
        trace=arguments.trace,
        reading=options.reading(arguments),
        processing=options.processing(arguments),
    )
    summarise(arguments, jobs.correct(job, progress), outputs.paths)
