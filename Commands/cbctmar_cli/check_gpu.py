"""`cbctmar check-gpu`."""

import argparse

from cbctmar.runtime.progress import Progress

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--side", type=options.count, default=512, metavar="N", help="the test volume's width (default: 512)"
    )


def run(arguments: argparse.Namespace, progress: Progress) -> int:
    from cbctmar.methods import make_projector
    from cbctmar.tomography.backends import TOLERANCE_FORWARD, TOLERANCE_HU, compare_with_cpu

    gpu = make_projector("astra")
    compare_with_cpu(gpu, side=48)  # so that neither compilation nor CUDA's start is timed
    found = compare_with_cpu(gpu, side=arguments.side, progress=progress)
    for backend, seconds in found.seconds.items():
        print(f"{backend:<6} projection {seconds['forward']:.2f} s, reconstruction {seconds['fdk']:.2f} s")
    print(f"Projections differ by at most {found.forward:.2%} (allowed: {TOLERANCE_FORWARD:.2%}).")
    print(f"Volumes differ by at most {found.hu:.2f} HU (allowed: {TOLERANCE_HU:g} HU).")
    print("The GPU agrees with the CPU." if found.passed else "The GPU disagrees: use --backend cpu.")
    return 0 if found.passed else 1
