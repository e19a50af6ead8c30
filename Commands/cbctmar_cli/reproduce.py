"""`cbctmar reproduce`: one paper's comparison, from simulation to tables."""

import argparse
from importlib import import_module
from pathlib import Path

from cbctmar.runtime.progress import Progress

from .options import count, path
from .summary import say
from .train import add_settings, given_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paper", choices=("segmentation", "inpainting"), help="Agrawal et al. 2023, or Fan et al. 2023")
    add(
        "-o",
        "--output",
        type=path,
        required=True,
        metavar="DIR",
        help="data, runs and tables; repeat to resume",
    )
    add("--steps", type=count, metavar="N", help="each run's budget (default: a small one, for a CPU)")
    add("--scans", type=count, metavar="N", help="simulated scans in each training set")
    add("--set", choices=("test", "validation"), default="test", help="what to score on (default: test)")
    add("--cases", nargs="+", metavar="NAME", help="names of cases, metal, or clean (default: all)")
    add("--data", type=path, default=Path("../shared/data"), metavar="DIR", help="(default: %(default)s)")
    add(
        "--cache",
        type=path,
        default=Path("runs"),
        metavar="DIR",
        help="the fixed sets' folder (default: runs)",
    )
    add("--train-only", action="store_true", help="stop before scoring, which a repeat can do elsewhere")
    add_settings(parser)


def run(arguments: argparse.Namespace, progress: Progress) -> None:
    from cbctmar_training.papers.study import Study

    paper = import_module(f"cbctmar_training.papers.{arguments.paper}")
    changes = given_settings(arguments)
    study = Study(
        folder=arguments.output,
        steps=changes.pop("steps", paper.STEPS),
        data=arguments.data,
        cache=arguments.cache,
        set_name=arguments.set,
        case_names=arguments.cases or (["metal"] if arguments.paper == "inpainting" else None),
        scans=arguments.scans,
        changes=changes,
        fineness=arguments.pack,
        progress=progress,
    )
    if arguments.train_only:
        say(arguments, f"{arguments.output} holds {len(paper.trained(study))} finished runs.")
        return
    say(arguments, paper.reproduce(study))
    say(arguments, f"Wrote tables.md and scores.csv in {arguments.output}.")
