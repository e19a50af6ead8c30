import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from analytic import ASYMMETRIC, circle, line_integrals
from cbctmar.grid import Grid
from cbctmar.methods import make_projector

ANGLES = [0, 31, 45, 90, 200, 315]
GEOMETRIES = {
    "circle": circle(ANGLES),
    "horizontal axis": circle(ANGLES).transposed(),
    "rolled and shifted": circle(ANGLES).rolled(184).shifted(columns=30, rows=-5),
    "wobbling": circle(ANGLES).moved(
        Rotation.from_rotvec(np.random.default_rng(0).normal(0, 0.05, (6, 3))).as_matrix()
    ),
    "coarse pixels": circle(ANGLES, shape=(31, 43), pixel=4.5),
}


def voxelised(grid):
    x, y, z = grid.axes()
    distances = [np.sqrt((x - c[0]) ** 2 + (y - c[1]) ** 2 + (z - c[2]) ** 2) for c, _, _ in ASYMMETRIC]
    shares = [
        np.clip(ball[1] - distance + 0.5, 0, 1) for ball, distance in zip(ASYMMETRIC, distances, strict=True)
    ]
    return sum(ball[2] * share for ball, share in zip(ASYMMETRIC, shares, strict=True)).astype(np.float32)


@pytest.mark.parametrize("name", GEOMETRIES)
def test_forward_projection_gives_the_exact_line_integrals(name):
    grid, geometry = Grid.of(size=(97, 111, 85), voxel=(1, 0.8, 1), center=(3, -2, 0)), GEOMETRIES[name]
    exact = line_integrals(geometry)
    error = np.abs(make_projector("cpu").forward(voxelised(grid), grid, geometry) - exact)
    assert error[exact > 0.8].mean() < 0.002
    assert error.mean() < 0.004


@given(st.integers(0, 2**32))
def test_back_projection_is_the_weighted_sum_of_interpolated_pixels(seed):
    rng = np.random.default_rng(seed)
    geometry = circle(rng.uniform(0, 360, 5), shape=rng.integers(3, 70, 2)).shifted(rows=rng.normal(0, 9))
    grid = Grid.of(size=rng.integers(1, 40, 3), voxel=rng.uniform(0.2, 4, 3), center=rng.normal(0, 9, 3))
    views = rng.random((5, *geometry.shape), np.float32)
    points = np.stack(np.broadcast_arrays(*grid.axes()), axis=-1).reshape(-1, 3)
    expected = np.zeros(len(points))
    for view, places, source, normal in zip(
        views, geometry.project(points), geometry.source, geometry.normal, strict=True
    ):
        values = ndimage.map_coordinates(view, places.T, order=1, mode="grid-constant")
        expected += values * (600 / ((points - source) @ normal)) ** 2
    np.testing.assert_allclose(make_projector("cpu").back(views, geometry, grid).ravel(), expected, atol=2e-3)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the instruction sets are x86's")
@pytest.mark.parametrize(("cpu", "features"), [("haswell", "+avx,+avx2,+fma"), ("generic", "")])
def test_other_instruction_sets_give_the_same_answers(cpu, features):
    from numba.core.codegen import get_host_cpu_features

    if features and "+avx2" not in get_host_cpu_features():
        pytest.skip("this CPU has no AVX2")
    arguments = ["-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", "exact_line or weighted_sum"]
    environment = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    root = Path(__file__).parents[2]
    run = subprocess.run(
        [sys.executable, *arguments], env=environment, cwd=root, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout
