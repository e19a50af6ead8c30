"""The simulator's speed with steel in a knee, on the first paper's scanner at 300 photons a pixel.

python Testing/benchmarks/simulation.py
"""

import json
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from cbctmar.runtime.progress import thread_count
from cbctmar_training.simulation.implants import Implant
from cbctmar_training.simulation.scanner import preset
from cbctmar_training.simulation.scenes import random_phantom
from cbctmar_training.simulation.simulator import simulate

PHOTONS = 300
PAPER_VIEWS = 3450
KNEE = Path(__file__).resolve().parents[3] / "shared/data/ct/train/STS_013.nii.gz"


def timed(phantom, scanner, mode):
    """Core-seconds and seconds."""
    cpu, wall = time.process_time(), time.perf_counter()
    simulate(phantom, scanner, seed=0, mode=mode)
    return time.process_time() - cpu, time.perf_counter() - wall


def main():
    implants = [Implant("plate", "steel", 1.0), Implant("screw", "steel", 1.0)]
    anatomy = "ct" if KNEE.is_file() else "limb"
    phantom = random_phantom(
        np.random.default_rng(0),
        [KNEE],
        voxel=0.4,
        extent_mm=160,
        implants=implants,
        anatomy=anatomy,
        level=0.5,
        cast=False,
        table=False,
    )
    scanner = replace(preset("agrawal-2023", views=20), photons=PHOTONS)
    pixels = np.prod(scanner.geometry.shape)
    # Photons cost the same in any pixel, so a sixteenth of the view's are followed, over the whole beam.
    coarse = replace(scanner, geometry=scanner.geometry[0].binned(4, 4))
    timed(phantom, replace(coarse, photons=1), "monte-carlo")
    timed(phantom, coarse, "fast")

    rate = PHOTONS * np.prod(coarse.geometry.shape) / timed(phantom, coarse, "monte-carlo")[0]
    cpu, wall = np.divide(timed(phantom, scanner, "fast"), len(scanner.geometry))
    figures = {
        "threads": thread_count(),
        "monte_carlo_million_photons_per_core_second": rate / 1e6,
        "fast_core_seconds_per_view": cpu,
        "fast_times_monte_carlo": PHOTONS * pixels / rate / cpu,
        "fast_minutes_for_3450_views": wall * PAPER_VIEWS / 60,
    }
    print(
        json.dumps({"anatomy": anatomy} | {name: round(float(value), 3) for name, value in figures.items()})
    )


if __name__ == "__main__":
    main()
