"""Time every feature through the API, the command line and the Slicer logic, with peak memory.

python Testing/benchmarks/run.py [--size SIZE ...] [--feature FEATURE ...] [--route ROUTE ...]

The command line's time is the whole process's. The other two are the call's alone, with the input in
memory. Peak memory is always that of the largest process. Each case first runs unseen on the small
input, so that no compilation is timed.
"""

import argparse
import os
from pathlib import Path

from measuring import COMMAND, Failed, heading, inputs, measure, row, scratch
from sizes import HERE, SIZES

from cbctmar.methods import INPAINTERS, PROJECTORS, SEGMENTERS

STEPS = (
    *("reconstruct", "correct", "correct-volume", "segment", "inpaint"),
    *(f"segment:{name}" for name in SEGMENTERS if name != "auto"),
    *(f"inpaint:{name}" for name in INPAINTERS if name != "auto"),
)
SIZELESS = "help", "demo", "evaluate", "monte-carlo"
ROUTES = {
    "api": (*STEPS, "read", "forward", "convert", "monte-carlo"),
    "command": (*STEPS, "info", "convert", "batch", "simulate", "train", "help", "demo", "evaluate"),
    "slicer": STEPS,
}
FEATURES = tuple(dict.fromkeys(feature for features in ROUTES.values() for feature in features))


def step_words(name, size):
    """A step's arguments but for its output, which are the same for the command and the Slicer logic."""
    feature, _, method = name.partition(":")
    folder = inputs(size)
    scan = folder / "scan.toml"
    grid = "--voxel", SIZES[size].voxel, "--size", *SIZES[size].grid
    return feature, *{
        "reconstruct": (scan, *grid),
        "correct": (scan, *grid),
        "correct-volume": (folder / "volume.nrrd",),
        "segment": (scan, "--segmenter", method or "auto"),
        "inpaint": (scan, "--inpainter", method or "auto", "--trace", folder / "trace.mha"),
    }[feature]


def command_words(name, size, out, backend):
    if name in STEPS:
        return *step_words(name, size), "-o", out / "out.nrrd", "--backend", backend
    folder, shape = inputs(size), SIZES[size]
    scans = "--scans", 4, "--views", 24, "--validation", 0.25
    simulate = "simulate", "-o", out / "set", "--detector", shape.columns, shape.rows, *scans
    if name == "train":
        measure(*COMMAND, *simulate)
    if name == "batch":
        (out / "cohort.csv").write_text(f"scan\n{folder / 'scan.toml'}\n{folder / 'volume.nrrd'}\n")
    return {
        "help": ("--help",),
        "demo": ("demo", "-o", out),
        "info": ("info", folder / "scan.toml"),
        "convert": ("convert", folder / "volume.nrrd", "-o", out / "dicom"),
        "batch": (
            "batch",
            out / "cohort.csv",
            "-o",
            out / "results",
            "--voxel",
            shape.voxel,
            "--backend",
            backend,
        ),
        "simulate": simulate,
        "train": ("train", "paper-unet-crops", out / "set", "-o", out / "run", "--steps", 5),
        "evaluate": ("evaluate", "--set", "validation", "--task", "segment", "-o", out),
    }[name]


def time_case(name, route, size, backend):
    """The time in words, and the peak memory in GB."""
    if name == "monte-carlo":
        measured = measure(HERE / "simulation.py")
        return ", ".join(
            f"{key.replace('_', ' ')} {value:g}" for key, value in measured.figures.items()
        ), measured.peak_gb
    if route == "command":
        with scratch() as out:
            measured = measure(*COMMAND, *command_words(name, size, Path(out), backend))
        return f"{measured.seconds:.2f}", measured.peak_gb
    if route == "api":
        measured = measure(HERE / "api_call.py", name, size, backend)
    else:
        measured = measure(HERE / "slicer_logic.py", *step_words(name, size))
    return f"{measured.figures['seconds']:.2f}", measured.peak_gb


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--size", nargs="+", choices=SIZES, default=["small"], help="(default: small)")
    add(
        "--feature",
        nargs="+",
        choices=FEATURES,
        default=FEATURES,
        metavar="FEATURE",
        help=", ".join(FEATURES),
    )
    add("--route", nargs="+", choices=ROUTES, default=list(ROUTES))
    add("--backend", choices=PROJECTORS, default="auto", help="for the API and the command line")
    add("--cold", action="store_true", help="skip the unseen first run")
    arguments = parser.parse_args()
    for size in arguments.size:
        inputs(size)
        print(f"{size}: {SIZES[size]}")
    print(f"{os.cpu_count()} cores\n")
    heading("Feature", "Route", "Size", "Seconds", "Peak GB")
    failures = 0
    for name in arguments.feature:
        for route in (route for route in arguments.route if name in ROUTES[route]):
            for number, size in enumerate(["small"] if name in SIZELESS else arguments.size):
                try:
                    if number == 0 and not arguments.cold:
                        time_case(name, route, "small", arguments.backend)
                    seconds, peak = time_case(name, route, size, arguments.backend)
                    row(name, route, "fixed" if name in SIZELESS else size, seconds, f"{peak:.2f}")
                except Failed as error:
                    failures += 1
                    row(name, route, size, f"failed: {error}", "")
    return min(failures, 1)


if __name__ == "__main__":
    raise SystemExit(main())
