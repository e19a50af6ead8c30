"""How much of the motion's error is left, on simulated patients and on the head phantom's measured views.

python Testing/benchmarks/motion.py [--set validation] [--only knee jaws spine head-phantom speed]
"""

import argparse
import time
import zlib
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage, optimize

from cbctmar import read_scan
from cbctmar.calibration.hounsfield import estimate_water, to_hu
from cbctmar.grid import Grid
from cbctmar.methods import make_projector
from cbctmar.motion.correction import correct_motion
from cbctmar.motion.track import posed
from cbctmar.scan import Scan
from cbctmar.tomography.fdk import fdk
from cbctmar.tomography.field_of_view import Coverage
from cbctmar_training.evaluation.recipes import RECIPES, SUBJECTS, Protocol, Recipe
from cbctmar_training.simulation.implants import Implant
from cbctmar_training.simulation.motion import MOVEMENTS, moving_geometry, with_movement
from cbctmar_training.simulation.scanner import Scanner, preset
from cbctmar_training.simulation.simulator import simulate

DATA = Path(__file__).resolve().parents[3] / "shared/data"
SPINES = {"validation": "ct/train/lidc_spine.nii.gz", "test": "anatomy/test/chest-lungfcp.nii.gz"}
BODIES = {
    "knee": RECIPES["screws"],
    "jaws": RECIPES["dental"],
    "spine": Recipe(
        "spine",
        (Implant("pedicle-screws", "titanium", 1.0, near=(0.0, 0.0, 0.0)),),
        Protocol(kv=110, photons=120_000, sod=620, sdd=1100),
        width_mm=250,
    ),
}
WITH_SCREWS = ("knee", "spine")
ARCS = {"full": 360, "short": 210}
SPANS = ((1, 0.6), (3, 1.8), (5, 3.0))  # In mm and degrees. Every body, orbit and movement meets each.
BONE_HU = 300
CPU = make_projector("cpu")


def movements(set_name, body, orbit, geometry):
    """Each movement's name, its span, and the geometry that follows it."""
    first = [*BODIES, "head-phantom"].index(body) + list(ARCS).index(orbit)
    for number, movement in enumerate((*MOVEMENTS, "sway")[: 4 if orbit == "full" else 3]):
        mm, degrees = SPANS[(first + number) % 3]
        rng = np.random.default_rng(zlib.crc32(f"{set_name}/{body}/{orbit}/{movement}".encode()))
        if movement == "sway":  # The simulator's own, which mixes slow waves with a jerk.
            moved = moving_geometry(Scanner(geometry=geometry, motion_mm=mm, motion_deg=degrees), rng)
        else:
            moved = with_movement(geometry, movement, rng, mm=mm, degrees=degrees)
        yield f"{body} {orbit} {movement} {mm} mm", moved


def aligned(geometry, true):
    """The geometry after the one rigid move that brings its volume closest to that of the true one."""
    points = np.array(list(product((-0.3, 0.3), repeat=3))) * Coverage.of(true).radius
    wanted = true.project(points)
    fit = optimize.least_squares(
        lambda pose: (posed(geometry, pose[None]).project(points) - wanted).ravel(), np.zeros(6)
    )
    return posed(geometry, fit.x[None])


class Bone:
    """The root mean square error in bone, against a still scan's views, over the middle of the field."""

    def __init__(self, views, geometry, water):
        radius = Coverage.of(geometry).radius
        self.grid, self.water = Grid.of(size=(200, 200, 72), voxel=radius / 130), water
        self.still = self.volume(views, geometry)
        x, y, _ = self.grid.axes()
        self.bone = (self.still > BONE_HU) & (np.hypot(x, y) < 0.9 * radius)

    def volume(self, views, geometry):
        return to_hu(fdk(views, geometry, self.grid, CPU), self.water)

    def row(self, views, stated, found, true):
        """The error in HU; the share left, as it lies and once aligned; and that left by the true poses."""
        geometries = stated, found, aligned(stated, true), aligned(found, true), true
        before, after, aligned_before, aligned_after, least = (
            np.sqrt(np.mean((self.volume(views, geometry) - self.still)[self.bone] ** 2))
            for geometry in geometries
        )
        return [before, after / before, aligned_after / aligned_before, least / before]


def metal_volume(sample, geometry, phantom):
    """The metal's path lengths, reconstructed finely near its first part."""
    grid = Grid.of(size=112, voxel=0.25, center=np.clip(phantom.metal[0].grid.center, -20, 20))
    return fdk(sample.path_mm, geometry, grid, CPU)


def likeness(*volumes):
    """The correlation of two volumes' detail under about a millimetre, such as threads."""
    return np.corrcoef([(volume - ndimage.gaussian_filter(volume, 2)).ravel() for volume in volumes])[0, 1]


def phantom_of(set_name, body):
    subjects = SUBJECTS[set_name] | {"spine": (SPINES[set_name], 0.5)}
    return BODIES[body]._phantom(subjects, DATA, zlib.crc32(f"{set_name}/moving {body}".encode()))


def simulated_rows(set_name, body, pictures):
    phantom = phantom_of(set_name, body)
    for orbit, arc in ARCS.items():
        scanner = replace(BODIES[body].protocol, arc_deg=arc, views=240 * arc // 360 + 20).scanner()
        stated = scanner.geometry
        still = simulate(phantom, scanner, seed=0, backend="cpu")
        print_whether_left_alone(f"{body} {orbit}", still.scan())
        bone, metal = Bone(still.truth, stated, still.mu_water), metal_volume(still, stated, phantom)
        for name, true in movements(set_name, body, orbit, stated):
            moving = simulate(phantom, replace(scanner, geometry=true), seed=1, backend="cpu")
            found = correct_motion(replace(moving.scan(), geometry=stated)).geometry
            metals = [metal_volume(moving, aligned(geometry, true), phantom) for geometry in (stated, found)]
            if pictures:
                slices = [bone.still[36], *(bone.volume(moving.truth, g)[36] for g in (stated, found))]
                draw(pictures / f"{name}.png", slices, [metal, *metals])
            # The poses come from noisy views with metal. They are scored on views with neither.
            row = bone.row(moving.truth, stated, found, true)
            yield name, row + [likeness(metal, other) for other in metals if body in WITH_SCREWS]


def measured_rows(set_name):
    whole = read_scan(DATA / "real-scans/head-phantom/scan.toml")
    water, _ = estimate_water(whole, CPU)
    for orbit, arc in ARCS.items():
        views = slice(len(whole.projections) * arc // 360)
        scan = Scan(whole.projections[views], whole.geometry[views])
        print_whether_left_alone(f"head-phantom {orbit}", scan)
        bone = Bone(scan.projections, scan.geometry, water)
        for name, stated in movements(set_name, "head-phantom", orbit, scan.geometry):
            found = correct_motion(replace(scan, geometry=stated)).geometry
            yield name, bone.row(scan.projections, stated, found, scan.geometry)


def print_whether_left_alone(name, scan):
    print(f"{name + ' still':34}", "left alone" if correct_motion(scan) is scan else "MOVED", flush=True)


def draw(path, slices, metals):
    """Still, moving and corrected: a slice, its difference from the still one, and the metal's outline."""
    rows = (
        (np.hstack(slices) + 500) / 2000,
        np.hstack(np.subtract(slices, slices[0])) / 800 + 0.5,
        np.hstack([ndimage.zoom(metal.max(axis=1), 200 / 112, order=1) for metal in metals]),
    )
    Image.fromarray(np.uint8(255 * np.vstack(rows).clip(0, 1))).save(path)


def print_speed(set_name):
    """400 views of 940 x 748. They are simulated four times as coarse, which the time does not depend on."""
    small = replace(preset("agrawal-2023", views=400, binning=4), photons=70_000)
    sample = simulate(phantom_of(set_name, "knee"), small, seed=0, backend="cpu")
    correct_motion(sample.scan())  # The kernels compile.
    views = sample.corrupted.repeat(4, axis=1).repeat(4, axis=2)
    still = preset("agrawal-2023", views=400).geometry
    moved = with_movement(still, "jerk", np.random.default_rng(0), mm=3, degrees=1.8)
    for name, geometry in (("still", still), ("moving", moved)):
        report, start = {}, time.process_time()
        correct_motion(Scan(views, geometry), report=report)
        cpu, wall = time.process_time() - start, report["seconds"]["motion"]
        print(f"{name}: {cpu:.1f} core-seconds, {wall:.1f} s, corrected: {report['motion']['corrected']}")


def main():
    parts = [*BODIES, "head-phantom", "speed"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", choices=SPINES, default="test")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--pictures", type=Path, help="an existing folder for a picture of each case")
    args = parser.parse_args()
    columns = "error HU", "left", "aligned", "true poses", "screw before", "screw after"
    print(" " * 34, *(f"{column:>12}" for column in columns))
    for part in args.only:
        if part == "speed":
            print_speed(args.set)
            continue
        rows = simulated_rows(args.set, part, args.pictures) if part in BODIES else measured_rows(args.set)
        for name, row in rows:
            print(f"{name:34}", *(f"{value:12.2f}" for value in row), flush=True)


if __name__ == "__main__":
    main()
