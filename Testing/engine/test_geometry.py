import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from analytic import circle
from cbctmar import Geometry, InputError
from cbctmar.grid import Grid
from cbctmar.resampling import coarser, finer


def test_the_conventions():
    geometry = circle([0, 90], pixel=1.0)
    np.testing.assert_allclose(geometry.source, [[0, -400, 0], [400, 0, 0]], atol=1e-9)
    np.testing.assert_allclose(geometry.u, [[1, 0, 0], [0, 1, 0]], atol=1e-9)
    np.testing.assert_allclose(geometry.project([10, 0, 20])[0, 0], [47.5 + 30, 63.5 + 15])


@given(st.integers(0, 2**32))
def test_a_point_projects_onto_the_ray_through_it(seed):
    rng = np.random.default_rng(seed)
    geometry = circle(rng.uniform(0, 360, 3)).rolled(rng.uniform(-90, 90)).shifted(columns=rng.normal(0, 9))
    geometry = geometry.binned(*rng.integers(1, 4, 2)).cropped(rows=(-3, 20), columns=(2, 31))
    point = rng.uniform(-50, 50, 3)
    row, column = (geometry.project(point)[:, 0] - (np.array(geometry.shape) - 1) / 2).T[:, :, None]
    ray = geometry.detector + column * geometry.u + row * geometry.v - geometry.source
    np.testing.assert_allclose(np.cross(ray, point - geometry.source), 0, atol=1e-6)


def test_swapped_distances_are_named():
    with pytest.raises(InputError, match="swapped"):
        Geometry.circle(sod=600, sdd=400, pixel=1, shape=(8, 8), angles_deg=[0])


def test_a_cropped_grid_keeps_its_voxels_in_place():
    grid = Grid.of(size=(9, 8, 7), voxel=(1, 2, 3), center=(5, 6, 7))
    part = grid.cropped(np.s_[1:4, 2:, :5])
    assert part.shape == (3, 6, 5)
    np.testing.assert_allclose(part.origin, grid.origin + np.array([0, 4, 3]))


@given(st.integers(1, 4), st.integers(1, 4))
def test_a_ramp_survives_a_round_trip_through_a_coarser_grid(rows, columns):
    ramp = np.add.outer(np.arange(23.0), 2 * np.arange(26.0))
    box = np.s_[4:16, 4:20]
    np.testing.assert_allclose(
        finer(coarser(ramp, (rows, columns)), (rows, columns), box), ramp[box], atol=1e-4
    )
