"""The shipped network on its own, against exact line integrals and real radiographs."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from analytic import ASYMMETRIC, circle, line_integrals
from cbctmar.errors import InputError
from cbctmar.io.scans import read_scan
from cbctmar.methods import MethodOptions, make_segmenter
from cbctmar.networks.fast_unet import FastUnet, standardised
from cbctmar.scan import Scan
from cbctmar_training.evaluation.metrics import segmentation_scores
from cbctmar_training.evaluation.radiographs import evaluate_radiographs

BALLS = (((10, -12, 5), 3.0, 0.4), ((-20, 5, -10), 5.0, 0.25))


@pytest.fixture(scope="module")
def unet():
    return make_segmenter("unet", MethodOptions())


def views_and_truth(pixel_at_axis=0.5, balls=BALLS, angles=(0, 70)):
    shape = round(70 / pixel_at_axis), round(100 / pixel_at_axis) + 1
    geometry = circle(angles, shape=shape, pixel=1.5 * pixel_at_axis)
    truth = line_integrals(geometry, [(centre, radius, 1) for centre, radius, _ in balls]) > 0.1
    return line_integrals(geometry, (*ASYMMETRIC, *balls)), truth, geometry


def noisy(views, photons):
    counts = np.random.default_rng(0).poisson(photons * np.exp(-views))
    return np.log(photons / np.maximum(counts, 0.5))


@pytest.mark.parametrize("pixel_at_axis", [0.15, 0.4, 1.0])
@pytest.mark.parametrize("photons", [None, 1000])
@pytest.mark.parametrize("with_geometry", [False, True])
def test_finds_balls_at_any_pitch_and_dose(unet, pixel_at_axis, photons, with_geometry):
    views, truth, geometry = views_and_truth(pixel_at_axis)
    scan = Scan(noisy(views, photons) if photons else views, geometry if with_geometry else None)
    assert segmentation_scores(unet.segment(scan), truth)["dice"] > 0.9


@pytest.mark.parametrize("white", [1, 255, 65535])
def test_takes_grey_levels_of_any_depth(unet, white):
    views, truth, _ = views_and_truth()
    assert segmentation_scores(unet.segment(Scan(views / views.max() * white)), truth)["dice"] > 0.9


def test_a_picture_gets_one_answer_from_its_file_and_from_its_grey_levels(unet, tmp_path):
    view = views_and_truth()[0][:1]
    grey = np.uint8(20 + view / view.max() * 200)
    Image.fromarray(grey[0]).save(tmp_path / "picture.png")
    from_file = unet.segment(read_scan(tmp_path / "picture.png", values="display"))
    assert from_file.any()
    for levels in (grey, grey / grey.max()):
        assert (unet.segment(Scan(levels)) != from_file).sum() <= 2  # Rounding may tip an edge pixel.


@pytest.mark.parametrize("head_block", [2, 4])
def test_the_network_treats_a_crop_as_the_same_part_of_a_view(head_block):
    network = FastUnet((16, 16, 16), 16, head_block, replicate_from=2)
    view = 3 * torch.rand(1, 1, 64, 512)
    whole, part = (network(image, torch.zeros(1)) for image in (view, view[..., 128:]))
    assert torch.allclose(whole[..., 256:], part[..., 128:], atol=1e-4)


def test_averaged_looks_make_small_views_and_their_mirror_images_agree():
    unet = make_segmenter("unet", MethodOptions())
    views, _, geometry = views_and_truth(0.8)
    [(_, plain)], [(_, mirrored)] = (unet.logits(Scan(v, geometry)) for v in (views, views[..., ::-1]))
    assert np.allclose(plain, mirrored[..., ::-1], atol=1e-3)


def test_fills_a_large_photon_starved_head(unet):
    views, truth, geometry = views_and_truth(0.17, [((5, 0, 0), 22.0, 0.8)], angles=0)
    assert segmentation_scores(unet.segment(Scan(noisy(views, 2000), geometry)), truth)["dice"] > 0.98


def test_bins_a_very_large_view(unet):
    views, truth, _ = views_and_truth(0.055, angles=0)
    assert segmentation_scores(unet.segment(Scan(views)), truth)["dice"] > 0.9


@given(rows=st.integers(1, 70), columns=st.integers(1, 70), level=st.sampled_from([0, 0.3, 2, 300]))
def test_a_blank_view_of_any_size_has_no_metal(unet, rows, columns, level):
    trace = unet.segment(Scan(np.full((2, rows, columns), level)))
    assert trace.shape == (2, rows, columns)
    assert trace.dtype == bool
    assert not trace.any()


def test_leaves_its_input_alone(unet):
    views = views_and_truth()[0] * 0.1
    kept = views.copy()
    views.flags.writeable = False
    unet.segment(Scan(views))
    assert np.array_equal(views, kept)


def test_ordinary_line_integrals_are_not_rescaled():
    views = torch.from_numpy(views_and_truth()[0][:, None])
    assert torch.equal(standardised(views)[0], views)


@pytest.mark.parametrize("name", ["unet", "auto", "consistency"])
def test_bad_weights_are_refused(name, tmp_path):
    path = tmp_path / "weights.safetensors"
    with pytest.raises(InputError, match="no weights file"):
        make_segmenter(name, MethodOptions(segmenter_weights=path))
    path.write_bytes(b"not weights")
    with pytest.raises(InputError, match="damaged"):
        make_segmenter(name, MethodOptions(segmenter_weights=path))


def test_real_bone_is_left_alone_and_real_hardware_is_noticed(shared_data):
    rows, _ = evaluate_radiographs(shared_data / "radiographs", MethodOptions())
    marked, bone = np.sum([row.ratios["bone_marked_percent"] for row in rows if row.ratios], axis=0)
    assert marked / bone < 0.1
    assert sum(row.scores["marked_percent"] > 0.2 for row in rows if row.group == "hardware") >= 27
