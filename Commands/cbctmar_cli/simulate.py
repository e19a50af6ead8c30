"""`cbctmar simulate`: write or resume a data set."""

import argparse
from dataclasses import fields
from typing import Any

from cbctmar.runtime.progress import Progress

from . import options
from .options import count, number, path, positive, whole
from .summary import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=path, required=True, metavar="DIR", help="the data set; repeat to resume")
    add("--scans", type=count, metavar="N", help="how many (default: 10); a larger number extends it")
    add("--seed", type=whole, metavar="N", help="(default: 0)")
    add("--mode", choices=("fast", "monte-carlo"), help="monte-carlo follows every photon (default: fast)")
    add("--validation", type=number, metavar="SHARE", help="of the scans and the subjects (default: 0.15)")
    add("--hold-out", nargs="+", metavar="SUBJECT", help="the validation subjects, by name")

    group = parser.add_argument_group("patients", "With no CT, scans or radiographs, anatomy is procedural.")
    add = group.add_mutually_exclusive_group().add_argument
    add("--ct", type=path, metavar="DIR", help="metal-free CT in HU; a file or subfolder for each subject")
    add("--from-scan", type=path, nargs="+", metavar="SCAN", help="your own scans with metal, to rebuild")
    add("--radiographs", type=path, metavar="DIR", help="metal-free radiographs, to lay implants over")
    add = group.add_argument
    add("--anatomy", choices=("ct", "limb", "extremity", "jaws", "dummy"), help="(default: a mixture)")
    add("--voxel", type=positive, metavar="MM", help="the anatomy's voxel size (default: from the pixel)")
    add("--implants", nargs="+", metavar="KIND", help="kinds, such as screw or crown, or STL files in mm")
    add("--material", metavar="METAL", help="titanium, steel, cobalt-chrome, amalgam or gold")
    add("--lesions", type=number, metavar="SHARE", help="of the scans, beside the metal (default: 0)")
    add("--metal-free", type=number, metavar="SHARE", help="of the scans (default: 0.1)")

    add = parser.add_argument_group("scanner").add_argument
    add(
        "--scanner",
        metavar="NAME",
        help="random, agrawal-2023 or fan-2023 (default: random, or a scan's own)",
    )
    add("--views", type=count, metavar="N", help="(default: the scanner's own, 180 if random)")
    add("--binning", type=count, metavar="N", help="join blocks of N x N pixels")
    add("--detector", type=count, nargs=2, metavar=("COLUMNS", "ROWS"), help="of random scanners")
    add("--pixel-at-axis", type=positive, metavar="MM", help="of random scanners")
    add("--photons", type=_photons, metavar="N", help="for each pixel; noisy is 300 to 1400, clean is 5000")
    add("--scatter", type=number, metavar="TIMES", help="a factor on the scatter; 0 for none")
    add("--motion", type=number, metavar="SHARE", help="of random scanners' patients (default: 0.2)")
    options.add_reading(parser)
    options.add_cluster(parser)


def _photons(text: str) -> float | str:
    return text if text in ("noisy", "clean") else positive(text)


def run(arguments: argparse.Namespace, progress: Progress) -> None:
    from cbctmar_training.simulation.generate import write_dataset
    from cbctmar_training.simulation.recipe import Recipe

    values = {field.name: getattr(arguments, field.name, None) for field in fields(Recipe)}
    given: dict[str, Any] = {
        name: tuple(v) if isinstance(v, list) else v for name, v in values.items() if v is not None
    }
    given["reading"] = options.reading(arguments)
    if not arguments.from_scan:
        given["reading"].pop("kv", None)
    entries = write_dataset(
        arguments.output,
        Recipe(**given),
        scheduler=arguments.scheduler,
        workers=arguments.workers,
        progress=progress,
    )
    held_out = sum(entry.split == "validation" for entry in entries)
    say(
        arguments,
        f"{arguments.output} holds {len(entries)} scans, {held_out} of them for validation.",
    )
