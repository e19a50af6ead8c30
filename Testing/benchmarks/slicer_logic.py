"""Time one call of the Slicer module's logic, in the test harness, and print the figures as one JSON line.

It takes a `cbctmar` command without its outputs:

    python Testing/benchmarks/slicer_logic.py correct scan.toml --voxel 0.2 --size 801 801 601 --compare

"seconds" runs from the call until its nodes are in the scene, and "longest_pause_s" is the longest that
Slicer's window went without events. --compare first runs the plain command, which writes the main output
alone, and adds "command_seconds" and "overhead". Run it twice on a new install: the first run compiles.
"""

import dataclasses
import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from measuring import scratch

from cbctmar_cli.main import build_parser

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))


def time_command(words, folder):
    command = [sys.executable, "-m", "cbctmar_cli", *words, "-o", folder / "out.nrrd"]
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - started
    (folder / "out.nrrd").unlink()
    return seconds


def prepared(module, given, folder):
    """The logic's call for a command's arguments, as a function of the progress callback."""
    logic, command = module.CBCTMetalMARLogic(), given["command"]
    settings = module.Settings(**{f.name: given.get(f.name) for f in dataclasses.fields(module.Settings)})
    if command == "info":
        return lambda progress: logic.describe(given["source"], settings)
    if command == "demo":
        return lambda progress: logic.correct(*logic.loadSample(progress=progress), progress=progress)
    if command == "convert":
        from CBCTMetalMARLib import images, nodes

        volume = nodes.addVolume("volume", images.read(given["volume"]), nodes.BONE_WINDOW)
        return lambda progress: logic.exportDicom(volume, folder / "dicom", progress=progress)
    call = getattr(logic, command.replace("-volume", "Volume"))
    source, keywords = given.get("scan") or given["volume"], {"settings": settings}
    keywords |= {"trace": given["trace"]} if given.get("trace") else {}
    return lambda progress: call(source, **keywords, progress=progress)


def time_logic(words, folder):
    from slicer_module import harness

    given = vars(build_parser(words[0]).parse_args(words if words[0] == "info" else [*words, "-o", "unused"]))
    os.environ["CBCTMAR_PYTHON"] = sys.executable
    app = harness.start()
    app.use_folder(folder)
    call = prepared(app.module, given, folder)
    ticks = [time.perf_counter()]
    call(lambda *_: ticks.append(time.perf_counter()))
    ticks.append(time.perf_counter())
    app.wait_until(lambda: not any(app.temporary.iterdir()))
    return {
        "seconds": ticks[-1] - ticks[0],
        "longest_pause_s": max(b - a for a, b in itertools.pairwise(ticks)),
    }


def main():
    words = [word for word in sys.argv[1:] if word != "--compare"]
    if not words or words[0].startswith("-"):
        sys.exit(__doc__)
    with scratch() as folder:
        command = time_command(words, Path(folder)) if "--compare" in sys.argv else None
        figures = time_logic(words, Path(folder))
    if command:
        figures |= {"command_seconds": command, "overhead": figures["seconds"] / command - 1}
    print(json.dumps({name: round(value, 3) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
