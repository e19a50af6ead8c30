"""Views of the asymmetric phantom, and the check that a scan shows it in the right hand."""

import numpy as np

import analytic
from cbctmar.grid import Grid
from cbctmar.methods import make_projector
from cbctmar.tomography.fdk import fdk

SHAPE = (48, 64)


def counts(geometry, air=50_000):
    return np.rint(air * np.exp(-analytic.line_integrals(geometry))).astype("<u2")


def assert_shows_the_phantom(scan):
    grid = Grid.of(size=(31, 31, 15), voxel=2)
    mu = fdk(scan.projections, scan.geometry, grid, make_projector("cpu")) / analytic.MU_WATER
    x, y, z = grid.axes()
    for centre, expected in ((analytic.BONE[0], 2), (analytic.CAVITY[0], 0), ((4, -3, 0), 1)):
        near = (x - centre[0]) ** 2 + (y - centre[1]) ** 2 + (z - centre[2]) ** 2 < 3**2
        assert abs(mu[near].mean() - expected) < 0.08


def assert_same_rays(geometry, expected, tolerance=1e-4):
    points = [ball[0] for ball in analytic.ASYMMETRIC]
    np.testing.assert_allclose(geometry.project(points), expected.project(points), atol=tolerance)
    np.testing.assert_allclose(geometry.source, expected.source, atol=10 * tolerance)
    np.testing.assert_allclose(geometry.normal, expected.normal, atol=tolerance)
