"""The shipped network's training data."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from cbctmar.errors import InputError
from cbctmar_training.simulation import silhouettes
from cbctmar_training.simulation.backdrop import Backdrop, blurred, rotation, warped
from cbctmar_training.simulation.constructs import CONSTRUCTS
from cbctmar_training.simulation.overlay import over_radiograph
from cbctmar_training.simulation.radiographs import is_held_out, radiograph_files, read_radiograph
from cbctmar_training.simulation.sketch import Sketch
from cbctmar_training.training.composites import Composer, SimulatedView
from cbctmar_training.training.fast_segmenter import METAL, UNKNOWN, FastSegmenterTask, recipe
from cbctmar_training.training.task import Sources

POSE = silhouettes.Pose((200, 200), 0.25, 99.3, 100.4, 0.6)
IMAGE = ndimage.gaussian_filter(np.random.default_rng(0).random((90, 70), np.float32), 2)


@given(tilt=st.floats(0, 1.5), bore=st.floats(0, 0.7))
def test_a_rods_paths_add_up_to_its_volume_at_any_tilt(tilt, bore):
    volume = silhouettes.rod(POSE, 4, 30, tilt=tilt, bore=bore).sum() * POSE.pixel_mm**2
    assert volume == pytest.approx(np.pi * 16 * (1 - bore**2) * 30, rel=0.02)


@given(radius=st.floats(0.1, 4), hollow=st.sampled_from([0, 0.5]))
def test_a_tubes_paths_add_up_to_its_volume_even_if_it_is_thinner_than_a_pixel(radius, hollow):
    sketch = Sketch(POSE)
    sketch.tube([(-15, 2), (0, 2), (15, 2)], radius, bore=hollow * radius)
    ends = 0 if hollow else 4 / 3 * radius
    volume = np.pi * radius**2 * (1 - hollow**2) * (30 + ends)
    assert sketch.path_mm.sum() * POSE.pixel_mm**2 == pytest.approx(volume, rel=0.04)
    assert np.average(POSE.axes[1], weights=sketch.path_mm) == pytest.approx(2, abs=0.02)


def test_a_hole_is_round():
    sketch = Sketch(POSE)
    sketch.strip([(-10, 0), (10, 0)], 6, 3)
    whole = sketch.path_mm.sum()
    sketch.hole([(2, 1), (2, 1)], 3)
    assert (whole - sketch.path_mm.sum()) * POSE.pixel_mm**2 == pytest.approx(np.pi * 9 * 3, rel=0.02)


@pytest.mark.parametrize("construct", CONSTRUCTS)
def test_every_construct_lies_near_its_bone(construct):
    for seed in range(20):
        sketch = Sketch(silhouettes.Pose((200, 200), 0.8, 100, 100, seed))
        construct(np.random.default_rng(seed), sketch, 4.0 + seed / 2)
        assert sketch.path_mm.min() >= 0
        assert 0.2 < sketch.path_mm.max() < 70


def test_a_shaft_is_found_in_the_canal_and_not_on_the_cortex():
    pose = silhouettes.Pose((400, 400), 0.5, 190, 215, 1.0)
    limb = 0.004 * silhouettes.rod(pose.moved(0, 10), 50, 900) + 0.012 * silhouettes.rod(
        pose, 12, 900, bore=0.6
    )
    rows, columns, directions, radii = Backdrop(limb, 0.5).shafts.T
    assert np.abs(pose.axes[1][rows.astype(int), columns.astype(int)]).max() < 2
    assert np.abs(np.sin(directions - pose.angle)).max() < 0.05
    assert radii == pytest.approx(12, abs=1.5)


def test_blur_and_warp_agree_with_scipy():
    expected = ndimage.gaussian_filter(IMAGE, 1.3, mode="nearest", radius=4)
    assert np.allclose(blurred(IMAGE, 1.3), expected, atol=1e-5)
    matrix, offset = 0.8 * rotation(0.5), np.array([30.0, -5.0])
    expected = ndimage.affine_transform(IMAGE, matrix, offset, (64, 48), order=1, mode="mirror")
    assert np.allclose(warped(IMAGE, matrix, offset, 64, 48), expected, atol=1e-3)


@given(seed=st.integers(0, 2**32))
def test_implants_are_laid_along_the_bone(seed):
    bone = Backdrop(silhouettes.rod(POSE, 3, 500), 0.25)
    crop, _, pose = bone.crop(np.random.default_rng(seed), 96, 1.0)
    along, across = pose.axes
    line = (np.abs(across) < 0.2) & (np.abs(along) < 2)
    assert line.sum() < 2 or np.ptp(crop[line]) < 0.5 * bone.image.max()


@given(seed=st.integers(0, 2**32))
def test_an_overlay_brightens_the_metal_and_nothing_far_from_it(seed):
    image, path = np.full(POSE.shape, 0.4, np.float32), silhouettes.rod(POSE, 2, 20)
    shown = over_radiograph(np.random.default_rng(seed), image, path)
    assert shown[path > 2].mean() > 0.405
    assert np.allclose(shown[:10], image[:10], atol=1e-3)


def test_every_kind_of_crop_is_finite_repeatable_and_brighter_on_its_trace():
    path = silhouettes.ellipsoid(silhouettes.Pose(IMAGE.shape, 0.5, 40, 30, 0), 4)
    view = SimulatedView(IMAGE + 0.4 * path, Backdrop(path, 0.5), Backdrop(IMAGE, 0.5))
    composer = Composer([Backdrop(IMAGE, 0.5)], [view])
    assert len(composer.makers) == 6
    for maker in composer.makers:
        crops = [maker(np.random.default_rng(seed), 96) for seed in range(30)]
        assert all(np.isfinite(crop.view).all() and crop.view.shape == (96, 96) for crop in crops)
        assert np.array_equal(maker(np.random.default_rng(3), 96).view, crops[3].view)
        lifts = [c.view[c.trace].mean() - c.view[~c.trace].mean() for c in crops if 0 < c.trace.mean() < 1]
        assert np.mean(np.greater(lifts, 0)) > 0.85


def test_training_sees_neither_hardware_nor_held_out_images(tmp_path):
    for folder in ("hardware", "plain"):
        (tmp_path / folder).mkdir()
        for number in range(12):
            file = tmp_path / folder / f"{number}.png"
            forbidden = folder == "hardware" or is_held_out(file)
            Image.fromarray(np.eye(40 if forbidden else 32, dtype=np.uint8) * 200).save(file)
    used = FastSegmenterTask(Sources(radiographs=[tmp_path])).training.radiographs
    assert 0 < len(used) < 12
    assert {backdrop.image.shape for backdrop in used} == {(32, 32)}
    with pytest.raises(InputError, match="no metal-free"):
        radiograph_files(tmp_path / "hardware")


@pytest.fixture
def task(tmp_path):
    for number in range(6):
        Image.fromarray(np.uint8(255 * IMAGE)).save(tmp_path / f"{number}.png")
    return FastSegmenterTask(Sources(radiographs=[tmp_path]))


@pytest.mark.parametrize("seed", range(8))
def test_a_varied_batch_keeps_its_labels_on_the_metal(task, seed):
    labels = (torch.rand(3, 1, 64, 64) < 0.1).to(torch.uint8)
    views = 1 + 2 * labels.half()
    varied, moved, _ = task.varied([views, labels, torch.zeros(3)], np.random.default_rng(seed))
    assert torch.equal(varied > 2, moved == METAL)
    assert torch.equal(views, 1 + 2 * labels.half())


def test_the_loss_reaches_every_layer_but_no_unknown_pixel(task):
    views, labels, pixel_mm = (part[None] for part in task.example(np.random.default_rng(0)))
    network = recipe("fast-unet").blueprint.build()
    task.loss(network, [views, labels, pixel_mm]).backward()
    assert all(parameter.grad.any() for parameter in network.parameters())
    assert task.loss(network, [views, torch.full_like(labels, UNKNOWN), pixel_mm]) == 0


def test_validation_repeats_itself_in_bfloat16(task, monkeypatch):
    monkeypatch.setattr("cbctmar_training.training.fast_segmenter.VALIDATION_CROPS", 2)
    network = recipe("fast-unet").blueprint.build()
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        assert 0 < task.validate(network) == task.validate(network)


def test_bad_sources_are_named(tmp_path):
    with pytest.raises(InputError, match="needs a data set"):
        FastSegmenterTask(Sources())
    (tmp_path / "cut.png").write_bytes(b"\x89PNG")
    with pytest.raises(InputError, match=r"cut\.png cannot be read"):
        read_radiograph(tmp_path / "cut.png")
