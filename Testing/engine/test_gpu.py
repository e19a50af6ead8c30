"""A GPU's work against the CPU's: a pretended GPU always, and a real one where there is one."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

import cbctmar
from analytic import circle, line_integrals, scan_of
from cbctmar.arrays import as_numpy, as_tensor
from cbctmar.boxes import bounding_box
from cbctmar.calibration.hounsfield import estimate_water
from cbctmar.grid import Grid
from cbctmar.inpainting import interpolation_gpu
from cbctmar.inpainting.interpolation import interpolate
from cbctmar.methods import make_projector
from cbctmar.networks.weights import load_network
from cbctmar.resampling import coarser, finer
from cbctmar.segmentation.margin import with_margin
from cbctmar.tomography import astra
from cbctmar.tomography.backends import TOLERANCE_HU
from cbctmar.tomography.fdk import fdk
from cbctmar.tomography.shadows import hidden_share, slices_reached
from pretend_gpu import pretend_gpu

CPU = make_projector("cpu")
TURN = np.arange(0, 360, 4)
WOBBLE = Rotation.from_rotvec(np.random.default_rng(0).normal(0, 0.005, (len(TURN), 3))).as_matrix()
ORBITS = {
    "full": circle(TURN, shape=(47, 65), pixel=3),
    "short": circle(np.arange(0, -220, -2.5), shape=(48, 64), pixel=3).shifted(columns=0.3),
    "half-fan": circle(TURN, shape=(48, 44), pixel=3).shifted(columns=11).rolled(0.5),
    "truncated": circle(TURN, shape=(48, 31), pixel=3),
    "wobbling": circle(TURN, shape=(48, 64), pixel=3).moved(WOBBLE),
    "on its side, and binned": circle(TURN, shape=(129, 97), pixel=1.5).rolled(-91),
    "upside down": circle(TURN, shape=(48, 64), pixel=3).rolled(180),
}
GRID = Grid.of(size=(45, 42, 37), voxel=2.1, center=(2, -1, 3))
METAL = [((10, 6, 4), 3.5, 0.5), ((-12, -4, 4), 3.0, 0.5)]


@pytest.fixture(params=["pretended", "real"])
def gpu(request):
    """The HU by which volumes may differ. A real GPU interpolates with weights of only 8 bits."""
    real = request.param == "real"
    if real and (
        reason := astra.why_unavailable() or (not torch.cuda.is_available() and "torch has no CUDA")
    ):
        pytest.skip(reason)
    with nullcontext() if real else pretend_gpu():
        yield TOLERANCE_HU if real else 0.2


@pytest.fixture(scope="module")
def scan():
    clean = scan_of(circle(TURN, shape=(64, 144), pixel=1.0))
    return replace(
        clean, projections=clean.projections + np.tanh(line_integrals(clean.geometry, METAL) / 4) * 4
    )


def blobs(shape, seed=0):
    return ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), (0, 4, 4)) > 0.04


def hu(image):
    return sitk.GetArrayFromImage(image)


def test_tensors_in_main_memory_come_back_as_tensors():
    geometry = ORBITS["full"]
    views = line_integrals(geometry)
    for function, *arrays in [
        (lambda v: fdk(v, geometry, GRID, CPU, masked=False), views),
        (lambda v: CPU.forward(v, GRID, geometry), fdk(views, geometry, GRID, CPU)),
        (lambda t: hidden_share(t, geometry, GRID, CPU), views > 1.5),
        (interpolate, views, views > 1.5),
        (lambda v: finer(coarser(v, (2, 3)), (1, 2, 3), [slice(1, 40)] * 3), views),
    ]:
        assert torch.equal(function(*map(torch.from_numpy, arrays)), torch.from_numpy(function(*arrays)))


@pytest.mark.parametrize("masked", [True, False])
@pytest.mark.parametrize("orbit", ORBITS)
def test_fdk(gpu, orbit, masked):
    geometry, projector = ORBITS[orbit], make_projector("astra")
    views = line_integrals(geometry)
    expected = fdk(views, geometry, GRID, CPU, masked=masked)
    found = fdk(as_tensor(views, "cuda"), geometry, GRID, projector, masked=masked)
    staged = fdk(views, geometry, GRID, projector, masked=masked)
    assert found.is_cuda and isinstance(staged, np.ndarray)
    np.testing.assert_allclose(as_numpy(found), expected, atol=gpu * 2e-5)
    np.testing.assert_array_equal(as_numpy(found), staged)


@pytest.mark.parametrize("pixels", [10**8, 9000])
@pytest.mark.parametrize("shape", [(7, 61, 90), (3, 1, 40), (3, 33, 2)])
def test_interpolation(gpu, monkeypatch, shape, pixels):
    monkeypatch.setattr(interpolation_gpu, "PIXELS_AT_ONCE", pixels)
    views, trace = np.random.default_rng(1).random(shape, np.float32), blobs(shape)
    trace[0], trace[1], trace[2, :, -1] = False, True, True
    trace[3:5, :20], trace[4:6, :, 51:] = False, False
    on_gpu = as_tensor(views, "cuda")
    found = interpolate(on_gpu, as_tensor(trace, "cuda"))
    assert found.is_cuda and np.array_equal(as_numpy(on_gpu), views)
    np.testing.assert_allclose(as_numpy(found), interpolate(views, trace), atol=2e-5)
    assert torch.equal(interpolate(on_gpu, as_tensor(trace & False, "cuda")), on_gpu)


def test_masks_and_resampling(gpu):
    geometry, projector = ORBITS["upside down"], make_projector("astra")
    trace = line_integrals(geometry, METAL) > 0
    marks = as_tensor(trace, "cuda")
    assert bounding_box(marks, 2) == bounding_box(trace, 2) and bounding_box(marks & False) is None
    assert slices_reached(marks, geometry, GRID) == slices_reached(trace, geometry, GRID)
    for function, tolerance in [
        (lambda t: with_margin(t, 2), 0),
        (lambda t: finer(coarser(t, (2, 3)), (1, 2, 3), [slice(1, 48)] * 3), 1e-6),
        (lambda t: hidden_share(t, geometry, GRID, projector if t is marks else CPU), 0.005),
    ]:
        found = function(marks)
        assert found.is_cuda
        np.testing.assert_allclose(as_numpy(found), function(trace), atol=tolerance)
    assert np.array_equal(as_numpy(marks), trace)


def test_the_water_estimate(gpu, scan):
    unknown = replace(scan, mu_water=None)
    found, origin = estimate_water(unknown.on("cuda"), make_projector("astra"))
    assert origin == "soft-tissue peak"
    assert found == pytest.approx(estimate_water(unknown, CPU)[0], rel=1e-3)


@pytest.mark.parametrize("inpainter", ["interpolation", "nmar", "auto"])
def test_a_correction(gpu, scan, inpainter):
    expected, found = (
        cbctmar.correct(scan, inpainter=inpainter, voxel=1.3, backend=backend) for backend in ("cpu", "astra")
    )
    assert found.report["data_kept_in"] == "GPU memory"
    assert (found.trace != expected.trace).sum() <= 0.01 * expected.trace.sum()
    assert found.report["metal_mm3"] == pytest.approx(expected.report["metal_mm3"], rel=0.03)
    # On a GPU, `auto` refines more views at once, so its network sees larger crops of each.
    limit = TOLERANCE_HU if inpainter == "auto" else gpu
    assert np.quantile(np.abs(hu(found.volume) - hu(expected.volume)), 0.95) < limit


def test_views_go_up_once_and_only_masks_and_volumes_come_down(scan):
    trace = line_integrals(scan.geometry, METAL) > 0
    with pretend_gpu() as gpu:
        load_network("metal-shape", role="metal shaper")
        weights, gpu.uploaded = gpu.uploaded, 0
        result = cbctmar.correct(scan, trace=trace, inpainter="interpolation", backend="astra")
    assert 1 < (gpu.uploaded - weights - 2 * trace.nbytes) / scan.projections.nbytes < 1.5
    assert gpu.downloaded < 2.3 * hu(result.volume).nbytes


@pytest.mark.parametrize(("capacity", "place"), [(4e7, "GPU memory"), (1.2e7, "main memory")])
def test_a_job_that_does_not_fit_is_split_or_kept_in_main_memory(scan, monkeypatch, capacity, place):
    monkeypatch.setattr(astra, "SMALLEST_BLOCK_BYTES", 1000)
    trace = line_integrals(scan.geometry, METAL) > 0
    options = {"trace": trace, "inpainter": "interpolation", "voxel": 1.3}
    with pretend_gpu(capacity=capacity):
        found = cbctmar.correct(scan, backend="astra", **options)
    assert found.report["data_kept_in"] == place
    expected = cbctmar.correct(scan, backend="cpu", **options)
    # The metal's fit is iterative, so its rounding errors grow in proportion to its attenuation.
    metal = ndimage.binary_dilation(hu(expected.metal), np.ones((5, 5, 5)))
    error = np.abs(hu(found.volume) - hu(expected.volume))
    assert error[~metal].max() < 1
    assert error[metal].max() < 0.01 * hu(expected.volume).max()
