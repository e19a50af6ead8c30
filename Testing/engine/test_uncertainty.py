"""The uncertainty against true errors, and a region of interest, on a real CT with simulated streaks."""

import numpy as np
import pytest
import SimpleITK as sitk

import cbctmar
from cbctmar_training.evaluation.hybrids import HYBRIDS
from cbctmar_training.evaluation.metrics import Regions


@pytest.fixture(scope="module")
def hybrid(shared_data, tmp_path_factory):
    case = HYBRIDS["test"]["jaw-filling"].load("jaw-filling", shared_data, tmp_path_factory.mktemp("hybrid"))
    image = sitk.GetImageFromArray(case.streaked)
    image.SetSpacing(case.spacing.tolist())
    return case, cbctmar.correct_volume(image)


def test_the_error_is_mostly_within_the_uncertainty_and_large_errors_lie_where_it_is_high(hybrid):
    case, result = hybrid
    tissue = Regions.of(case.truth.astype(np.float32), case.metal_distance_mm).tissue
    tissue &= case.metal.any(axis=(1, 2))[:, None, None]
    error = np.abs(sitk.GetArrayFromImage(result.volume) - case.truth.astype(float))[tissue]
    stated = sitk.GetArrayFromImage(result.uncertainty)[tissue]
    assert 0.8 < np.mean(error <= stated) < 0.98  # One case strays further from 0.9 than a whole set.
    assert np.mean(stated[error > 200] > np.quantile(stated, 0.85)) > 0.8


def test_the_uncertainty_is_in_hu_whatever_the_grey_scale_and_the_order_of_the_axes(hybrid):
    result = hybrid[1]
    volumes = [sitk.Cast(image, sitk.sitkFloat32) * 2 + 2000 for image in (result.volume, result.uncorrected)]
    turned = [sitk.PermuteAxes(image, (2, 0, 1)) for image in (*volumes, result.metal)]
    other = cbctmar.Result(*turned, None, {"grey_levels": {"air": 0, "water": 2000}})
    usual = cbctmar.Result(result.volume, result.uncorrected, result.metal, None, {})
    expected = sitk.PermuteAxes(usual.uncertainty, (2, 0, 1))
    np.testing.assert_allclose(*map(sitk.GetArrayFromImage, (other.uncertainty, expected)), atol=1)


def test_a_region_beside_the_metal_is_that_part_of_the_whole_correction(hybrid):
    whole = hybrid[1]
    center = np.add(whole.implants[0].center_mm, (25, 0, 0))
    nothing = np.zeros(whole.metal.GetSize()[::-1], bool)  # It speaks only for the region.
    part = cbctmar.correct_volume(whole.uncorrected, region=(*center, 20, 30, 6), given_metal=nothing)
    np.testing.assert_allclose(
        np.multiply(part.volume.GetSize(), part.volume.GetSpacing()), (20, 30, 6), atol=1.5
    )
    expected = sitk.Resample(whole.volume, part.volume, interpolator=sitk.sitkNearestNeighbor)
    after, before, expected = map(sitk.GetArrayFromImage, (part.volume, part.uncorrected, expected))
    assert np.abs(after - expected).mean() < 0.05 * np.abs(before - expected).mean()
    assert part.report["metal_outside"] and not part.implants
    with pytest.raises(cbctmar.InputError, match="holds no voxel"):
        cbctmar.correct_volume(whole.uncorrected, region=(999, 0, 0, 5, 5, 5))
