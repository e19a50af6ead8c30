"""`cbctmar inpaint`."""

import argparse

from cbctmar.progress import Progress

from . import options
from .summary import summarise


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_outputs(parser, "STACK", f"line integrals, as {options.STACK_FORMATS}")
    options.add_scan(parser)
    options.add_inpainter(parser)
    options.add_backend(parser)
    parser.add_argument(
        "--trace", type=options.path, required=True, help="a stack that is not 0 where to fill"
    )


def run(arguments: argparse.Namespace, progress: Progress) -> None:
    from cbctmar import jobs

    outputs = jobs.Outputs(main=arguments.output, report=arguments.report)
    job = jobs.Job(
        source=arguments.scan,
        outputs=outputs,
        trace=arguments.trace,
        reading=options.reading(arguments),
        processing=options.processing(arguments),
    )
    summarise(arguments, jobs.inpaint(job, progress), outputs.paths)
