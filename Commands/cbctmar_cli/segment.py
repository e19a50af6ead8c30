"""`cbctmar segment`."""

import argparse

from cbctmar.progress import Progress

from . import options
from .summary import summarise


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_saved_projections(options.add_outputs(parser, "TRACE", options.STACK_FORMATS))
    options.add_scan(parser)
    options.add_segmenter(parser)
    options.add_backend(parser)


def run(arguments: argparse.Namespace, progress: Progress) -> None:
    from cbctmar import jobs

    outputs = jobs.Outputs(
        main=arguments.output, report=arguments.report, projections=arguments.save_projections
    )
    job = jobs.Job(
        source=arguments.scan,
        outputs=outputs,
        reading=options.reading(arguments),
        processing=options.processing(arguments),
    )
    summarise(arguments, jobs.segment(job, progress), outputs.paths)
