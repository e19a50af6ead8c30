"""Time every feature through the API, the command line and the Slicer logic, with peak memory.

python Testing/benchmarks/run.py [--size SIZE ...] [--feature FEATURE ...] [--route ROUTE ...]

The command line's time is the whole process's. The other two are the call's alone, with the input in
memory. Peak memory is always that of the largest process. Each case first runs unseen on the small
input, so that no compilation is timed. A case that cannot fit in the memory or on the disk is skipped.
`reproduce` is `train` and `evaluate` many times over, and `check-gpu` times itself.
"""

import argparse
import os
from pathlib import Path

from measuring import COMMAND, Failed, cohort, heading, inputs, measure, row, scratch
from needs import shortage
from sizes import HERE, SIMULATED, SIZES

from cbctmar.methods import INPAINTERS, PROJECTORS, SEGMENTERS

STEPS = (
    *("reconstruct", "correct", "correct-volume", "segment", "inpaint"),
    *(f"segment:{name}" for name in SEGMENTERS if name != "auto"),
    *(f"inpaint:{name}" for name in INPAINTERS if name != "auto"),
)
EVERYWHERE = *STEPS, "info", "convert", "demo"
SIZELESS = "help", "demo", "evaluate", "monte-carlo"
ROUTES = {
    "api": (*EVERYWHERE, "read", "forward", "batch", "simulate", "monte-carlo"),
    "command": (*EVERYWHERE, "batch", "simulate", "train", "evaluate", "help"),
    "slicer": EVERYWHERE,
}
FEATURES = tuple(dict.fromkeys(feature for features in ROUTES.values() for feature in features))


def shared_words(name, size, backend):
    """A case's arguments but for its output, which are the same for the command and the Slicer logic."""
    feature, _, method = name.partition(":")
    folder = inputs(size)
    scan, volume = folder / "scan.toml", folder / "volume.nrrd"
    grid = "--voxel", SIZES[size].voxel, "--size", *SIZES[size].grid
    words = {
        "reconstruct": (scan, *grid),
        "correct": (scan, *grid),
        "correct-volume": (volume,),
        "segment": (scan, "--segmenter", method or "auto"),
        "inpaint": (scan, "--inpainter", method or "auto", "--trace", folder / "trace.mha"),
        "info": (scan,),
        "convert": (volume,),
        "demo": (),
    }[feature]
    return feature, *words, *(("--backend", backend) if name in STEPS else ())


def command_words(name, size, out, backend):
    if name in EVERYWHERE:
        output = () if name == "info" else ("-o", out / ("out.nrrd" if name in STEPS else "folder"))
        return *shared_words(name, size, backend), *output
    shape = SIZES[size]
    if name == "batch":
        return "batch", cohort(size, out), "-o", out / "results", "--voxel", shape.voxel, "--backend", backend
    recipe = [f"--{option}={value}" for option, value in SIMULATED.items()]
    simulate = "simulate", "-o", out / "set", "--detector", shape.columns, shape.rows, *recipe
    if name == "train":
        measure(*COMMAND, *simulate)
    return {
        "help": ("--help",),
        "simulate": simulate,
        "train": ("train", "paper-unet-crops", out / "set", "-o", out / "run", "--steps", 5, "--pool", 0),
        "evaluate": ("evaluate", "--set", "validation", "--cases", "dental", "--cache", out),
    }[name]


def time_case(name, route, size, backend):
    """The time in words, and the peak memory in GB."""
    if name == "monte-carlo":
        measured = measure(HERE / "simulation.py")
        return ", ".join(
            f"{key.replace('_', ' ')} {value}" for key, value in measured.figures.items()
        ), measured.peak_gb
    if route == "command":
        with scratch() as out:
            measured = measure(*COMMAND, *command_words(name, size, Path(out), backend))
        return f"{measured.seconds:.2f}", measured.peak_gb
    if route == "api":
        if name != "simulate":
            inputs(size)  # here, so that making them does not count towards the peak
        measured = measure(HERE / "api_call.py", name, size, backend)
    else:
        measured = measure(HERE / "slicer_logic.py", *shared_words(name, size, backend))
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
    add("--backend", choices=PROJECTORS, default="auto")
    add("--cold", action="store_true", help="skip the unseen first run")
    arguments = parser.parse_args()
    for size in arguments.size:
        print(f"{size}: {SIZES[size]}")
    print(f"{os.cpu_count()} cores\n")
    heading("Feature", "Route", "Size", "Seconds", "Peak GB")
    failures = 0
    for name in arguments.feature:
        for route in (route for route in arguments.route if name in ROUTES[route]):
            for number, size in enumerate(["small"] if name in SIZELESS else arguments.size):
                if reason := shortage(name, route, size):
                    row(name, route, size, f"skipped: {reason}", "")
                    continue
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
