import numpy as np
import pytest
import SimpleITK as sitk

from cbctmar.errors import InputError
from cbctmar.io.picture import Framing, comparison
from cbctmar.result import Result


def result(orientation="LPS", *, metal=True):
    """Metal at the patient's front left, low down, and a streak beside it in that slice alone."""
    after = np.zeros((20, 40, 40), np.float32)
    after[3, 8:12, 28:32] = 9000 * metal
    before = after.copy()
    before[3, 8:12, 10:28] = -400 * metal
    images = [sitk.GetImageFromArray(array) for array in (after, before, (after > 0).astype(np.uint8))]
    for image in images:
        image.SetSpacing((1, 1, 2))
    return Result(*(sitk.DICOMOrient(image, orientation) for image in images), None, {})


def test_the_planes_go_through_the_metal_and_face_the_radiologists_way():
    picture = np.asarray(comparison(result())).astype(int)
    (before, after, difference), (_, coronal, _) = (
        np.array_split(row, 3, axis=1) for row in np.array_split(picture[30:], 2)
    )
    assert after[105, 320].min() == 255 and after[105, 110].max() < 100
    assert before[105, 200, 0] < after[105, 200, 0] and difference[105, 200, 0] > difference[105, 200, 2] + 50
    assert coronal[345, 320].min() > 200 and coronal[75, 320].max() < 100


@pytest.mark.parametrize("orientation", ["RAS", "SPL", "AIR"])
def test_the_order_of_the_voxels_does_not_matter(orientation):
    assert comparison(result(orientation)) == comparison(result())


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 50, 2), (2, 3, 50)])
def test_metal_in_the_corner_of_a_thin_volume(shape):
    mask = np.zeros(shape, np.uint8)
    mask[-1, -1, -1] = 1
    volume = sitk.GetImageFromArray(mask * np.float32(9000))
    assert np.asarray(comparison(Result(volume, volume, sitk.GetImageFromArray(mask), None, {}))).max() == 255


def test_without_metal_before_and_after_are_equal():
    picture = np.asarray(comparison(result(metal=False)))[30:]
    np.testing.assert_array_equal(picture[:, 6:426], picture[:, 432:852])


@pytest.mark.parametrize("orientation", ["LPS", "AIR"])
def test_a_position_and_a_window_choose_what_is_seen(orientation):
    def after(position):
        return np.asarray(comparison(result(orientation), Framing((-100, 300), position)))[30:, 432:852]

    through, above = after((0, 9, 6)), after((0, 9, 30))
    assert through[105, 320].min() > 250 and through[426 + 345, 320].min() > 250
    assert tuple(above[105, 320]) == (63, 63, 63) and above[426 + 345, 320].min() > 250
    with pytest.raises(InputError, match="outside the volume"):
        after((0, 9, 99))


def test_the_scale_bar_is_true():
    corner = np.asarray(comparison(result())).astype(int)[30 + 413, 216:426]
    assert np.count_nonzero(corner[:, 0] > corner[:, 2] + 100) == 420 * 10 / 40  # 10 mm of 40


def test_motion_is_plotted_only_if_it_was_corrected():
    moved, still = result(), result()
    still.report["motion"] = {"corrected": False}
    shifts = np.outer(np.linspace(-2, 2, 50), (1, 0, 0))
    moved.report["motion"] = {
        "corrected": True,
        "shift_mm": shifts.tolist(),
        "turn_deg": (0 * shifts).tolist(),
    }
    assert comparison(still) == comparison(result())
    plot = np.asarray(comparison(moved)).astype(int)[comparison(still).height + 30 :, :640]
    y, x = np.nonzero(plot[..., 0] > plot[..., 2] + 100)
    assert np.corrcoef(x, -y)[0, 1] > 0.99
