"""`cbctmar correct-volume`."""

import argparse

from cbctmar.progress import Progress

from . import options
from .summary import summarise


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_outputs(parser, "VOLUME", options.VOLUME_FORMATS, corrected=True)
    options.add_volume(parser)
    options.add_threshold(parser)
    options.add_weights(parser, "inpainter")
    options.add_backend(parser)


def run(arguments: argparse.Namespace, progress: Progress) -> None:
    from cbctmar import jobs

    outputs = jobs.Outputs(
        main=arguments.output,
        report=arguments.report,
        picture=arguments.picture,
        uncorrected=arguments.uncorrected,
        metal=arguments.metal,
    )
    job = jobs.Job(
        source=arguments.volume,
        outputs=outputs,
        reading=options.reading(arguments),
        processing=options.processing(arguments),
    )
    summarise(arguments, jobs.correct_volume(job, progress), outputs.paths)
