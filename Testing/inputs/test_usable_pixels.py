"""Borders, blades, frames, dead bands and saturation."""

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

import analytic
from cbctmar import InputError, correct, reconstruct
from inputs.columns import CORTEX_AT, LIMB, WATER, WATER_AT, counts, integrals, scanner

GEOMETRY = scanner()
PASSED = np.exp(-integrals(GEOMETRY))
ROW, COLUMN = np.indices(GEOMETRY.shape)
SLAB = {"voxel": 1.0, "size": (96, 96, 5)}

BORDER = (np.minimum(ROW, ROW[::-1]) < 2) | (np.minimum(COLUMN, COLUMN[:, ::-1]) < 4)
BAND = (COLUMN >= 96) & (COLUMN < 102)
ON_AXIS = np.abs(COLUMN - 71.5) < 2


def shaded(mask, leak):
    return counts(PASSED * ndimage.gaussian_filter(1.0 - mask, 0.6) * (1 - leak) + leak * PASSED)


def stuck(mask, level, noise=0):
    dead = np.random.default_rng(1).normal(level, noise, PASSED.shape).round()
    return np.where(mask, dead, counts(PASSED)).astype(np.uint16)


FAULTS = {
    "black border": (BORDER, stuck, 0),
    "white border": (BORDER, stuck, 65_535),
    "border at the dark level": (BORDER, stuck, 90, 6),
    "blades": ((ROW < 6) | (ROW > 33) | (COLUMN < 7), shaded, 0.03),
    "slanted blade": (ROW + 0.05 * COLUMN > 36, shaded, 0.01),
    "round frame": (np.hypot(2 * (ROW - 19.5), COLUMN - 71.5) > 69, shaded, 0.02),
    "dead band": (BAND, stuck, 0),
    "hot band": (BAND, stuck, 65_535),
    "band at the dark level": (BAND, stuck, 90, 6),
    "dead band on the axis": (ON_AXIS, stuck, 0),
    "gaps between tiles": ((np.abs(ROW - 19.5) < 1) | (np.abs(np.abs(COLUMN - 71.5) - 24) < 2), stuck, 0),
    "half a band": (BAND & (ROW < 22), stuck, 0),
    "patch": (BAND & (np.abs(ROW - 20) < 5), stuck, 90, 6),
    "weak band": (BAND, lambda mask: counts(PASSED * np.where(mask, 0.6, 1))),
}


def tissue(image):
    """How far water and the cortex are from their true HU."""
    cortex = 1000 * LIMB[1][3] / WATER
    return np.abs(
        [analytic.mean_near(image, WATER_AT, 5), analytic.mean_near(image, CORTEX_AT, 1.2) - cortex]
    )


@pytest.mark.parametrize("fault", FAULTS)
def test_what_measures_nothing_is_found_and_leaves_no_trace(read, fault):
    mask, make, *settings = FAULTS[fault]
    scan = read(make(mask, *settings), pixel=1.1)
    assert not scan.usable[ndimage.binary_erosion(mask, np.ones((1, 3)), border_value=1)].any()
    # A penumbra may take 5 % of the detector's width, and goes with its shade.
    assert scan.usable[~ndimage.binary_dilation(mask, np.ones((3, 3)), iterations=8)].all()
    image = reconstruct(scan, **SLAB)
    assert (tissue(image) < (20, 100)).all() and sitk.GetArrayViewFromImage(image).max() < 2500


@pytest.mark.parametrize("fault", ["black border", "blades", "dead band"])
def test_line_integrals_are_kept_but_their_faults_are_not_reconstructed(read, fault):
    mask, make, *settings = FAULTS[fault]
    stack = np.log(40_000 / make(mask, *settings).clip(1)).astype(np.float32)
    scan = read(stack, pixel=1.1)
    image = reconstruct(scan, **SLAB)
    assert (tissue(image) < (20, 100)).all() and sitk.GetArrayViewFromImage(image).max() < 2500
    assert np.array_equal(scan.projections, stack)


def test_a_dead_band_is_no_metal(read):
    assert not correct(read(stuck(BAND, 0), pixel=1.1), **SLAB).report["metal_found"]


def test_blades_that_cut_the_anatomy_act_as_a_narrower_detector(read):
    stack = np.where(np.abs(COLUMN - 71.5) > 44, 400, counts(PASSED))
    bladed, narrow = (
        sitk.GetArrayFromImage(reconstruct(read(views, pixel=1.1, flat=40_000), **SLAB))
        for views in (stack, stack[..., 28:-28])
    )
    assert np.abs(bladed - narrow).max() < 1


STILL = {
    "water": [LIMB[0]],
    "steel rod": [(0, 0, 15, 0.5)],
    "steel wire": [*LIMB, (0, 0, 0.6, 0.8)],
    "tube": [(0, 0, 46, 0.1), (0, 0, 45, -0.1), (5, 3, 9, WATER)],
}


@pytest.mark.parametrize("shift", [0, 40])
@pytest.mark.parametrize("name", STILL)
def test_an_object_that_stands_still_on_the_axis_is_no_defect(read, name, shift):
    geometry = GEOMETRY.shifted(columns=shift)
    assert read(counts(np.exp(-integrals(geometry, STILL[name]))), geometry=geometry).usable.all()


@pytest.mark.parametrize("flat", [None, 100_000])
def test_saturated_air_is_reported_and_the_skin_restored(read, flat):
    scan = read(counts(PASSED, air=100_000), pixel=1.1, flat=flat)
    assert "saturated at 65,535" in scan.report["warnings"][0]
    # The clipping hides a line integral of log(100,000 / 65,535) = 0.42.
    assert np.abs(scan.projections + np.log(PASSED)).mean() < 0.03
    assert (tissue(reconstruct(scan, **SLAB)) < (30, 100)).all()


@pytest.mark.parametrize("top", [65_535, 41_500])
@pytest.mark.parametrize("columns", [144, 80], ids=["air", "no air"])
def test_inverted_counts_are_refused_by_name(read, top, columns):
    stack = top - counts(np.exp(-integrals(scanner(columns))))
    for fields in ({}, {"flat": top - 40_000}):
        with pytest.raises(InputError, match="inverted"):
            read(stack, pixel=1.1, **fields)


def test_saturation_that_the_outline_cannot_undo_needs_the_air_level(read):
    stack = counts(PASSED, air=300_000)
    with pytest.raises(InputError, match=r"saturated at 65,535.*--flat"):
        read(stack, pixel=1.1)
    measured = stack < 65_535
    error = read(stack, pixel=1.1, flat=300_000).projections + np.log(PASSED)
    assert np.abs(error[measured]).mean() < 0.01
    # Taking the clipped pixels for air would lose all of their signal.
    assert np.abs(error[~measured]).sum() < 0.5 * -np.log(PASSED[~measured]).sum()
    assert "thinnest parts are lost" in read(stack, pixel=1.1, flat=65_535).report["warnings"][0]
