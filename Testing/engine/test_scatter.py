"""Scatter and beam hardening, against a spectrum from xraylib and the simulator's Monte Carlo."""

import pickle
import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import SimpleITK as sitk
import xraylib
from scipy import ndimage

import cbctmar
from analytic import circle, line_integrals, mean_near
from cbctmar.calibration.scatter import Correction
from cbctmar.calibration.shading import without_scatter
from cbctmar.grid import Grid
from cbctmar_training.simulation.phantom import Phantom
from cbctmar_training.simulation.scanner import Scanner
from cbctmar_training.simulation.simulator import simulate
from inputs.columns import integrals

KEV = np.linspace(25, 85, 7)
TURN = np.arange(0, 360, 4)
FULL = circle(TURN, shape=(24, 96), pixel=3.6)
COUNTS = {"values": "counts"}


@cache
def attenuation(compound):
    return np.array([xraylib.CS_Total_CP(compound, kev) / 10 for kev in KEV])


def scan_of(cylinders, geometry=FULL, *, glare=0.01, spectrum=90 - KEV, **keywords):
    """`cylinders` are (x, y, radius, compound, added g/cm3)."""
    depth = sum(
        integrals(geometry, [(*place, density)])[..., None] * attenuation(compound)
        for *place, compound, density in cylinders
    )
    signal = (np.exp(-depth) @ spectrum / spectrum.sum() + glare) / (1 + glare)
    views = -np.log(np.random.default_rng(0).poisson(1e7 * signal).clip(1) / 1e7)
    return cbctmar.Scan(views, geometry, report=COUNTS, **keywords)


def perfect(cylinders):
    return scan_of(cylinders, glare=0, spectrum=1.0 * (KEV == 55))


def along_x(scan, places, **options):
    volume = cbctmar.reconstruct(scan, voxel=2.4, **options)
    return np.array([mean_near(volume, (x, 0, 0), 6) for x in places])


WATER = [(0, 0, 100, "H2O", 1)]
ACROSS = (-88, -60, -30, 0, 45, 75)


@pytest.mark.parametrize(
    "geometry",
    [FULL, circle(np.arange(0, 220, 2.5), shape=(24, 96), pixel=3.6), FULL.shifted(columns=25)],
    ids=["full", "short", "half-fan"],
)
def test_a_water_cylinder_is_flat(geometry):
    scan = scan_of(WATER, geometry)
    measured = scan.projections.copy()
    assert np.ptp(along_x(scan, ACROSS, scatter="off")) > 150
    assert np.abs(along_x(scan, ACROSS)).max() < 15
    np.testing.assert_array_equal(scan.projections, measured)


def test_a_detectors_veil_goes():
    scan = scan_of(WATER, glare=0)
    signal = np.exp(-scan.projections)
    # Its tail is exponential, which the correction's is not.
    tail = np.exp(-np.abs(np.arange(-40, 41)) * 3.6 / 15)
    veiled = 0.8 * signal + 0.2 * ndimage.convolve1d(signal, tail / tail.sum(), mode="nearest")
    scan = replace(scan, projections=-np.log(veiled))
    assert np.ptp(along_x(scan, ACROSS, scatter="off")) > 50
    assert np.abs(along_x(scan, ACROSS)).max() < 15


def test_water_round_a_steel_pin_is_no_worse_in_a_scan_with_hardening_but_no_scatter():
    limb = [(0, 0, 60, "H2O", 1), (-15, 10, 12, "Bone, Cortical (ICRP)", 0.9), (20, -20, 1.3, "Fe", 7.9)]
    scan = scan_of(limb, circle(np.arange(0, 360, 2), shape=(16, 144), pixel=1.5), glare=0)
    places = [(12, -13, 0), (4, -6, 0), (28, -27, 0), (30, -10, 0), (10, -32, 0), (-35, 27, 0), (0, 50, 0)]
    after, before = (
        np.abs([mean_near(volume, place, 4) for place in places])
        for volume in (cbctmar.reconstruct(scan, voxel=1.5, scatter=setting) for setting in ("auto", "off"))
    )
    assert after.max() <= before.max() and after.mean() <= before.mean()


def test_monte_carlo_scatter_goes_and_a_given_water_still_holds():
    grid = Grid.of(size=(84, 84, 80), voxel=2.5)
    x, y, z = grid.axes()
    hu = 1000 * ((100 - np.hypot(x, y) + 0 * z) / 2.5 + 0.5).clip(0, 1) - 1000
    geometry = circle(np.arange(0, 360, 1), shape=(80, 128), pixel=3.2, sod=650, sdd=1100)
    scanner = Scanner(geometry=geometry, photons=1e5, scatter=0.6)
    scan = simulate(Phantom(hu.astype(np.float32), grid), scanner, seed=0, backend="cpu").scan()
    assert np.ptp(along_x(scan, ACROSS)) > 100  # Line integrals are corrected only on request.
    assert np.abs(along_x(scan, ACROSS, scatter="on")).max() < 15


BONE = "Bone, Cortical (ICRP)"
LAYERED = {
    "fat outside muscle": ([(0, 0, 90, "H2O", 0.9), (0, 0, 65, "H2O", 0.14)], (0, 50, 78)),
    "a denser shell": ([(0, 0, 90, "H2O", 1.06), (0, 0, 60, "H2O", -0.06)], (0, 45, 76)),
    "cortex round marrow": (
        [(0, 0, 90, BONE, 0.5), (0, 0, 84, BONE, -0.5), (0, 0, 84, "H2O", 0.95)],
        (0, 35, -60),
    ),
    "a skull": (
        [(0, 0, 90, "H2O", 1), (0, 0, 76, BONE, 0.6), (0, 0, 71, BONE, -0.6), (30, 0, 12, "H2O", 0.04)],
        (0, 30, -50),
    ),
}


@pytest.mark.parametrize("name", LAYERED)
def test_real_layers_are_kept(name):
    cylinders, places = LAYERED[name]
    ideal = perfect(cylinders)
    assert without_scatter(ideal, "on", {}) is ideal
    found, true = (along_x(scan, places) for scan in (scan_of(cylinders), ideal))
    np.testing.assert_allclose(found - found[0], true - true[0], atol=15)


@pytest.mark.parametrize("seed", range(4))
def test_perfect_views_of_an_even_body_that_is_wider_than_the_field_are_left_alone(seed):
    rng = np.random.default_rng(seed)
    balls = [(rng.uniform(-25, 25, 3), rng.uniform(60, 110), 0.02) for _ in range(1 + seed % 2)]
    geometry = circle(TURN, shape=(40, 88), pixel=2)
    scan = cbctmar.Scan(line_integrals(geometry, balls), geometry, 0.02, report=COUNTS)
    assert without_scatter(scan, "auto", {}) is scan


@pytest.mark.parametrize(("views", "shape"), [(90, (1, 96)), (90, (2, 96)), (4, (24, 96)), (90, (3, 6))])
def test_a_thin_or_sparse_scan_is_no_less_flat(views, shape):
    geometry = circle(np.arange(views) * 360 / views, shape=shape, pixel=3.6 * 96 / shape[1])
    scan, true = scan_of(WATER, geometry), integrals(geometry, [(0, 0, 100, 1)])
    after, before = (
        np.std(each.projections[true > 0] / true[true > 0])
        for each in (without_scatter(scan, "on", {}), scan)
    )
    assert after <= before


@pytest.mark.parametrize(("radius", "left"), [(6, 0.3), (20, 0.6)], ids=["nails", "hip heads"])
def test_tissue_beside_thick_metal_is_corrected_and_its_shadow_stays_smooth(radius, left):
    places = [(-45, 0, radius), (45, 0, radius)]
    scan = scan_of([*WATER, *((*place, "Co", 8.3) for place in places)])
    corrected, true = without_scatter(scan, "auto", {}).projections, integrals(FULL, [(0, 0, 100, 1)])
    metal = integrals(FULL, [(*place, 1) for place in places])
    clear = (metal == 0) & (true > 0)
    after, before = (np.std(views[clear] / true[clear]) for views in (corrected, scan.projections))
    assert after < left * before
    assert np.isfinite(corrected).all()
    after, before = (
        np.diff(views, 2, axis=1)[metal[:, 1:-1] > 6].std() for views in (corrected, scan.projections)
    )
    assert after < 4 * before


def test_a_darker_ray_stays_darker_under_any_scatter():
    views = np.broadcast_to(np.linspace(-1, 90, 9600, dtype=np.float32), (2, 9600))
    gain = np.diff(Correction(glare=0.03).applied(views, FULL)[0]) / np.diff(views[0])
    assert 0.99 < gain.min() < gain.max() < 3.6


@pytest.mark.parametrize(
    "cylinders", [[(0, 0, 1e-3, "H2O", 1)], [(5, 0, 30, "Fe", 7.9)]], ids=["air", "steel"]
)
def test_an_object_with_no_tissue_is_left_alone(cylinders):
    scan = scan_of(cylinders)
    assert without_scatter(scan, "auto", {}) is scan


def test_a_border_and_a_horizontal_axis_change_nothing():
    scan = scan_of(WATER)
    usable = np.pad(np.ones(FULL.shape, bool), 5)
    framed = cbctmar.Scan(
        np.pad(scan.projections, ((0, 0), (5, 5), (5, 5)), constant_values=9).swapaxes(1, 2),
        replace(FULL, shape=usable.shape).transposed(),
        report={"values": "line-integrals"},
        usable=usable.T,
    )
    found = without_scatter(framed, "on", {}).projections.swapaxes(1, 2)[:, 5:-5, 5:-5]
    np.testing.assert_allclose(found, without_scatter(scan, "on", {}).projections, atol=1e-3)
    assert framed.projections[0, 0, 0] == 9


def test_correct_equals_reconstruct_where_there_is_no_metal():
    scan = scan_of([(10, 0, 130, "H2O", 1)])
    result = cbctmar.correct(scan, voxel=4, trace=np.zeros(scan.projections.shape, bool))
    assert result.report["scatter"]["corrected"] and result.report["outline_fitted"]
    expected = cbctmar.reconstruct(scan, voxel=4)
    np.testing.assert_array_equal(*map(sitk.GetArrayViewFromImage, (result.volume, expected)))


def test_the_correction_does_without_torch(tmp_path):
    (tmp_path / "scan").write_bytes(pickle.dumps(scan_of([(10, 0, 130, "H2O", 1)])))
    program = (
        "import cbctmar, pickle, sys; report = {}\n"
        "cbctmar.reconstruct(pickle.load(open(sys.argv[1], 'rb')), voxel=4, backend='cpu', report=report)\n"
        "assert report['scatter']['corrected'] and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "scan"], check=True)


def test_an_unknown_setting_is_refused():
    with pytest.raises(cbctmar.InputError, match="auto, on, off"):
        cbctmar.reconstruct(scan_of(WATER), scatter="yes")
