import json
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

import cbctmar
from analytic import ASYMMETRIC, MU_WATER, circle, line_integrals, mean_near, scan_of
from cbctmar.images import grid_of
from cbctmar.inpainting.noise import add_matching_noise
from cbctmar.segmentation.margin import with_margin

GEOMETRY = circle(np.arange(0, 360, 2.5), shape=(64, 144), pixel=1.0)
BALLS = [((10, 6, 4), 3.5, 0.5), ((-12, -4, 4), 3.0, 0.5)]
BETWEEN = (-1, 1, 4)
CLASSICAL = {"segmenter": "cmar", "inpainter": "nmar"}


@pytest.fixture(scope="module")
def clean():
    return scan_of(GEOMETRY)


@pytest.fixture(scope="module")
def metal():
    return line_integrals(GEOMETRY, BALLS)


@pytest.fixture(scope="module")
def scan(clean, metal):
    """Two steel balls under a beam of two energies, so that it hardens."""
    hardened = -np.log(0.7 * np.exp(-1.3 * metal) + 0.3 * np.exp(-0.4 * metal))
    return replace(clean, projections=clean.projections + np.where(metal > 0, hardened, 0))


def array(image):
    return sitk.GetArrayFromImage(image)


@pytest.mark.parametrize("methods", [CLASSICAL, {"segmenter": "cmar", "inpainter": "interpolation"}, {}])
def test_the_dark_band_goes_and_the_metal_returns_at_its_true_size(scan, methods):
    measured = scan.projections.copy()
    result = cbctmar.correct(scan, **methods)
    assert mean_near(result.uncorrected, BETWEEN) < -300
    assert abs(mean_near(result.volume, BETWEEN)) < 0.25 * abs(mean_near(result.uncorrected, BETWEEN))
    unhardened = 1000 * BALLS[0][2] * (0.7 * 1.3 + 0.3 * 0.4) / MU_WATER
    assert (
        0.95 * mean_near(result.uncorrected, BALLS[0][0]) < mean_near(result.volume, BALLS[0][0]) < unhardened
    )
    assert result.report["metal_mm3"] == pytest.approx(sum(4.19 * r**3 for _, r, _ in BALLS), rel=0.2)
    assert mean_near(result.metal, BALLS[1][0]) == 1
    assert np.array_equal(scan.projections, measured)
    assert json.loads(json.dumps(result.report))["metal_found"]


@pytest.mark.parametrize("methods", [CLASSICAL, {}])
def test_no_metal_gives_exactly_the_plain_reconstruction(clean, methods):
    result = cbctmar.correct(clean, **methods)
    assert np.array_equal(array(result.volume), array(cbctmar.reconstruct(clean)))
    assert "No metal" in result.report["warnings"][0]
    assert not result.trace.any() and not array(result.metal).any()


def test_cmar_covers_every_pixel_that_metal_touches(scan, metal):
    trace = cbctmar.segment(scan, segmenter="cmar")
    assert trace[metal > 0].all()
    assert not trace[~with_margin(metal > 0, 2)].any()


def test_an_enlarged_grid_finds_metal_outside_the_field(clean):
    outside = line_integrals(GEOMETRY, [((0, 56, 0), 4, 0.8)])
    scan = replace(clean, projections=clean.projections + outside)
    found = [
        cbctmar.segment(scan, segmenter="cmar", options=cbctmar.MethodOptions(enlarge=times))[
            outside > 0
        ].mean()
        for times in (1, 1.5)
    ]
    assert found[0] < 0.1 and found[1] > 0.95


def test_priors_beat_interpolation_and_only_the_trace_changes(scan, clean, metal):
    trace, errors = with_margin(metal > 0, 1), {}
    for name in ("interpolation", "nmar", "auto"):
        filled = cbctmar.inpaint(scan, trace, inpainter=name)
        assert np.array_equal(filled[~trace], scan.projections[~trace])
        errors[name] = np.abs(filled - clean.projections)[trace].mean()
    assert max(errors["nmar"], errors["auto"]) < 0.9 * errors["interpolation"]


def test_the_learned_fill_works_on_fine_pixels_and_a_horizontal_axis():
    geometry = circle(np.arange(0, 360, 4), shape=(61, 731), pixel=0.2).transposed()
    clean, metal = scan_of(geometry, ASYMMETRIC), line_integrals(geometry, [((14, 4, 0), 2, 0.3)])
    scan, trace = replace(clean, projections=clean.projections + metal), with_margin(metal > 0, 1)
    filled = cbctmar.inpaint(scan, trace)
    assert np.array_equal(filled[~trace], scan.projections[~trace])
    assert np.abs(filled - clean.projections)[trace].mean() < 0.02


def test_the_default_margin_covers_a_trace_one_pixel_too_thin(scan, metal):
    thin = ndimage.binary_erosion(metal > 0, np.ones((1, 3, 3)))
    covered, bare = (cbctmar.correct(scan, trace=thin, inpainter="nmar", margin=m).volume for m in (None, 0))
    assert abs(mean_near(covered, BETWEEN)) < 60 < abs(mean_near(bare, BETWEEN))


def test_frequency_split_brings_back_detail_that_the_trace_hid(clean, metal, monkeypatch):
    for step in ("restore_views", "put_back"):  # Either would bring the speck back itself.
        monkeypatch.setattr(f"cbctmar.correction.{step}", lambda *_: None)
    balls = sitk.GetArrayFromImage(cbctmar.reconstruct(replace(clean, projections=metal))) > 10_000
    speck = ((14.5, 6, 4), 0.8, 2 * MU_WATER)
    scan = replace(clean, projections=clean.projections + line_integrals(GEOMETRY, [speck]) + 0.2 * metal)
    plain, split = (
        cbctmar.correct(
            scan, given_metal=balls, margin=3, inpainter="interpolation", frequency_split=on
        ).volume
        for on in (False, True)
    )
    assert mean_near(split, speck[0], 0.7) > mean_near(plain, speck[0], 0.7) + 100
    assert mean_near(split, (0, -30, 4)) == mean_near(plain, (0, -30, 4))
    assert grid_of(split) == grid_of(plain)


def test_matched_noise_has_the_level_of_the_photons():
    truth = np.broadcast_to(np.linspace(1, 3, 90, dtype=np.float32), (20, 70, 90))
    measured = -np.log(np.random.default_rng(0).poisson(5000 * np.exp(-truth)) / 5000)
    trace = np.zeros(truth.shape, bool)
    trace[:, 25:45, 30:60] = True
    filled = np.where(trace, truth, measured).astype(np.float32)
    add_matching_noise(filled, trace)
    assert (filled - truth)[trace].std() == pytest.approx((measured - truth)[trace].std(), rel=0.1)
    assert np.array_equal(filled[~trace], measured[~trace].astype(np.float32))


def test_a_callback_sees_progress_and_can_cancel(scan):
    def progress(step, fraction):
        assert 0 <= fraction <= 1
        if step == "Reconstructing":
            raise cbctmar.Cancelled

    with pytest.raises(cbctmar.Cancelled):
        cbctmar.correct(scan, progress=progress, **CLASSICAL)


def test_a_trace_that_does_not_fit_is_refused(scan):
    with pytest.raises(cbctmar.InputError, match="but the scan is"):
        cbctmar.correct(scan, trace=np.zeros((3, 4, 5), bool))
    with pytest.raises(cbctmar.InputError, match="whole view"):
        cbctmar.inpaint(scan, np.ones(scan.projections.shape, bool))


@pytest.mark.parametrize("roll", [0, 3])
def test_the_volume_is_the_reconstruction_of_the_filled_views(roll, monkeypatch):
    monkeypatch.setattr("cbctmar.correction.restore_views", lambda *_: None)
    geometry = GEOMETRY.rolled(roll)
    scan, trace = scan_of(geometry, [*ASYMMETRIC, *BALLS]), line_integrals(geometry, BALLS) > 0
    result = cbctmar.correct(scan, trace=trace, margin=0, inpainter="interpolation")
    filled = replace(scan, projections=cbctmar.inpaint(scan, trace, inpainter="interpolation"))
    tissue = ~ndimage.binary_dilation(array(result.metal), np.ones((5, 5, 5)))
    assert np.abs(array(result.volume) - array(cbctmar.reconstruct(filled)))[tissue].max() < 1


def test_metal_smaller_than_the_voxels_does_not_vanish(scan, metal):
    result = cbctmar.correct(scan, trace=metal > 0, inpainter="interpolation", voxel=6)
    assert all(mean_near(result.metal, centre, 6) > 0 for centre, _, _ in BALLS)
