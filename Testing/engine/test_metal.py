"""What leaves the views returns to the volume. The shapes' line integrals are exact."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

import cbctmar
from analytic import MU_WATER, WATER, circle, line_integrals, mean_near, rod_paths, scan_of
from cbctmar.images import grid_of
from cbctmar.segmentation.margin import with_margin

GEOMETRY = circle(np.arange(0, 360, 4), shape=(40, 128), pixel=1.1)
FINE = circle(np.arange(0, 360, 4), shape=(64, 96), pixel=0.36)
FINGER = ((0, 0, 0), 10.0, MU_WATER)


def behind(scan, metal, scatter=0.002):
    """The scan with metal's line integrals under a beam of two energies, and an even scatter."""
    passed = np.exp(-scan.projections) * (0.6 * np.exp(-1.3 * metal) + 0.4 * np.exp(-0.6 * metal))
    return replace(scan, projections=-np.log((passed + scatter) / (1 + scatter)))


def pieces(image):
    return ndimage.label(sitk.GetArrayFromImage(image), np.ones((3, 3, 3)))[1]


@pytest.mark.parametrize("seed", range(6))
def test_any_object_in_any_trace_keeps_its_contrast(seed):
    rng = np.random.default_rng(seed)
    centres = [(x + rng.uniform(-3, 3), rng.uniform(-18, 18), rng.uniform(-5, 5)) for x in (-20, -6, 8, 22)]
    added = rng.permutation([-0.9, 0.5, 1.5, 3, 7, 25])[:4] * MU_WATER  # from air to steel
    balls = [(centre, rng.uniform(1.2, 4), mu) for centre, mu in zip(centres, added, strict=True)]
    trace = with_margin(line_integrals(GEOMETRY, [(c, r, 1) for c, r, _ in balls]) > 0, rng.integers(3))
    trace &= rng.random((len(trace), 1, 1)) < rng.choice([1, 1, 0.6])
    inpainter = ("auto", "nmar", "interpolation")[seed % 3]
    result = cbctmar.correct(scan_of(GEOMETRY, [WATER, *balls]), trace=trace, inpainter=inpainter)
    for ball in balls:
        alone = cbctmar.reconstruct(scan_of(GEOMETRY, [WATER, ball]))
        true, after = (mean_near(volume, ball[0], 0.7 * ball[1]) for volume in (alone, result.volume))
        assert after / true > 0.8


@pytest.mark.parametrize("gap", [0, 0.5])
def test_a_broken_screw_stays_broken_and_a_whole_one_whole(gap):
    axis = np.array([0.8, 0.0, 0.6])
    halves = sum(rod_paths(FINE, side * gap / 2 * axis, side * 6 * axis, 1.75) for side in (-1, 1))
    result = cbctmar.correct(behind(scan_of(FINE, [FINGER]), 0.25 * halves))
    assert pieces(result.metal) == (2 if gap else 1)
    kept = mean_near(result.volume, (0, 0, 0), 0.25) / mean_near(result.volume, 3 * axis, 1)
    assert kept < 0.5 if gap else kept > 0.8


def test_a_cannulation_stays_open():
    ends = (-5, 0, -3), (5, 0, 3)
    tube = rod_paths(FINE, *ends, 2.2) - rod_paths(FINE, *ends, 0.8)
    result = cbctmar.correct(behind(scan_of(FINE, [FINGER]), 0.4 * tube))
    assert mean_near(result.metal, (0, 0, 0), 0.5) == 0
    assert mean_near(result.metal, (0, 1.5, 0), 0.4) == 1
    assert mean_near(result.volume, (0, 0, 0), 0.5) < 0.2 * mean_near(result.volume, (0, 1.5, 0), 0.4)


def test_a_thin_wire_and_a_vessel_are_kept():
    wire, vessel = ((-20, -10, -8), (15, 5, 8)), ((-10, 20, -8), (20, 15, 8))
    shadows = 0.5 * rod_paths(GEOMETRY, *wire, 0.3), 0.05 * rod_paths(GEOMETRY, *vessel, 1)
    result = cbctmar.correct(behind(scan_of(GEOMETRY, [WATER]), sum(shadows)), trace=sum(shadows) > 0)
    for point in (*np.linspace(*wire, 9)[1:-1], *np.linspace(*vessel, 9)[1:-1]):
        assert mean_near(result.volume, point, 1.2) > 0.8 * mean_near(result.uncorrected, point, 1.2)


def test_a_hip_head_comes_back_solid():
    geometry = circle(np.arange(0, 360, 4), shape=(32, 128), pixel=3.0, sod=1000, sdd=1500)
    head = line_integrals(geometry, [((-40, 0, 0), 24, 0.6)])
    result = cbctmar.correct(behind(scan_of(geometry, [((0, 0, 0), 110, MU_WATER)]), head))
    assert mean_near(result.metal, (-40, 0, 0), 22) > 0.99
    assert mean_near(result.volume, (-40, 0, 0), 10) > mean_near(result.uncorrected, (-40, 0, 0), 10)


def test_an_object_that_is_mostly_metal_is_left_alone_with_a_message():
    metal = line_integrals(FINE, [((0, 0, 0), 5, 0.3)])
    result = cbctmar.correct(behind(scan_of(FINE, [((0, 0, 0), 5.5, MU_WATER)]), metal))
    assert np.array_equal(*map(sitk.GetArrayFromImage, (result.volume, result.uncorrected)))
    assert "mostly metal" in result.report["warnings"][-1]


@pytest.fixture(scope="module")
def two_balls():
    """Two balls at different heights, and their default correction."""
    metal = line_integrals(GEOMETRY, [((10, 6, 7), 3, 0.5), ((-12, -4, -7), 3, 0.5)])
    scan = behind(scan_of(GEOMETRY, [WATER]), metal)
    return scan, cbctmar.correct(scan)


def test_metal_that_is_erased_from_the_mask_is_left_as_it_was(two_balls):
    scan, first = two_balls
    mask = sitk.GetArrayFromImage(first.metal)
    mask[: len(mask) // 2] = 0
    second = cbctmar.correct(scan, given_metal=mask)
    assert np.array_equal(sitk.GetArrayFromImage(second.metal), mask)
    assert mean_near(second.volume, (-12, -4, -7), 6) == mean_near(first.uncorrected, (-12, -4, -7), 6)
    assert second.trace[:, 20:].sum() == pytest.approx(first.trace[:, 20:].sum(), rel=0.15)
    assert not cbctmar.correct(scan, given_metal=0 * mask).trace.any()
    with pytest.raises(cbctmar.InputError, match="not both"):
        cbctmar.correct(scan, given_metal=mask, trace=first.trace)


def test_metal_beyond_a_masked_region_is_still_corrected(two_balls):
    scan, first = two_balls
    region = {"size": (40, 40, 12), "center": (10, 6, 7), "voxel": grid_of(first.volume).spacing[0]}
    assert cbctmar.correct(scan, given_metal=first.metal, **region).trace[first.trace].all()
