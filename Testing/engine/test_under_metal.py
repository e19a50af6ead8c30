"""The signal under the metal, on balls whose line integrals owe nothing to the projectors."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import cbctmar
from analytic import MU_WATER, WATER, circle, line_integrals, mean_near, scan_of
from cbctmar.grid import Grid
from cbctmar.inpainting.under_metal import evidence
from cbctmar.metal.finding import find_metal
from cbctmar.metal.model import Metal
from cbctmar.metal.networks import Networks
from cbctmar.metal.working import Views
from cbctmar.methods import make_projector
from cbctmar.networks.weights import SHIPPED, Blueprint, save_network, write_tensors
from cbctmar.segmentation.margin import with_margin
from cbctmar.tomography.fdk import fdk

GEOMETRY = circle(np.arange(0, 360, 2), shape=(48, 184), pixel=0.75)
GRID = Grid.of(size=(72, 72, 28), voxel=0.5)
BONE = ((0, 0, 0), 15.0, 0.5 * MU_WATER)
CHAIN = [((x, 0, 0), 2.5, 1.0) for x in (-10, -5, 0, 5, 10)]
HOLLOW = ((0, 5, 0), 1.5, -0.5 * MU_WATER)
PATH_MM = line_integrals(GEOMETRY, CHAIN)
TRACE = with_margin(PATH_MM > 0, 1)


def behind_metal(tissue, mu, scatter=0.0):
    """A beam of two energies, so that it hardens, with an even share of scatter."""
    passed = 0.6 * np.exp(-1.4 * mu * PATH_MM) + 0.4 * np.exp(-0.6 * mu * PATH_MM)
    return (tissue - np.log((1 - scatter) * passed + scatter)).astype(np.float32)


def within(ball, grow=0.0):
    (cx, cy, cz), radius, _ = ball
    x, y, z = GRID.axes()
    return (x - cx) ** 2 + (y - cy) ** 2 + (z - cz) ** 2 <= (radius + grow) ** 2


def evidence_of(measured, fill, metal=None):
    views = Views(torch.tensor(measured), GEOMETRY, MU_WATER, make_projector("cpu"))
    metal = metal or find_metal(views, torch.tensor(PATH_MM > 0), Networks(cbctmar.MethodOptions()))
    return evidence(views, torch.tensor(fill), torch.tensor(TRACE), metal)


@pytest.mark.parametrize(("mu", "scatter"), [(0.15, 0.0), (0.3, 0.05)])
def test_a_hollow_that_the_fill_lacks_is_found_under_any_metal(mu, scatter):
    intact, hollowed = (line_integrals(GEOMETRY, [WATER, BONE, *more]) for more in ([], [HOLLOW]))
    found = []
    for tissue in (intact, hollowed):
        change, trust = evidence_of(behind_metal(tissue, mu, scatter), np.where(TRACE, intact, tissue))
        assert not change[~TRACE].any() and not trust[~TRACE].any()
        volume = fdk(change.numpy(), GEOMETRY, GRID, make_projector("cpu"))
        found.append(volume[within(HOLLOW, -0.4)].mean() / HOLLOW[2])
    assert abs(found[0]) < 0.2
    assert 0.7 < found[1] - found[0] < 1.2


def test_values_that_no_metal_explains_are_not_trusted():
    tissue = line_integrals(GEOMETRY, [WATER])
    noise = np.random.default_rng(0).uniform(0, 10, tissue.shape).astype(np.float32)
    for metal in (None, Metal()):
        change, trust = evidence_of(np.where(TRACE, noise, tissue), tissue, metal)
        assert change.isfinite().all() and trust[TRACE].mean() < 0.05


def test_the_default_fill_keeps_a_hollow_that_interpolation_erases():
    def contrast(inpainter, balls):
        scan = scan_of(GEOMETRY, balls)
        scan = replace(scan, projections=behind_metal(scan.projections, 0.2))
        result = cbctmar.correct(scan, trace=PATH_MM > 0, inpainter=inpainter, voxel=0.5, size=GRID.size)
        return (500 - mean_near(result.volume, HOLLOW[0], 1.1)) / 500

    assert contrast("interpolation", [WATER, BONE, HOLLOW]) < 0.4
    assert contrast("auto", [WATER, BONE, HOLLOW]) > 0.6  # It lies behind metal in every view.
    assert abs(contrast("auto", [WATER, BONE])) < 0.15


def test_a_users_weights_replace_the_network_of_their_kind(tmp_path):
    scan = scan_of(GEOMETRY[::3], [WATER, BONE])
    scan = replace(scan, projections=scan.projections + 0.2 * PATH_MM[::3])

    def filled(weights):
        return cbctmar.inpaint(scan, TRACE[::3], options=cbctmar.MethodOptions(inpainter_weights=weights))

    blueprint = Blueprint("prior-reviser", {"widths": [8, 8]})
    save_network(blueprint.build(), blueprint, tmp_path / "untrained.safetensors")
    shipped = filled(None)
    assert np.array_equal(filled(SHIPPED / "prior-revision.safetensors"), shipped)
    assert np.abs(filled(tmp_path / "untrained.safetensors") - shipped).max() > 0.005
    with pytest.raises(cbctmar.InputError, match="for the segmenter"):
        filled(SHIPPED / "fast-unet.safetensors")
    write_tensors({}, {"architecture": "view-refiner", "config": {}}, tmp_path / "prior-views.safetensors")
    with pytest.raises(cbctmar.InputError, match=r"no longer has.*train prior-revision"):
        filled(tmp_path / "prior-views.safetensors")


@pytest.mark.parametrize("rows", [slice(32, 33), slice(5, 6), slice(0, 0)])
def test_a_sliver_of_trace_with_no_metal_is_filled(rows):
    scan = scan_of(circle(np.arange(0, 360, 6), shape=(33, 257), pixel=0.25), [((0, 0, 0), 18.0, MU_WATER)])
    trace = np.zeros(scan.projections.shape, bool)
    trace[:, rows, 100:110] = True
    filled = cbctmar.inpaint(scan, trace)
    assert np.array_equal(filled[~trace], scan.projections[~trace])
    assert np.abs(filled - scan.projections).max() < 0.03
