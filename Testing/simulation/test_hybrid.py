"""The streaks that are added to real volumes, against closed forms and NIST's values."""

from dataclasses import replace

import numpy as np
import pytest
import xraylib

from cbctmar.grid import Grid
from cbctmar_training.simulation.anatomy import details, procedural
from cbctmar_training.simulation.hybrid.fan import FanProjector
from cbctmar_training.simulation.hybrid.protocol import Protocol
from cbctmar_training.simulation.hybrid.scanning import VirtualScan
from cbctmar_training.simulation.hybrid.slabs import random_slab
from cbctmar_training.simulation.hybrid.streaked import added_by
from cbctmar_training.simulation.implants.voxels import voxelise
from cbctmar_training.simulation.phantom import MetalPart
from cbctmar_training.simulation.solids import cylinder

GRID = Grid.of(size=(96, 96, 8), voxel=(1, 1, 2))
X, Y, Z = GRID.axes()
WATER = np.where(np.hypot(X, Y) + 0 * Z < 42, 0, -1000).astype(np.float32)
QUIET = Protocol(views=180, noise_hu=0.5, scatter=0)


def rods(material, *xs, radius=3, half_length=2):
    solids = [cylinder(radius, -half_length, half_length).placed((x, 0, 0)) for x in xs]
    return [MetalPart("rod", material, *piece) for solid in solids for piece in voxelise(solid, 0.4)]


def added(metal, protocol=QUIET, grid=GRID):
    return added_by(metal, VirtualScan(WATER, grid, protocol, np.random.default_rng(0)), grid)


def test_a_fan_beam_measures_exact_chords_in_its_own_slice_alone():
    disc = (
        np.clip(20.5 - np.hypot(X - 15, Y + 10), 0, 1).astype(np.float32) * (np.arange(8) == 6)[:, None, None]
    )
    geometry = replace(QUIET, views=12, sod=150).geometry(GRID)
    views = FanProjector().forward(disc, GRID, geometry)
    assert np.abs(np.delete(views, 6, axis=1)).max() < 1e-3
    columns = np.arange(geometry.shape[1]) - (geometry.shape[1] - 1) / 2
    rays = (geometry.detector - geometry.source)[:, None] + columns[:, None] * geometry.u[:, None]
    miss = np.linalg.norm(np.cross(rays, ((15, -10, 0) - geometry.source)[:, None]), axis=2) / np.linalg.norm(
        rays, axis=2
    )
    np.testing.assert_allclose(views[:, 6][miss < 18], 2 * np.sqrt(400 - miss[miss < 18] ** 2), atol=0.5)


@pytest.mark.parametrize("beam", ["fan", "cone"])
def test_water_reads_as_water_with_about_the_noise_that_was_asked_for(beam):
    protocol = replace(QUIET, beam=beam, noise_hu=20)
    middle = VirtualScan(WATER, GRID, protocol, np.random.default_rng(0)).plain()[2:6, 28:68, 28:68]
    assert middle.mean() == pytest.approx(1, abs=0.01)
    assert 10 < 1000 * middle.std() < 40


def test_thin_titanium_has_its_attenuation_and_two_rods_cast_a_dark_band():
    hard = replace(QUIET, kv=100, copper_mm=2)  # nearly one energy, about 72 keV
    thin = added(rods("titanium", 0, radius=1.5), hard)
    excess = 4.51 * xraylib.CS_Total(22, 72) / xraylib.CS_Total_CP("H2O", 72) - 1
    assert (thin.implant + thin.streaks)[4, 40:56, 40:56].sum() == pytest.approx(
        excess * np.pi * 1.5**2, rel=0.12
    )
    pair = added(rods("steel", -15, 15))
    assert pair.streaks[4, 47:49, 44:52].mean() < -0.1 < pair.streaks[4, 20:30, 44:52].mean()
    assert pair.metal.sum() == pytest.approx(2 * 2 * np.pi * 3**2, rel=0.2)


def test_only_a_cone_beam_casts_streaks_into_other_slices():
    high = replace(GRID, center=(0, 0, 40))
    metal = [
        replace(part, grid=replace(part.grid, center=(*part.grid.center[:2], 40)))
        for part in rods("steel", 0)
    ]
    fan, cone = (added(metal, replace(QUIET, beam=beam, sod=300), high) for beam in ("fan", "cone"))
    assert np.abs(fan.streaks[6]).max() < 0.002 and np.abs(cone.streaks[6]).max() > 0.02


def test_natural_teeth_have_enamel_round_dentin_round_pulp():
    grid = Grid.covering((-45, -55, -8), (45, 15, 12), voxel=0.4)
    head = Grid.of(size=1, voxel=(170, 170, 120))
    tops = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        hu, teeth = procedural.jaws(rng, grid, head=head)
        details.add_natural_teeth(rng, hu, grid, teeth)
        tops.append(hu.max())
        assert (
            min(np.count_nonzero((low < hu) & (hu < high)) for low, high in ((1250, 2150), (2150, 5600)))
            > 5000
        )
    assert max(tops) > 4000


@pytest.mark.parametrize("seed", range(6))
def test_a_random_slab_is_finite_and_its_metal_is_bright(seed):
    anatomy, metal, grid = random_slab(np.random.default_rng(seed), [], 64)
    assert anatomy.shape == metal.streaks.shape == grid.shape
    assert np.isfinite(anatomy + metal.implant + metal.streaks).all()
    assert not metal.streaks[metal.metal].any()
    assert not metal.metal.any() or np.median(metal.implant[metal.metal]) > 1
