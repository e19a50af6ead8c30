"""The headline figures, against RTK's CPU FDK and Joseph projector in the same run.

python Testing/benchmarks/headline.py [--prepare] [--size clinical] [--only ROW ...]
"""

import argparse
import statistics
from functools import cache

from measuring import COMMAND, Failed, heading, inputs, measure, row, scratch
from sizes import HERE, SIZES

AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+64bit,+sse4.2,+popcnt,+avx,+avx2,+fma,+f16c,+bmi,+bmi2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
"""Keeps numba, NumPy and torch to AVX2, which has no bfloat16."""

SCAN_ROWS = {
    "reconstruct": ("reconstruct", "scan.toml", None),
    "avx2": ("reconstruct", "scan.toml", AVX2),
    "wobble": ("reconstruct", "wobble.toml", None),
    "correct": ("correct", "scan.toml", None),
}
VOLUME_ROWS = {"correct-volume": "volume.nrrd", "dental-volume": "dental.nrrd"}
ROWS = ("help", *SCAN_ROWS, "forward", *VOLUME_ROWS, "segmenter", "segmenter-avx2")


@cache
def rtk(size):
    measured = measure(HERE / "rtk_reference.py", size)
    figures = measured.figures
    row(
        f"RTK FDK, {figures['threads']} threads, scaled from a tenth of the views",
        f"{figures['fdk']:.1f} s",
        f"{measured.peak_gb:.2f}",
        "",
    )
    row("RTK Joseph projector, scaled from 4 views", f"{figures['joseph']:.1f} s", "", "")
    return figures


def process(name, size):
    folder = inputs(size)
    if name in ("segmenter", "segmenter-avx2"):
        return measure(HERE / "api_call.py", "networks", size, environment=AVX2 if "avx2" in name else None)
    if name == "forward":
        return measure(HERE / "api_call.py", "forward", size, "cpu")
    with scratch() as out:
        common = "-o", f"{out}/out.nrrd", "--backend", "cpu"
        if name in VOLUME_ROWS:
            return measure(*COMMAND, "correct-volume", folder / VOLUME_ROWS[name], *common)
        command, scan, environment = SCAN_ROWS[name]
        grid = "--voxel", SIZES[size].voxel, "--size", *SIZES[size].grid
        return measure(*COMMAND, command, folder / scan, *grid, *common, environment=environment)


def report(name, size, against_rtk):
    if name == "help":
        runs = [measure(*COMMAND, "--help") for _ in range(5)]
        return row(
            "--help", f"{statistics.median(run.seconds for run in runs):.2f} s", f"{runs[0].peak_gb:.2f}", ""
        )
    if name in (*SCAN_ROWS, "forward", *VOLUME_ROWS):
        process(name, "small")  # compiles the kernels
    measured = process(name, size)
    peak = f"{measured.peak_gb:.2f}"
    if name.startswith("segmenter"):
        ours, paper = measured.figures["shipped"], measured.figures["paper"]
        return row(
            name, f"{ours:.1f} ms a view", peak, f"{paper / ours:.1f}x the paper's U-Net ({paper:.0f} ms)"
        )
    seconds = measured.figures["seconds"] if name == "forward" else measured.seconds
    ratio = ""
    if against_rtk and name not in VOLUME_ROWS:
        rival = "joseph" if name == "forward" else "fdk"
        ratio = (
            f"{rtk(size)[rival] / seconds:.1f}x RTK's {'Joseph projector' if name == 'forward' else 'FDK'}"
        )
    return row(name, f"{seconds:.1f} s", peak, ratio)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", choices=SIZES, default="clinical")
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS, metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--prepare", action="store_true", help="only make the inputs")
    parser.add_argument("--no-rtk", action="store_true", help="leave RTK out")
    arguments = parser.parse_args()
    inputs("small")
    inputs(arguments.size)
    if arguments.prepare:
        return 0
    size = SIZES[arguments.size]
    print(f"{size}; correct-volume on {' x '.join(map(str, size.volume))}\n")
    heading("What", "Time", "Peak GB", "Speed")
    failures = 0
    for name in arguments.only:
        try:
            report(name, arguments.size, not arguments.no_rtk)
        except Failed as error:
            failures += 1
            row(name, "failed", "", error)
    return min(failures, 1)


if __name__ == "__main__":
    raise SystemExit(main())
