import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

import cbctmar
from analytic import BONE, MU_WATER, WATER, circle, line_integrals
from cbctmar.networks.weights import SHIPPED
from cbctmar.volume_only import pipeline
from cbctmar.volume_only.grey_levels import GreyLevels
from cbctmar.volume_only.search import Unseen

GEOMETRY = circle(np.arange(0, 360, 1.5), shape=(100, 180), pixel=0.9)


def reconstructed(views):
    scan = cbctmar.Scan(views, GEOMETRY, mu_water=MU_WATER)
    return sitk.GetArrayFromImage(cbctmar.reconstruct(scan, voxel=0.6, size=(170, 170, 80)))


@pytest.fixture(scope="module")
def volumes():
    """With metal and without, both clipped to 12 bits."""
    tissue = line_integrals(GEOMETRY, [WATER, BONE])
    metal = line_integrals(GEOMETRY, [((9, -6, 6), 4, 0.5), ((-14, 4, 6), 3.5, 0.5)])
    hardened = -np.log(0.7 * np.exp(-1.3 * metal) + 0.3 * np.exp(-0.4 * metal))
    return [np.rint(reconstructed(v).clip(-1024, 3071)).astype(np.int16) for v in (tissue + hardened, tissue)]


def image_of(array, spacing=(0.6, 0.6, 0.6)):
    image = sitk.GetImageFromArray(array)
    image.SetSpacing(spacing)
    return image


def corrected(image, **keywords):
    return sitk.GetArrayFromImage(cbctmar.correct_volume(image, **keywords).volume)


def error_left(after, before, truth):
    tissue = (truth > -500) & (before < 3000)
    return np.abs(after - truth)[tissue].mean() / np.abs(before - truth)[tissue].mean()


def test_half_the_error_goes_and_the_metal_the_grid_and_far_slices_stay(volumes):
    before, truth = volumes
    image = image_of(before)
    image.SetDirection(Rotation.from_euler("xz", [12, 30], degrees=True).as_matrix().ravel())
    image.SetOrigin((5, 6, 7))
    result = cbctmar.correct_volume(image)
    after = sitk.GetArrayFromImage(result.volume)
    assert error_left(after, before, truth) < 0.5
    assert after.dtype == np.int16 and np.array_equal(after[:15], before[:15])
    assert (after[48:52, 73:77, 98:102] == 3071).all()
    assert sitk.GetArrayViewFromImage(result.metal)[48:52, 73:77, 98:102].all()
    for each in (result.volume, result.metal):
        assert (each.GetOrigin(), each.GetDirection()) == (image.GetOrigin(), image.GetDirection())
    assert np.array_equal(sitk.GetArrayViewFromImage(image), before)


def test_a_metal_free_volume_comes_back_bit_identical(volumes):
    result = cbctmar.correct_volume(image_of(volumes[1]))
    assert np.array_equal(sitk.GetArrayViewFromImage(result.volume), volumes[1])
    assert not result.report["metal_found"]


def test_something_bright_that_casts_no_streaks_is_not_metal(volumes):
    tooth = np.minimum(np.where(volumes[1] > 100, 3.3 * volumes[1], volumes[1]), 3071).astype(np.int16)
    assert (tooth == 3071).sum() > 1000
    assert np.array_equal(corrected(image_of(tooth)), tooth)


def test_grey_values_that_are_not_hu(volumes):
    before, truth = volumes
    grey = np.rint((before + 1024.0) * 0.4).astype(np.uint16)
    assert GreyLevels.of(grey).water == pytest.approx(409.6, abs=15)
    assert error_left(corrected(image_of(grey)) / 0.4 - 1024, before, truth) < 0.55


def test_padding_is_kept_and_does_not_streak(volumes):
    before, truth = volumes
    outside = np.broadcast_to(np.hypot(*np.ogrid[-85:85, -85:85]) > 82, before.shape)
    after = corrected(image_of(np.where(outside, np.int16(-3024), before)))
    assert (after[outside] == -3024).all()
    assert error_left(after, before, truth) < 0.5


def test_coronal_slices_and_thick_ones(volumes):
    before = volumes[0]
    coronal = sitk.PermuteAxes(image_of(before), [0, 2, 1])
    assert np.array_equal(corrected(coronal).swapaxes(0, 1), corrected(image_of(before)))
    thick, true = (each.reshape(20, 4, 170, 170).mean(axis=1, dtype=np.float32) for each in volumes)
    assert error_left(corrected(image_of(thick, (0.6, 0.6, 2.4))), thick, true) < 0.7


def test_a_given_mask_replaces_the_search_wherever_it_lies(volumes):
    before, truth = volumes
    image, bright = image_of(before), before == 3071
    whole = cbctmar.correct_volume(image, given_metal=bright)
    after = sitk.GetArrayFromImage(whole.volume)
    assert error_left(after, before, truth) < 0.5
    assert np.array_equal(sitk.GetArrayViewFromImage(whole.metal), bright)
    # Slicer saves a segment cropped to its extent, and perhaps with other axes.
    segment = sitk.Flip(image_of(bright * np.uint8(3))[40:130, 50:120, 30:70], (True, False, True))
    assert np.array_equal(corrected(image, given_metal=segment), after)
    assert np.array_equal(corrected(image, given_metal=np.zeros_like(bright)), before)


def test_a_mask_on_sound_bone_does_next_to_nothing(volumes):
    truth = volumes[1]
    change = corrected(image_of(truth), given_metal=truth > 500) - truth
    assert np.abs(change[truth > -500]).mean() < 3


def test_streaks_are_removed_from_a_source_outside_the_volume_once_it_is_located(volumes, monkeypatch):
    places = np.argwhere(volumes[0] == 3071) - (0, 100, 0)
    monkeypatch.setattr(pipeline, "find_unseen", lambda *_: Unseen(places))
    before, truth = (each[:, 100:] for each in volumes)
    assert before.max() < 2000
    result = cbctmar.correct_volume(image_of(before))
    assert result.report["metal_outside"] and result.report["metal_mm3"] == 0
    assert error_left(sitk.GetArrayFromImage(result.volume), before, truth) < 1


def test_a_solid_hip_head_stays_solid():
    geometry = circle(np.arange(0, 360, 1.0), shape=(24, 180), pixel=0.9)
    head = line_integrals(geometry, [((5, 0, 0), 20, 0.4)])
    signal = np.exp(-line_integrals(geometry, [WATER])) * (
        0.7 * np.exp(-1.3 * head) + 0.3 * np.exp(-0.4 * head)
    )
    scan = cbctmar.Scan(-np.log(signal + 0.004).astype(np.float32), geometry, mu_water=MU_WATER)
    image = sitk.Clamp(cbctmar.reconstruct(scan, voxel=0.7, size=(150, 150, 9)), sitk.sitkInt16, -1024, 3071)
    result = cbctmar.correct_volume(image)
    core = np.hypot(*np.ogrid[-74.5:75, -81.6:68]) < 18 / 0.7
    assert sitk.GetArrayViewFromImage(result.metal)[4, core].all()
    assert np.array_equal(
        sitk.GetArrayViewFromImage(result.volume)[4, core], sitk.GetArrayViewFromImage(image)[4, core]
    )


@pytest.mark.parametrize("shape", [(1, 40, 33), (3, 1, 9), (2, 7, 130)])
def test_odd_and_tiny_volumes_keep_their_metal(shape):
    values = np.random.default_rng(0).normal(0, 20, shape).astype(np.float32)
    values[..., :2] = -1000
    values[0, shape[1] // 2, 5] = 9000
    values[-1, -1, -1] = np.nan
    after = corrected(image_of(values), threshold=4000)
    assert after[0, shape[1] // 2, 5] == 9000
    assert np.array_equal(np.isnan(after), np.isnan(values))
    assert corrected(image_of(values)).shape == shape
    assert not corrected(image_of(np.zeros(shape, np.int16))).any()


def test_weights_of_the_former_volume_cleaner_name_the_upgrade_step(volumes):
    options = cbctmar.MethodOptions(inpainter_weights=SHIPPED / "prior.safetensors")
    with pytest.raises(cbctmar.InputError, match="train volume-only"):
        cbctmar.correct_volume(image_of(volumes[0]), options=options)


def test_bad_masks_name_their_cause(volumes):
    image, bright = image_of(volumes[0]), (volumes[0] == 3071).astype(np.uint8)
    elsewhere = image_of(bright)
    elsewhere.SetOrigin((500, 0, 0))
    for cause, mask in (("grey values", image), ("another scan", elsewhere), ("shape", bright[1:])):
        with pytest.raises(cbctmar.InputError, match=cause):
            cbctmar.correct_volume(image, given_metal=mask)
    with pytest.raises(cbctmar.InputError, match="not both"):
        cbctmar.correct_volume(image, given_metal=bright, threshold=3000)


def test_bad_input_names_its_cause(volumes):
    with pytest.raises(cbctmar.InputError, match="soft tissue"):
        cbctmar.correct_volume(image_of(volumes[0]), threshold=50)
    with pytest.raises(cbctmar.InputError, match="three dimensions"):
        cbctmar.correct_volume(sitk.GetImageFromArray(volumes[0][0]))
    with pytest.raises(cbctmar.InputError, match="correct"):
        cbctmar.correct_volume(image_of(line_integrals(GEOMETRY[:20])))
