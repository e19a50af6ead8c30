"""What the scatter correction adds to a scan of clinical size, whole and truncated.

python Testing/benchmarks/scatter_time.py
"""

import time

import numpy as np
from sizes import SDD, SIZES, SOD

import cbctmar
from cbctmar.calibration.body import fit_body
from cbctmar.calibration.shading import without_scatter
from cbctmar.geometry import Geometry
from cbctmar.methods import make_projector
from cbctmar.tomography.field_of_view import fan_angles

WATER, GLARE = 0.02, 0.02


def water_cylinder(radius: float, size_name: str) -> cbctmar.Scan:
    size = SIZES[size_name]
    angles = np.linspace(0, 360, size.views, endpoint=False)
    geometry = Geometry.circle(
        sod=SOD, sdd=SDD, pixel=size.pixel, shape=(size.rows, size.columns), angles_deg=angles
    )
    distance = SOD * np.sin(fan_angles(geometry, np.arange(size.columns)))
    depth = 2 * WATER * np.sqrt((radius**2 - distance**2).clip(0))
    rows = -np.log((np.exp(-depth) + GLARE) / (1 + GLARE), dtype=np.float32)
    views = np.repeat(rows[:, None], size.rows, axis=1)
    return cbctmar.Scan(views, geometry, WATER, report={"values": "counts"})


def main() -> None:
    steps = {
        "scatter": lambda scan: without_scatter(scan, "auto", {}) is not scan,
        "outline": lambda scan: fit_body(scan, make_projector("cpu")) is not None,
    }
    for step in steps.values():  # The kernels compile.
        step(water_cylinder(110, "small"))
    for name, radius in (("whole", 70), ("truncated", 110)):
        scan = water_cylinder(radius, "clinical")
        for title, step in steps.items():
            wall, cpu = time.perf_counter(), time.process_time()
            done = step(scan)
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            print(f"{name}, {title}: {wall:.1f} s, {cpu:.1f} core-seconds, {'' if done else 'not '}applied")


if __name__ == "__main__":
    main()
