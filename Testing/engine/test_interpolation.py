import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from cbctmar.inpainting.interpolation import interpolate
from cbctmar.segmentation.classical.metal_volume import grow_metal
from cbctmar.segmentation.margin import with_margin


def test_a_harmonic_image_is_recovered_across_a_wide_hole():
    y, x = np.mgrid[-1:1:0.01, -1:1.3:0.01]
    image = (x**2 - y**2 + x + 2).astype(np.float32)[None]
    hole = (np.hypot(x - 0.1, y) < 0.7)[None]
    assert np.abs(interpolate(np.where(hole, 9, image), hole) - image).max() < 0.02


@given(st.integers(0, 2**32))
def test_the_fill_stays_in_range_and_nothing_else_changes(seed):
    rng = np.random.default_rng(seed)
    views = rng.random((2, *rng.integers(2, 40, 2)), np.float32)
    trace = ndimage.uniform_filter(rng.random(views.shape), 4) > 0.5
    trace[:, 0, 0] = False
    filled = interpolate(np.where(trace, 50, views), trace)
    assert np.array_equal(filled[~trace], views[~trace])
    assert filled.min() > -0.01 and filled.max() < 1.01


@given(st.integers(0, 2**32), st.integers(0, 3))
def test_the_margin_is_a_square_dilation(seed, pixels):
    trace = np.random.default_rng(seed).random((3, 17, 21)) > 0.99
    side = 2 * pixels + 1
    assert np.array_equal(
        with_margin(trace, pixels), ndimage.binary_dilation(trace, np.ones((1, side, side)))
    )


def test_metal_grows_from_seeds_only():
    hu = np.array([[[0, 3500, 8000, 3500, 0, 3500, 6900, 0]]])
    assert grow_metal(hu, 7000, 3000).ravel().tolist() == [0, 1, 1, 1, 0, 0, 0, 0]
