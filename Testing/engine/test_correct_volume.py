import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

import cbctmar
from analytic import BONE, MU_WATER, WATER, circle, line_integrals
from cbctmar.preprocessing.grey_levels import GreyLevels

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


def test_bad_input_names_its_cause(volumes):
    with pytest.raises(cbctmar.InputError, match="soft tissue"):
        cbctmar.correct_volume(image_of(volumes[0]), threshold=50)
    with pytest.raises(cbctmar.InputError, match="three dimensions"):
        cbctmar.correct_volume(sitk.GetImageFromArray(volumes[0][0]))
    with pytest.raises(cbctmar.InputError, match="correct"):
        cbctmar.correct_volume(image_of(line_integrals(GEOMETRY[:20])))
