"""The astra backend, as far as it can be checked without a GPU."""

import subprocess
import sys
from contextlib import ExitStack, nullcontext

import numpy as np
import pytest
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation

from analytic import circle
from cbctmar.arrays import as_tensor
from cbctmar.errors import InputError
from cbctmar.grid import Grid
from cbctmar.tomography import astra as backend
from cbctmar.tomography import backends
from cbctmar.tomography.cpu import CpuProjector
from cbctmar_cli.main import main
from pretend_gpu import like_astra, pretend_gpu

GRID = Grid.of(size=(22, 18, 13), voxel=(3.0, 3.5, 4.0), center=(4.0, -3.0, 2.0))
GEOMETRY = circle(np.arange(0, 360, 33), shape=(30, 44), pixel=(3.0, 3.6)).shifted(columns=1.3, rows=-2)


@pytest.fixture(params=[True, False], ids=["torch with CUDA", "torch without"])
def gpu(request):
    """Installs a stand-in for the GPU call, and returns the projector."""
    with ExitStack() as stack:

        def install(call=like_astra):
            stack.enter_context(pretend_gpu(call=call, cuda_in_torch=request.param))
            return backend.AstraProjector()

        yield install


@pytest.fixture
def tomosipo():
    return pytest.importorskip("tomosipo", reason="tomosipo is an opt-in install; see docs/gpu.md")


@pytest.mark.parametrize("seed", range(4))
def test_points_fall_where_tomosipo_puts_them(tomosipo, seed):
    rng = np.random.default_rng(seed)
    wobble = Rotation.from_rotvec(rng.normal(0, 0.05, (len(GEOMETRY), 3))).as_matrix()
    geometry = GEOMETRY.rolled(rng.uniform(-180, 180)).moved(wobble, rng.normal(0, 3, (len(GEOMETRY), 3)))
    geometry = geometry.transposed() if seed % 2 else geometry
    volume, cone = backend.tomosipo_geometries(GRID, geometry)
    for index in rng.integers(0, GRID.shape, (5, 3)):
        theirs = cone.project_point(volume[tuple(map(int, index))].pos) + (np.array(geometry.shape) - 1) / 2
        ours = geometry.project(GRID.origin + index[::-1] * GRID.spacing)[:, 0]
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_tomosipos_own_circle_is_ours(tomosipo):
    angles = np.arange(0, 360, 40)
    theirs = tomosipo.cone(
        angles=np.radians(angles), shape=(30, 44), size=(60, 88), src_orig_dist=400, src_det_dist=600
    )
    _, ours = backend.tomosipo_geometries(GRID, circle(angles, shape=(30, 44), pixel=2.0))
    assert ours == theirs.to_vec()


def test_real_tomosipo_hands_astra_the_right_arrays(tomosipo, monkeypatch):
    """Only ASTRA's last call is replaced, by sampling rays in the geometry that ASTRA itself holds."""
    import astra

    def sample_rays(projector, volume, views, mode, direction):
        assert (mode, direction) == (1, "FP")
        box = astra.projector3d.volume_geometry(projector)["options"]
        low, high = (np.array([box[f"Window{end}{axis}"] for axis in "XYZ"]) for end in ("Min", "Max"))
        row, column = (np.arange(n) - (n - 1) / 2 for n in views.shape[::2])
        for view, vectors in enumerate(astra.projector3d.projection_geometry(projector)["Vectors"]):
            source, centre, u, v = vectors.reshape(4, 3)
            rays = centre - source + row[:, None, None] * v + column[:, None] * u
            rays /= np.linalg.norm(rays, axis=2, keepdims=True)
            points = source + np.arange(330, 470, 2.0)[:, None, None, None] * rays
            index = (points - low) / (high - low) * volume.shape[::-1] - 0.5
            views[:, view] = 2 * map_coordinates(volume, np.moveaxis(index, -1, 0)[::-1], order=1).sum(axis=0)

    monkeypatch.setattr(backend, "why_unavailable", lambda: None)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr(astra.experimental, "direct_FPBP3D", sample_rays)
    x, y, z = GRID.axes()
    blob = np.exp(-((x - 10) ** 2 + (y + 8) ** 2 + (z - 5) ** 2) / 128).astype(np.float32)
    expected = CpuProjector().forward(blob, GRID, GEOMETRY)
    found = backend.AstraProjector().forward(blob, GRID, GEOMETRY)
    np.testing.assert_allclose(found, expected, atol=0.04 * expected.max())


def test_real_tomosipo_hands_astra_the_tensors_own_memory(tomosipo, monkeypatch):
    import astra

    calls, real = [], backend.run_astra
    monkeypatch.setattr(astra.experimental, "direct_FPBP3D", lambda _, *arguments: calls.append(arguments))
    monkeypatch.setattr("torch.cuda.synchronize", lambda: calls.append("wait"))
    monkeypatch.setattr("torch.cuda.device_of", nullcontext)
    with pretend_gpu():
        views, volume = (
            as_tensor(np.ones(shape, np.float32), "cuda") for shape in ((30, 11, 44), GRID.shape)
        )
        real(views, volume, GRID, GEOMETRY, back=True)
    wait, (*links, mode, direction) = calls
    assert (wait, mode, direction) == ("wait", 0, "BP")
    for link, tensor in zip(links, (volume, views), strict=True):
        assert (link.ptr, link.z, link.y, link.x, link.pitch) == (
            tensor.data_ptr(),
            *tensor.shape,
            4 * link.x,
        )


@pytest.mark.parametrize("memory", [10**9, 9000])
def test_scaling_and_splitting_on_a_gpu_that_fails_silently_when_full(gpu, monkeypatch, memory):
    def limited(data, out, grid, geometry, *, back):
        if max(data.nbytes, out.nbytes) < memory:
            like_astra(data, out, grid, geometry, back=back)

    monkeypatch.setattr(backend, "SMALLEST_BLOCK_BYTES", 1000)
    projector, cpu, fractions = gpu(limited), CpuProjector(), []
    volume = np.random.default_rng(0).random(GRID.shape, np.float32)
    views = cpu.forward(volume, GRID, GEOMETRY)
    found = projector.forward(volume, GRID, GEOMETRY, lambda _, fraction: fractions.append(fraction))
    np.testing.assert_allclose(found, views, atol=1e-3 * views.max())
    assert fractions == sorted(fractions) and fractions[-1] == 1 and (len(fractions) > 1) == (memory < 10**9)
    expected, out = cpu.back(views, GEOMETRY, GRID, radius=28), np.ones(GRID.shape, np.float32)
    assert projector.back(views, GEOMETRY, GRID, radius=28, out=out) is out
    np.testing.assert_allclose(out, expected, atol=1e-3 * expected.max())


def test_no_block_exceeds_the_limit(gpu, monkeypatch):
    sizes = []

    def recording(data, out, grid, geometry, *, back):
        sizes.extend((data.nbytes, out.nbytes))
        like_astra(data, out, grid, geometry, back=back)

    monkeypatch.setattr(backend, "LARGEST_BLOCK_BYTES", 12_000)
    gpu(recording).forward(np.ones(GRID.shape, np.float32), GRID, GEOMETRY)
    assert 0 < max(sizes) <= 12_000


def test_a_gpu_that_does_nothing_is_an_error_and_auto_avoids_it(gpu):
    with pytest.raises(InputError, match="ASTRA gave no result"):
        gpu(lambda *_, back: None).forward(np.ones(GRID.shape, np.float32), GRID, GEOMETRY)
    assert backends.best_projector().name == "cpu"


@pytest.mark.parametrize(("error", "chosen", "code"), [(1.0, "astra", 0), (1.01, "cpu", 1)])
def test_auto_and_check_gpu_accept_only_a_gpu_that_agrees(gpu, capsys, error, chosen, code):
    def scaled(data, out, grid, geometry, *, back):
        like_astra(data, out, grid, geometry, back=back)
        out *= error if back else 1

    gpu(scaled)
    assert backends.best_projector().name == chosen
    assert main(["check-gpu", "--side", "48"]) == code
    assert "HU" in capsys.readouterr().out


def test_without_cuda_the_command_says_why_and_survives():
    if backend.why_unavailable() is None:
        pytest.skip("this computer has a GPU")
    run = subprocess.run([sys.executable, "-m", "cbctmar_cli", "check-gpu"], capture_output=True, text=True)
    assert run.returncode == 2
    assert (
        run.stderr.startswith("cbctmar: The astra backend cannot run because") and run.stderr.count("\n") == 1
    )
