"""The default segmenter on a measured scan that no training saw."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

import cbctmar
from analytic import line_integrals
from cbctmar.images import grid_of
from cbctmar.io.scans import read_scan
from cbctmar.methods import MethodOptions, make_projector, make_segmenter
from cbctmar.tomography.fdk import fdk
from cbctmar.tomography.field_of_view import default_grid

MOUNT_COLUMNS = 20
"""Opaque parts of the mount, which look like screw heads, reach this far into the views."""


def bead_positions(scan):
    """The two brightest places in the middle of a plain reconstruction."""
    grid = default_grid(scan.geometry, 0.5)
    mu = fdk(scan.projections[::3], scan.geometry[::3], grid, make_projector("cpu"))
    x, y, z = grid.axes()
    mu *= np.hypot(x, y) < 35
    for _ in range(2):
        point = grid.origin + np.multiply(np.unravel_index(mu.argmax(), mu.shape)[::-1], grid.spacing)
        mu *= (x - point[0]) ** 2 + (y - point[1]) ** 2 + (z - point[2]) ** 2 > 25
        yield point


@pytest.fixture(scope="module")
def scan(shared_data):
    return read_scan(shared_data / "cylinder-scan", sod=308.7, sdd=457.7, pixel=0.3703, axis="horizontal")


@pytest.fixture(scope="module")
def found(scan):
    """The trace, whether each view has both beads in it, and the view of each pixel marked on plastic."""
    beads = np.array(list(bead_positions(scan)))
    assert abs(np.linalg.norm(beads[0] - beads[1]) - 20.2) < 1
    trace = make_segmenter("auto", MethodOptions()).segment(scan)

    centres = scan.geometry.project(beads)
    rows, columns = np.rint(centres).astype(int).transpose(2, 0, 1)
    both = trace[np.arange(len(trace))[:, None], rows, columns].all(axis=1)
    marked = np.argwhere(trace[..., :-MOUNT_COLUMNS])
    mm = np.linalg.norm(centres[marked[:, 0]] - marked[:, None, 1:], axis=2) * scan.geometry.pixel_at_axis
    astray = marked[mm.min(axis=1) > 4, 0]
    print(
        f"Both beads in {both.sum()} views; {len(astray)} pixels in {len(set(astray))} views are on plastic, "
        f"and {trace[..., -MOUNT_COLUMNS:].sum()} at the mount."
    )
    return trace, both, astray


def test_both_beads_are_found_and_little_plastic_is_marked(found):
    trace, both, astray = found
    assert both.mean() >= 0.95
    assert len(astray) < 0.001 * trace.size


def test_the_plastic_is_unchanged_in_the_volume(scan, found):
    """Beyond 4 mm from the beads, and smoothed by 1 mm to take out the noise, it keeps its contrast."""
    result = cbctmar.correct(scan, trace=found[0], voxel=0.6)
    before, after = (sitk.GetArrayFromImage(image) for image in (result.uncorrected, result.volume))
    x, y, z = grid_of(result.volume).axes()
    away = np.all([(x - a) ** 2 + (y - b) ** 2 + (z - c) ** 2 > 16 for a, b, c in bead_positions(scan)], 0)
    plain, change = (
        ndimage.gaussian_filter(away * volume, 1.7) for volume in (before + 1000, after - before)
    )
    level = np.quantile(plain[away], 0.99)
    plastic = away & (plain > level / 2)
    print(f"The plastic changes by {np.quantile(np.abs(change[plastic]), [0.5, 0.999, 1]) / level}.")
    assert np.quantile(np.abs(change[plastic]), 0.999) < 0.1 * level
    assert (change / plain.clip(1))[plastic].min() > -0.2


def test_the_plastic_disc_is_kept_where_metal_crosses_it(scan):
    geometry, steps = scan.geometry[::3], np.linspace(-1, 1, 11)
    balls = [((14 * t, 4 * t - 2, 2.5 * t - 1), 1.6, 0.3) for t in steps]
    balls += [((2 - 4 * t, 13 * t, 3 - 2.5 * t), 1.6, 0.2) for t in steps]
    metal = line_integrals(geometry, balls)
    clean = replace(scan, projections=scan.projections[::3], geometry=geometry)
    result = cbctmar.correct(replace(clean, projections=clean.projections + np.minimum(metal, 3)), voxel=0.6)
    assert result.trace[metal > 0.2].mean() > 0.95
    x, y, z = grid_of(result.volume).axes()
    away = np.all([(x - a) ** 2 + (y - b) ** 2 + (z - c) ** 2 > 9 for (a, b, c), *_ in balls], 0)
    disc = away & (np.hypot(x, y) < 22) & (np.abs(z) < 0.7)
    true, after = (
        sitk.GetArrayFromImage(image)[disc] + 1000
        for image in (cbctmar.reconstruct(clean, voxel=0.6), result.volume)
    )
    print(true.mean(), after.mean(), sitk.GetArrayFromImage(result.metal)[disc].sum())
    assert after.mean() == pytest.approx(true.mean(), rel=0.2)
    assert not sitk.GetArrayFromImage(result.metal)[disc].any()
