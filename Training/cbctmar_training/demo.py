"""The demo's scan: a lower leg with a steel plate and four screws, under a polychromatic beam."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from cbctmar.errors import InputError
from cbctmar.geometry import Geometry
from cbctmar.io.atomic import atomic_path
from cbctmar.io.outputs import Outputs, check_writable
from cbctmar.io.scans import write_scan
from cbctmar.runtime.progress import Progress, silent
from cbctmar.scan import Scan

from .simulation.scanner import Scanner
from .simulation.showcase import demo_phantom
from .simulation.simulator import simulate

GEOMETRY = Geometry.circle(sod=392, sdd=580, pixel=0.68, shape=(176, 256), angles_deg=np.arange(300) * 1.2)

_MARK = "# Simulated by `cbctmar demo`, which replaces this scan when it runs again.\n"


def demo_scan(progress: Progress = silent) -> Scan:
    """At 90 kV, with scatter and photon noise."""
    scanner = Scanner(geometry=GEOMETRY, kv=90, photons=100_000, scatter=0.4, blur=0.4)
    return simulate(demo_phantom(), scanner, seed=0, progress=progress).scan()


def demo_outputs(folder: Path) -> Outputs:
    return Outputs(
        main=folder / "corrected.nrrd",
        uncorrected=folder / "uncorrected.nrrd",
        metal=folder / "metal.nrrd",
        trace=folder / "trace.nrrd",
        picture=folder / "comparison.png",
    )


def write_demo_scan(folder: Path, *, also: Iterable[Path] = (), progress: Progress = silent) -> Path:
    """Write `folder`/scan and return its scan.toml. It and the files `also` replace only a demo's."""
    also = list(also)
    home, description = folder / "scan", folder / "scan" / "scan.toml"
    check_writable([home, *also], [])
    if not (description.is_file() and _MARK.encode() in description.read_bytes()):
        for path in (home, *also):
            if path.exists():
                raise InputError(f"{path} exists and is not from a demo; choose another folder with -o.")
    scan = demo_scan(progress)
    with atomic_path(description) as temporary:
        write_scan(scan, temporary.parent)  # the views move into place with the description
        temporary.write_bytes(_MARK.encode() + temporary.read_bytes())
    return description
