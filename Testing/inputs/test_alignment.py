import re

import numpy as np
import pytest

import analytic
from cbctmar import InputError
from cbctmar.io.acquisition import Acquisition, Settings
from cbctmar.io.stacks import open_views

RNG = np.random.default_rng(0)
GRAINS = [(RNG.uniform(-22, 22, 3) * (1, 1, 0.8), RNG.uniform(1.5, 4), 0.03) for _ in range(14)]
LIMB = (*analytic.ASYMMETRIC, *GRAINS)
SCREW = [((8 + step, 2 * step - 5, step / 2), 2.5, 1.5) for step in range(-3, 4)]


def scanned(angles, *, offset=0.0, roll=0.0, pixel=1.25, balls=LIMB, photons=None):
    """Views with the axis `offset` columns from their centre, and their true geometry."""
    geometry = analytic.circle(angles, shape=(64, 128), pixel=pixel).rolled(roll).shifted(columns=-offset)
    views = analytic.line_integrals(geometry, balls)
    if photons:
        views = np.random.default_rng(1).poisson(photons * np.exp(-views)).astype(np.uint16)
    return views, geometry


def error_pixels(scan, geometry):
    """How far from their true places the found geometry puts points around the phantom."""
    points = [(25, 0, 15), (-10, -20, -15), (0, 0, 0)]
    return np.abs(scan.geometry.project(points) - geometry.project(points)).max()


@pytest.mark.parametrize(
    ("arc", "truth"),
    [
        (360, {"offset": 3.4, "roll": -1.2}),
        (-360, {"offset": -7.7, "photons": 500}),
        (-360, {"offset": 2.2, "pixel": 0.6}),
        (360, {"offset": -1.6, "balls": [*LIMB, *SCREW], "photons": 2000}),
        (360, {"offset": 32, "roll": 0.5, "pixel": 0.9}),
        (-360, {"offset": -57.6, "roll": 0.5, "pixel": 0.7}),
        (200, {"offset": 0.3}),
        (-220, {"offset": -4.5, "photons": 5000}),
    ],
)
def test_offset_roll_and_direction_are_found(read, arc, truth):
    views, geometry = scanned(np.arange(90) * arc / 90, **truth)
    scan = read(views, arc=abs(arc), pixel=truth.get("pixel", 1.25))
    assert error_pixels(scan, geometry) < 0.25
    assert scan.report["estimated"]["offset_pixels"] == pytest.approx(truth["offset"], abs=0.15)
    assert scan.report["estimated"]["direction"] == ("ccw" if arc > 0 else "cw")
    assert not scan.report["handedness_known"] and not scan.report["warnings"]


@pytest.mark.parametrize("arc", [360, 210])
@pytest.mark.parametrize(
    "truth", [{}, {"photons": 300}, {"balls": [*LIMB, *SCREW]}, {"balls": [((0, 0, 0), 30, 0.02)]}]
)
def test_a_true_geometry_is_left_exactly_as_it_is(read, arc, truth):
    views, geometry = scanned(np.arange(60) * arc / 60, **truth)
    assert error_pixels(read(views, arc=arc, pixel=1.25), geometry) < 1e-9


def test_noise_alone_changes_nothing_and_says_so(read, truth):
    scan = read(np.random.default_rng(0).normal(2, 0.1, truth.projections.shape))
    assert error_pixels(scan, truth.geometry) < 1e-9
    assert "unconfirmed" in scan.report["warnings"][-1]


@pytest.mark.parametrize("axis", ["horizontal", None])
def test_a_horizontal_axis(read, axis):
    views, geometry = scanned(np.arange(0, 360, 6), offset=-3, roll=1)
    assert error_pixels(read(views.swapaxes(1, 2), axis=axis, pixel=1.25), geometry.transposed()) < 0.25


def test_what_is_stated_is_kept_and_a_contradiction_reported(read):
    views, _ = scanned(np.arange(0, -360, -6), offset=5)
    stated = analytic.circle(np.arange(0, 360, 6), shape=(64, 128), pixel=1.25)
    for scan in (read(views, geometry=stated), read(views, pixel=1.25, offset=0, roll=0, direction="ccw")):
        assert error_pixels(scan, stated) < 1e-9
        offset, direction = scan.report["warnings"]
        assert "+6.2" in offset and "other way" in direction and not scan.report["handedness_known"]
    assert read(views, pixel=1.25, direction="cw").report["handedness_known"]


def test_an_offset_in_pixels_where_mm_is_meant(read):
    views, geometry = scanned(np.arange(0, 360, 6), offset=20, pixel=0.7)
    assert error_pixels(read(views, pixel=0.7, offset=14), geometry) < 0.25
    for offset in (20, 50):
        with pytest.raises(InputError, match="pixels"):
            read(views, pixel=0.7, offset=offset)


def test_swapped_distances(read, truth):
    with pytest.raises(InputError, match="swapped"):
        read(truth.projections, sod=600, sdd=400)


@pytest.mark.parametrize("order", [(1, 0, 2), (1, 2, 0), (2, 1, 0), (2, 0, 1)])
def test_a_transposed_stack_gets_a_message(read, truth, order):
    stack = truth.projections.transpose(order)
    for keywords in ({"geometry": truth.geometry}, {"angles": truth.geometry.angles_deg}, {}):
        with pytest.raises(InputError, match="transposed"):
            read(stack, **keywords)


def test_a_short_scan_taken_for_a_full_turn_gets_a_message(read):
    views, _ = scanned(np.arange(0, 200, 2.5))
    with pytest.raises(InputError, match="give the arc"):
        read(views, pixel=1.25)


@pytest.mark.parametrize(
    "loose",
    [[((9, 5, 17), 2, 0.5)], [((20, -20, z), 2.5, 0.5) for z in range(-8, 9, 2)]],
    ids=["bead", "pin"],
)
def test_metal_that_sags_leaves_the_axis_to_the_bulk(read, loose):
    views, geometry = scanned(np.arange(0, 360, 4), offset=2)
    views += analytic.line_integrals(geometry.shifted(columns=-2.5), loose)
    assert error_pixels(read(views, pixel=1.25), geometry) < 0.25


@pytest.mark.parametrize(("arc", "offset"), [(372, 0), (-400, 3), (384, 40)])
def test_views_beyond_a_full_turn_are_found(read, arc, offset):
    views, geometry = scanned(np.arange(0, arc, 4 * np.sign(arc)), offset=offset, photons=20_000)
    scan = read(views, pixel=1.25)
    assert error_pixels(scan, geometry) < 0.25 and scan.report["estimated"]["arc_deg"] == abs(arc)


@pytest.mark.parametrize(("true", "stated"), [(348, None), (372, 360), (720, None), (220, 200), (360, 200)])
def test_a_wrong_arc_is_refused_with_the_right_one(read, true, stated):
    views, _ = scanned(np.arange(0, true, 4), photons=20_000)
    with pytest.raises(InputError, match=r"arc of about \d+") as refusal:
        read(views, pixel=1.25, arc=stated)
    assert int(re.search(r"\d+", str(refusal.value))[0]) == pytest.approx(true, abs=3)


ORDERS = {
    "by name": sorted(range(90), key=str),
    "shuffled": np.random.default_rng(0).permutation(90),
    "two exchanged": [*range(5), 40, *range(6, 40), 5, *range(41, 90)],
}


@pytest.mark.parametrize("order", ORDERS)
def test_views_out_of_order_are_refused_whatever_gives_the_geometry(read, order):
    views, geometry = scanned(np.arange(0, 360, 4), photons=20_000)
    for keywords in ({"pixel": 1.25}, {"geometry": geometry}):
        with pytest.raises(InputError, match="out of order"):
            read(views[ORDERS[order]], **keywords)
    assert "out of order" in read(views[ORDERS[order]], offset=0, direction="ccw").report["warnings"][0]


def test_halves_of_two_different_scans_are_refused(read):
    views, geometry = scanned(np.arange(0, 360, 4), photons=20_000)
    turned = [((-y, x, z), radius, mu) for (x, y, z), radius, mu in LIMB]
    views[45:] = scanned(np.arange(180, 360, 4), balls=turned, photons=20_000)[0]
    with pytest.raises(InputError, match="Opposite views"):
        read(views, geometry=geometry)


@pytest.mark.parametrize("photons", [30, 100])
def test_a_low_dose_is_read_with_its_air_level(read, photons):
    views, geometry = scanned(np.arange(0, 360, 4), photons=photons)
    scan = read(views, pixel=1.25)
    assert error_pixels(scan, geometry) < 0.5 and scan.report["dead_pixels"] == 0
    assert scan.report["air_level"]["median"] == pytest.approx(photons, rel=0.03)


@pytest.mark.parametrize("course", ["drift", "jerk", "nod"])
def test_a_patient_who_moves_by_three_mm_is_read(read, course):
    time, still = np.linspace(0, 1, 90), analytic.circle(np.arange(0, 360, 4), shape=(32, 128), pixel=1.25)
    share = {"drift": time, "jerk": time > 0.4, "nod": np.abs(time - 0.5) < 0.05}[course]
    views = analytic.line_integrals(still.moved(np.eye(3), np.outer(share, (2, -2, 1))), LIMB)
    assert error_pixels(read(views, pixel=1.25, arc=360), still) < 2


def test_a_scanners_nominal_geometry_is_refined(read, monkeypatch):
    views, geometry = scanned(np.arange(0, -360, -6), offset=3, roll=1)
    nominal = Settings(geometry=analytic.circle(np.arange(0, 360, 6), shape=(64, 128), pixel=1.25))

    def open_scanner(path):
        return Acquisition(format="test", views=open_views(path), settings=nominal, refine=True)

    monkeypatch.setattr("cbctmar.io.description.open_scanner", open_scanner)
    assert error_pixels(read(views, geometry=None), geometry) < 0.25


@pytest.mark.parametrize("arc", [360, 210])
def test_views_that_are_missing_from_a_stack_are_refused_unless_the_angles_allow_for_it(read, arc):
    angles = np.arange(0, arc, 2)
    views, _ = scanned(angles, photons=20_000)
    for lost in (1, 4, 15):
        kept = np.r_[:40, 40 + lost : len(views)]
        with pytest.raises(InputError, match="missing after view 40:"):
            read(views[kept], pixel=1.25, arc=arc)
    assert not read(views[kept], pixel=1.25, angles=angles[kept]).report["warnings"]
