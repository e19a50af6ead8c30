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


def test_beads_that_sag_decide_the_offset_and_both_are_reported(read):
    views, geometry = scanned(np.arange(0, 360, 4), offset=2)
    views += analytic.line_integrals(geometry.shifted(columns=-3), [((9, 5, 17), 2, 0.5)])
    estimated = read(views, pixel=1.25).report["estimated"]
    assert estimated["offset_mm"] == pytest.approx(5 * 1.25, abs=0.3)
    assert estimated["offset_without_markers_mm"] == pytest.approx(2 * 1.25, abs=0.3)


def test_a_scanners_nominal_geometry_is_refined(read, monkeypatch):
    views, geometry = scanned(np.arange(0, -360, -6), offset=3, roll=1)
    nominal = Settings(geometry=analytic.circle(np.arange(0, 360, 6), shape=(64, 128), pixel=1.25))

    def open_scanner(path):
        return Acquisition(format="test", views=open_views(path), settings=nominal, refine=True)

    monkeypatch.setattr("cbctmar.io.description.open_scanner", open_scanner)
    assert error_pixels(read(views, geometry=None), geometry) < 0.25
