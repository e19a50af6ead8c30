"""Time a whole process and read its peak memory. Needs Linux or macOS.

A child's peak starts from its parent's size, so the scripts that measure import nothing large.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

from sizes import CACHE, HERE

COMMAND = "-m", "cbctmar_cli"


class Failed(Exception):
    """The process did not succeed. The message is its last line on stderr."""


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_gb: float
    stdout: str

    @property
    def figures(self):
        """The JSON object on the last line of stdout."""
        return json.loads(self.stdout.splitlines()[-1])


def measure(*words, environment=None):
    """Run Python with these arguments."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started = time.perf_counter()
        command = [sys.executable, *map(str, words)]
        child = subprocess.Popen(command, stdout=out, stderr=err, env=os.environ | (environment or {}))
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        child.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        if child.returncode:
            raise Failed([f"exit code {child.returncode}", *err.read().splitlines()][-1])
        return Measured(
            seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9, out.read()
        )


def inputs(size):
    """The folder of a size's inputs, which the first call makes."""
    if not (CACHE / size).is_dir():
        print(f"Making the {size} inputs in {CACHE / size}.", file=sys.stderr)
        measure(HERE / "make_inputs.py", size, CACHE / size)
    return CACHE / size


def cohort(size, folder):
    """A table of a size's scan and volume, written into `folder`."""
    table = folder / "cohort.csv"
    table.write_text(f"scan\n{inputs(size) / 'scan.toml'}\n{inputs(size) / 'volume.nrrd'}\n")
    return table


def scratch():
    """A temporary folder on the inputs' disk. The system's own may be in memory."""
    CACHE.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(prefix="scratch-", dir=CACHE)


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def heading(*cells):
    row(*cells)
    row(*["---"] * len(cells))
