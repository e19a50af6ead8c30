"""Motion correction, on balls whose shadows are known exactly and on measured views."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

import cbctmar
from analytic import MU_WATER, circle, line_integrals
from cbctmar.errors import Cancelled, InputError
from cbctmar.motion.correction import correct_motion
from cbctmar.scan import Scan
from cbctmar_training.simulation.motion import MOVEMENTS, with_movement

VIEWS = 72
TIME = np.linspace(-1, 1, VIEWS)[:, None]
JERK, DRIFT = np.tanh(12 * TIME), TIME
FLESH = ((3.0, -2.0, 0.0), 46.0, MU_WATER)
BONES = tuple(
    (centre, radius, MU_WATER)
    for centre, radius in (
        ((24, 8, 14), 9), ((-12, 22, -16), 8), ((-20, -16, 12), 7), ((10, -24, -12), 9), ((0, 2, -2), 6)
    )
)  # fmt: skip
METAL = (((14, -6, 20), 3.5, 0.3), ((-18, 4, -6), 3.5, 0.3))
UNMOVED = {"corrected": False, "largest_mm": 0.0, "largest_deg": 0.0}


def orbit(arc=360, views=VIEWS):
    return circle(np.arange(views) * arc / views, shape=(48, 64), pixel=2.6)


def shadows(geometry, balls, shift=(0, 0, 0), turn_deg=(0, 0, 0)):
    """Views of balls that are themselves moved, each pixel the mean of four rays."""
    shifts, turns = (np.broadcast_to(track, (len(geometry), 3)).astype(float) for track in (shift, turn_deg))
    rows, columns = geometry.shape
    fine = replace(geometry, u=geometry.u / 2, v=geometry.v / 2, shape=(2 * rows, 2 * columns))
    views = [
        line_integrals(fine[view], [(turn @ centre + shifts[view], *rest) for centre, *rest in balls])
        for view, turn in enumerate(Rotation.from_rotvec(turns, degrees=True).as_matrix())
    ]
    return np.reshape(views, (-1, rows, 2, columns, 2)).mean(axis=(2, 4))


def noisy_scan(views, geometry):
    return Scan(views + np.random.default_rng(0).normal(0, 0.01, views.shape), geometry, mu_water=MU_WATER)


def volume(scan, motion, **options):
    return sitk.GetArrayFromImage(cbctmar.reconstruct(scan, motion=motion, voxel=2, **options))


@pytest.mark.parametrize(
    ("arc", "track", "metal"),
    [(360, DRIFT, METAL), (210, JERK, METAL), (360, np.sin(11 * np.pi * TIME), ())],
    ids=["drift", "jerk in a short scan", "tremor without metal"],
)
def test_the_report_gives_the_patients_motion_and_the_volume_lies_at_the_mean_pose(arc, track, metal):
    geometry, balls = orbit(arc), (FLESH, *BONES, *metal)
    shift, turn = track * [1.5, -1.0, 0.8], track * [0.6, -0.8, 1.0]
    still, moving = (noisy_scan(shadows(geometry, balls, *pose), geometry) for pose in ((), (shift, turn)))
    report = {}
    corrected = volume(moving, "auto", report=report)
    motion = report["motion"]
    assert motion["corrected"]
    for name, largest, true in (("shift_mm", "largest_mm", shift), ("turn_deg", "largest_deg", turn)):
        assert np.linalg.norm(motion[name] - true) < 0.25 * np.linalg.norm(true)
        assert motion[largest] == pytest.approx(np.linalg.norm(true, axis=1).max(), rel=0.25)
    truth = volume(still, "off")
    bone = (truth > 500) & (truth < 1500)
    before, after = (np.abs(found - truth)[bone].mean() for found in (volume(moving, "off"), corrected))
    assert after < 0.5 * before


def test_a_detector_that_lies_sideways_behind_blades_is_followed_too():
    geometry = orbit().transposed()
    shift = JERK * [1.0, 1.5, -1.0]
    usable = np.zeros(geometry.shape, bool)
    usable[2:-2, 6:] = True
    scan = Scan(shadows(geometry, (FLESH, *BONES), shift) * usable, geometry, usable=usable)
    report = {}
    moved = correct_motion(scan, "on", report=report)
    assert moved.projections is scan.projections
    assert moved.usable is usable
    assert np.linalg.norm(report["motion"]["shift_mm"] - shift) < 0.25 * np.linalg.norm(shift)


STILL_ORBITS = {
    "full": orbit(),
    "short": orbit(205),
    "half-fan": orbit().cropped(rows=(0, 48), columns=(24, 64)),
    "truncated": orbit().cropped(rows=(8, 40), columns=(14, 50)),
    "few views": orbit(views=30),
}


@pytest.mark.parametrize("name", STILL_ORBITS)
def test_a_still_scan_with_metal_and_scatter_comes_back_itself(name):
    geometry = STILL_ORBITS[name]
    scan = noisy_scan(-np.log(np.exp(-shadows(geometry, (FLESH, *BONES, *METAL))) + 0.04), geometry)
    report = {}
    assert correct_motion(scan, report=report) is scan
    assert report["motion"] == UNMOVED


@pytest.mark.parametrize("loose", [METAL, BONES[:2]], ids=["metal", "two bones of five"])
def test_a_part_that_moves_by_itself_does_not_move_the_rest(loose):
    geometry = orbit()
    fixed = [ball for ball in (FLESH, *BONES) if ball not in loose]
    scan = noisy_scan(shadows(geometry, fixed) + shadows(geometry, loose, JERK * [1.0, 0.6, 0.8]), geometry)
    assert correct_motion(scan) is scan


@pytest.mark.parametrize("content", ["nothing", "noise", "one pixel", "one bead"])
def test_views_with_nothing_to_follow_are_left_alone(content):
    geometry = orbit(views=36)
    views = np.zeros((36, *geometry.shape))
    views[3, 20, 20] = content == "one pixel"
    views += (content == "noise") * np.random.default_rng(0).normal(size=views.shape)
    scan = Scan(views + (content == "one bead") * shadows(geometry, METAL[:1]), geometry)
    assert correct_motion(scan) is scan


def test_correct_follows_the_motion_as_reconstruct_does():
    geometry = orbit(views=36)
    scan = noisy_scan(shadows(geometry, (FLESH, *BONES), JERK[::2] * [1.5, 1.0, 1.0]), geometry)
    result = cbctmar.correct(scan, trace=np.zeros(scan.projections.shape, bool), voxel=2)
    assert result.report["motion"]["corrected"]
    assert np.array_equal(sitk.GetArrayFromImage(result.volume), volume(scan, "auto"))


def test_off_leaves_a_moving_scan_alone_and_the_search_can_be_cancelled():
    scan = noisy_scan(shadows(orbit(), BONES, JERK * [2, 2, 2]), orbit())
    report = {}
    assert correct_motion(scan, "off", report=report) is scan
    assert report == {"motion": UNMOVED}

    def cancel(step, fraction):
        raise Cancelled

    with pytest.raises(Cancelled):
        correct_motion(scan, progress=cancel)


@pytest.mark.parametrize("geometry", [orbit(views=12), orbit().cropped(rows=(22, 26), columns=(0, 64))])
def test_too_small_a_scan_is_refused_only_when_correction_is_demanded(geometry):
    scan = Scan(line_integrals(geometry), geometry)
    assert correct_motion(scan) is scan
    with pytest.raises(InputError, match="needs 30 views of 16 x 16"):
        correct_motion(scan, "on")
    with pytest.raises(InputError, match="auto, on, off"):
        correct_motion(scan, "yes")


@pytest.mark.parametrize("movement", MOVEMENTS)
def test_a_simulated_movement_spans_what_was_asked_about_the_mean_pose(movement):
    geometry = orbit(views=200)
    moved = with_movement(geometry, movement, np.random.default_rng(0), mm=3, degrees=0)
    shift = moved.source - geometry.source
    assert np.linalg.norm(np.ptp(shift, axis=0)) == pytest.approx(3)
    assert shift.mean(axis=0) == pytest.approx(0, abs=1e-9)


def test_the_head_phantom_is_still_and_a_jerk_in_its_geometry_is_taken_out(shared_data):
    scan = cbctmar.read_scan(shared_data / "real-scans/head-phantom/scan.toml")
    assert correct_motion(scan) is scan
    stated = with_movement(scan.geometry, "jerk", np.random.default_rng(0), mm=3, degrees=2)
    found = correct_motion(replace(scan, geometry=stated)).geometry
    points = np.random.default_rng(0).uniform(-60, 60, (20, 3))
    before, after = (
        np.linalg.norm(g.project(points) - scan.geometry.project(points)) for g in (stated, found)
    )
    assert after < 0.25 * before


def test_the_cylinders_loose_beads_do_not_move_it(shared_data):
    scan = cbctmar.read_scan(
        shared_data / "cylinder-scan", sod=308.7, sdd=457.7, pixel=0.3703, axis="horizontal"
    )
    assert correct_motion(scan) is scan
