import numpy as np
import pytest
import SimpleITK as sitk

import analytic
from cbctmar import Cancelled, InputError, reconstruct


@pytest.mark.parametrize("scale", [0.05, 0.3, 0.55, 1, 3])
@pytest.mark.parametrize(
    "kind", ["uint16", "int16", "wrapped", "float counts", "percent", "transmission", "logged"]
)
def test_every_kind_of_value_gives_the_same_line_integrals(read, truth, kind, scale):
    integrals = truth.projections * np.float32(scale)
    passed = np.exp(-integrals)
    stack = {
        "uint16": np.round(60_000 * passed).astype(np.uint16),
        "int16": np.round(30_000 * passed).astype(np.int16),
        "wrapped": np.round(33_500 * passed).astype(np.uint16).view(np.int16),
        "float counts": 1234.5 * passed,
        "percent": 100 * passed,
        "transmission": passed,
        "logged": integrals,
    }[kind]
    assert np.abs(read(stack, geometry=truth.geometry).projections - integrals).max() < 0.005


@pytest.mark.parametrize("air", [0.04, 0.4, 3, 12, 60])
@pytest.mark.parametrize("blades", [False, True])
def test_counts_on_a_small_scale_are_counts(read, truth, air, blades):
    integrals, inside = collimated(truth.projections, blades)
    scan = read(np.float32(air) * np.exp(-integrals), geometry=truth.geometry)
    assert scan.report["values"] == "counts"
    assert np.abs(scan.projections - integrals)[inside].mean() < 0.02


def collimated(integrals, blades):
    """Noisy line integrals, behind blades or not, and the part within them."""
    inside = np.s_[:, 6:-6, 3:-3]
    shadow = np.full_like(integrals, 5 * blades)
    shadow[inside] = 0
    counts = np.random.default_rng(0).poisson(50_000 * np.exp(-integrals - shadow))
    return -np.log(counts / 50_000).astype(np.float32), inside


def test_bright_blades_do_not_make_line_integrals_pass_for_counts(read, truth):
    integrals, _ = collimated(truth.projections + np.float32(0.05), blades=True)
    assert np.array_equal(read(integrals, geometry=truth.geometry).projections, integrals)


@pytest.mark.parametrize("air", [10, 60])
def test_small_counts_with_no_air_in_sight_are_counts(read, air):
    geometry = analytic.circle(np.arange(0, 360, 6), shape=(24, 96), pixel=0.9)
    integrals = analytic.line_integrals(geometry)
    scan = read(air * np.exp(-integrals), geometry=geometry)
    assert np.ptp(scan.projections - integrals) < 0.01 and "No view shows air" in scan.report["warnings"][0]


@pytest.mark.parametrize("sight", ["air", "blades", "no air"])
def test_line_integrals_scaled_to_integers_are_never_taken_for_counts(read, truth, sight):
    geometry = analytic.circle(np.arange(0, 360, 6), shape=(24, 96), pixel=0.9)
    if sight == "no air":
        integrals = analytic.line_integrals(geometry)
    else:
        geometry, integrals = truth.geometry, collimated(truth.projections, sight == "blades")[0]
    with pytest.raises(InputError, match="--values line-integrals"):
        read(np.round(1000 * integrals.clip(0)).astype(np.uint16), geometry=geometry)


@pytest.mark.parametrize("scale", [100, 10_000])
@pytest.mark.parametrize("stated", [{}, {"kv": 90}, {"mu_water": 0.02}])
def test_scaled_line_integrals_give_the_same_hu(read, truth, scale, stated):
    def hu(scan):
        return sitk.GetArrayFromImage(reconstruct(scan, voxel=4))

    stack = np.round(scale * truth.projections).astype(np.uint16)
    scan = read(stack, geometry=truth.geometry, values="line-integrals", **stated)
    assert 0.7 < scan.report["divided_by"] / scale < 1.4 and "scaled" in scan.report["warnings"][0]
    assert np.abs(hu(scan) - hu(truth)).mean() < 5


def test_water_stated_in_the_views_own_unit_keeps_them_as_they_are(read, truth):
    stack = np.round(100 * truth.projections)
    scan = read(stack, geometry=truth.geometry, values="line-integrals", mu_water=2)
    assert np.array_equal(scan.projections, stack) and scan.mu_water == 2


def test_a_logarithm_of_the_wrong_sign_is_refused(read, truth):
    with pytest.raises(InputError, match="sign"):
        read(-truth.projections)


def test_flat_and_dark_fields(read, truth, tmp_path):
    rng = np.random.default_rng(0)
    dark = rng.uniform(500, 900, truth.geometry.shape)
    gain = rng.uniform(15_000, 25_000, truth.geometry.shape)
    gain[10:14, 30:34] = gain[:, 50] = 0
    np.save(tmp_path / "flats.npy", [dark + gain + 5, dark + gain - 5])
    stack = np.round(dark + gain * np.exp(-truth.projections)).astype(np.uint16)
    scan = read(stack, flat=tmp_path / "flats.npy", dark=dark)
    error = np.abs(scan.projections - truth.projections)
    assert error[:, gain > 0].max() < 0.001 and error[:, gain == 0].mean() < 0.02
    assert scan.report["dead_pixels"] == 16 + 56
    with pytest.raises(InputError, match="swapped"):
        read(stack, flat=dark, dark=dark + gain)
    with pytest.raises(InputError, match="flat field is 71 x 56"):
        read(stack, flat=gain[:, 1:])


@pytest.mark.parametrize("photons", [400, 30_000])
def test_each_views_air_level_follows_the_drift_without_bias(read, photons):
    geometry = analytic.circle(np.arange(0, 360, 18), shape=(144, 192), pixel=1)
    integrals, rng = analytic.line_integrals(geometry), np.random.default_rng(0)
    level = photons * rng.uniform(0.85, 1.15, (20, 1, 1))
    scan = read(rng.poisson(level * np.exp(-integrals)).astype(np.uint16), geometry=geometry)
    assert np.abs(np.median(scan.projections - integrals, axis=(1, 2))).max() < 0.005


def test_anatomy_over_the_whole_detector_is_not_taken_for_air(read):
    geometry = analytic.circle(np.arange(0, 360, 6), shape=(24, 96), pixel=0.9)
    integrals = analytic.line_integrals(geometry)
    stack = np.round(30_000 * np.exp(-integrals)).astype(np.uint16)
    scan = read(stack, geometry=geometry)
    error = scan.projections - integrals
    assert integrals.min() > 0.8 and np.ptp(error) < 0.01 and abs(error.mean()) < integrals.min()
    assert "No view shows air" in scan.report["warnings"][0]
    assert np.abs(read(stack, geometry=geometry, flat=30_000).projections - integrals).max() < 0.001


@pytest.mark.parametrize("kind", ["zero", "under dark", "transmission", "infinite"])
def test_nothing_behind_metal_means_opaque(read, truth, counts, kind):
    metal = analytic.line_integrals(truth.geometry, [((-15, 5, 0), 5, 1)]) > 0
    stack, keywords = {
        "zero": (np.where(metal, 0, counts), {}),
        "under dark": (np.where(metal, 60, counts + 100), {"dark": 100}),
        "transmission": (np.where(metal, 0, counts / 30_000), {}),
        "infinite": (np.where(metal, np.inf, truth.projections), {}),
    }[kind]
    views = read(stack, **keywords).projections
    assert np.isfinite(views).all() and views[metal].min() > 9
    assert np.abs(views - truth.projections)[~metal].max() < 0.002


def test_dead_and_hot_pixels_are_filled(read, truth, counts):
    stack = counts.copy()
    stack[:, 25, 25] = stack[:, :, 44] = stack[:, 30:33, 20:23] = stack[:, 28, 36] = 0
    stack[:, 22, 50] = stack[:, 3, 3] = 65_535
    error = np.abs(read(stack).projections - truth.projections)
    assert error[stack == counts].max() < 0.002 and error[stack != counts].mean() < 0.02 and error.max() < 0.3


@pytest.mark.parametrize("logged", [False, True])
def test_nan_is_filled_and_nothing_else_changes(read, truth, counts, logged):
    stack = truth.projections.copy() if logged else counts.astype(np.float32)
    stack[5, 25:27, 30] = stack[:, 31, 40] = np.nan
    scan = read(stack)
    error = np.abs(scan.projections - truth.projections)
    assert error.max() < 0.1 and error[np.isfinite(stack)].max() <= (0 if logged else 0.002)
    assert "62 values" in scan.report["warnings"][0]


@pytest.mark.parametrize(("columns", "depth"), [(1, 0.15), (1, 2), (2, 1), (4, 30)])
def test_rings_go_but_a_wire_on_the_axis_stays(read, columns, depth):
    geometry = analytic.circle(np.arange(0, 360, 6), shape=(96, 128))
    integrals, rng = analytic.line_integrals(geometry), np.random.default_rng(0)
    wire = np.s_[:, 30:70, 64 - columns // 2 : 65 + (columns - 1) // 2]
    integrals[wire] += depth
    gain = 1 + rng.normal(0, 0.02, geometry.shape)
    stack = rng.poisson(40_000 * gain * np.exp(-integrals)).astype(np.uint16)
    left, kept = (read(stack, geometry=geometry, rings=rings).projections for rings in (None, False))
    away = np.s_[:, :, :55]
    assert (left - integrals)[away].mean(axis=0).std() < 0.65 * (kept - integrals)[away].mean(axis=0).std()
    assert np.abs(left[wire] - kept[wire]).max() < 0.05
    assert kept[wire].mean(axis=0).min() > min(integrals[wire].mean(axis=0).min(), 9) - 0.08


def test_the_wall_of_a_tube_around_the_axis_is_no_defect(read, truth):
    shell = [((0, 0, 0), 30, 0.3), ((0, 0, 0), 28, -0.3)]
    integrals = analytic.line_integrals(truth.geometry, shell)
    scan = read(1e6 * np.exp(-integrals), geometry=truth.geometry)
    assert np.abs(scan.projections - integrals).max() < 0.001


def test_reading_can_be_cancelled(read, counts):
    def cancel(step, fraction):
        raise Cancelled

    with pytest.raises(Cancelled):
        read(counts, progress=cancel)
