"""The six shipped single-view inpainters, as users call them."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cbctmar
from cbctmar.errors import InputError
from cbctmar.geometry import Geometry
from cbctmar.inpainting.interpolation import interpolate
from cbctmar.inpainting.tiles import tile_corners
from cbctmar.inpainting.view_filler import ViewFiller
from cbctmar.methods import MethodOptions, make_inpainter
from cbctmar.networks.runtime import placed
from cbctmar.networks.weights import SHIPPED
from cbctmar.scan import Scan
from cbctmar_training.training.presets import recipe_of

NAMES = ["mpn", "mpn-gated", "vit-cnn", "swin", "swin-se", "swin-ne"]


@cache
def shipped(name):
    return make_inpainter(name, MethodOptions())


def pinned_limb(pixel_mm):
    """A slanted tube of bone in a cylinder of water, in closed form, and two pins across its cortex."""
    z, x = np.mgrid[-45:45:pixel_mm, -70:70:pixel_mm]

    def chord(radius, centre):
        return 2 * np.sqrt(np.maximum(radius**2 - (x - centre - 0.1 * z) ** 2, 0))

    truth = (0.02 * chord(50, 0) + 0.03 * (chord(14, 8) - chord(9, 8))).astype(np.float32)[None]
    trace = ((np.abs(np.abs(z + 0.2 * x) - 14) < 3) & (x > -14) & (x < 60))[None]
    noisy = truth + np.random.default_rng(0).normal(0, 0.01, truth.shape) + 3 * trace
    geometry = Geometry.circle(sod=400, sdd=600, pixel=1.5 * pixel_mm, shape=z.shape, angles_deg=[0])
    return Scan(noisy, geometry), trace, truth


@pytest.mark.parametrize("pixel_mm", [0.2, 0.7])
@pytest.mark.parametrize("name", NAMES)
def test_it_beats_interpolation_and_changes_nothing_else(name, pixel_mm):
    scan, trace, truth = pinned_limb(pixel_mm)
    before = scan.projections.copy()
    filled = shipped(name).inpaint(scan, trace)
    assert np.array_equal(scan.projections, before) and np.array_equal(filled[~trace], before[~trace])
    assert (
        np.abs(filled - truth)[trace].mean() < 0.8 * np.abs(interpolate(before, trace) - truth)[trace].mean()
    )


def test_the_values_under_the_trace_and_the_detectors_layout_do_not_matter():
    scan, trace, _ = pinned_limb(0.7)
    expected = shipped("swin-ne").inpaint(scan, trace)
    blanked = replace(scan, projections=np.where(trace, 0, scan.projections))
    assert np.array_equal(cbctmar.inpaint(blanked, trace, inpainter="swin-ne"), expected)
    sideways = Scan(scan.projections.swapaxes(1, 2), scan.geometry.transposed())
    assert np.array_equal(shipped("swin-ne").inpaint(sideways, trace.swapaxes(1, 2)), expected.swapaxes(1, 2))


@settings(max_examples=12)
@given(rows=st.integers(1, 150), columns=st.integers(2, 420), share=st.sampled_from([0, 0.001, 0.3]))
def test_any_size_and_any_trace_without_a_geometry(rows, columns, share):
    rng = np.random.default_rng([rows, columns])
    views = (2 + 0.02 * rng.standard_normal((2, rows, columns))).astype(np.float32)
    trace = rng.random(views.shape) < share
    trace[1], trace[0, 0, 0], trace[0, -1, -1] = False, False, share > 0
    filled = shipped("swin-ne").inpaint(Scan(views), trace)
    assert np.array_equal(filled[~trace], views[~trace])
    assert np.abs(filled - 2).max() < 0.3


@given(seed=st.integers(0, 1000), rows=st.integers(16, 90), columns=st.integers(16, 90))
def test_tiles_cover_the_trace_and_each_holds_some(seed, rows, columns):
    trace = np.random.default_rng(seed).random((rows, columns)) < 0.002
    covered = np.zeros_like(trace)
    for top, left in tile_corners(trace, 16):
        place = np.s_[top : top + 16, left : left + 16]
        assert trace[place].shape == (16, 16) and trace[place].any()
        covered[place] = True
    assert covered[trace].all()


def test_a_compact_network_starts_as_interpolation():
    scan, trace, _ = pinned_limb(0.7)
    untrained = ViewFiller(
        *(placed(recipe_of(name).blueprint.build()) for name in ("first-guess", "swin-ne-w32"))
    )
    assert np.array_equal(untrained.inpaint(scan, trace), interpolate(scan.projections, trace))


def test_another_inpainters_weights_are_refused():
    with pytest.raises(InputError, match="for the inpainter swin-se, not swin-ne"):
        make_inpainter("swin-ne", MethodOptions(inpainter_weights=SHIPPED / "swin-se.safetensors"))
