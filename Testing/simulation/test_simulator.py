"""The fast mode against full Monte Carlo, and what each of a scanner's settings does."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from analytic import circle
from cbctmar.errors import InputError
from cbctmar.grid import Grid
from cbctmar.methods import make_projector
from cbctmar.tomography.fdk import fdk
from cbctmar.tomography.field_of_view import Coverage
from cbctmar_training.simulation.monte_carlo import expose
from cbctmar_training.simulation.physics import ENERGIES_KEV
from cbctmar_training.simulation.sample import Sample
from cbctmar_training.simulation.scanner import ORBITS, Scanner, preset, random_scanner
from cbctmar_training.simulation.simulator import simulate
from cbctmar_training.simulation.spectrum import spectrum
from cbctmar_training.simulation.world import build_world
from simple_phantoms import block, knee, slab

PLATED = knee(block("steel", (32, 2, 48), (4, -22, 26)), block("titanium", (32, 6, 48), (4, 22, -26)))
# Rows and columns of the first paper's detector.
REGIONS = {
    "soft tissue": np.s_[200:540, 220:320],
    "bone": np.s_[0:60, 420:560],
    "steel": np.s_[420:640, 420:560],
    "titanium": np.s_[120:320, 420:560],
}
SMALL = Scanner(geometry=circle([0, 90], shape=(48, 64), pixel=3.0), scatter=0)


def region(view, name):
    binning = round(940 / view.shape[-1])
    return view[..., *(slice(side.start // binning, side.stop // binning) for side in REGIONS[name])]


@pytest.fixture(scope="module")
def both_modes():
    """Primary and scatter over the flat field: the fast mode's at full size, Monte Carlo's binned."""
    scanner = replace(preset("agrawal-2023", views=1), photons=1e7)
    primary = np.exp(-simulate(PLATED, replace(scanner, scatter=0), seed=0).corrupted[0])
    # Behind metal, one estimate of the scatter is itself uncertain by over 1 %.
    total = np.mean([np.exp(-simulate(PLATED, scanner, seed=seed).corrupted[0]) for seed in range(4)], axis=0)
    coarse = scanner.geometry.binned(20, 20)
    photons = spectrum(kv=scanner.kv, aluminium_mm=scanner.aluminium_mm, copper_mm=scanner.copper_mm)
    kev = expose(build_world(PLATED), coarse, photons, np.full(coarse.shape, 8000), np.random.default_rng(0))
    return np.stack([primary, total - primary]), kev[0] / (8000 * photons @ ENERGIES_KEV)


@pytest.mark.parametrize("name", REGIONS)
def test_the_modes_agree_in_mean_and_in_scatter_to_primary_ratio(both_modes, name):
    fast, full = (region(mode, name).mean(axis=(1, 2)) for mode in both_modes)
    print(
        name,
        "primary",
        fast[0] / full[0],
        "total",
        fast.sum() / full.sum(),
        "ratio",
        fast[1] / fast[0],
        full[1] / full[0],
    )
    assert fast[0] == pytest.approx(full[0], rel=0.02)
    assert np.log(fast.sum()) == pytest.approx(np.log(full.sum()), rel=0.02)
    # Behind metal the signal is mostly scatter, and this comparison of it has a standard error of 1 %.
    assert fast.sum() == pytest.approx(full.sum(), rel=0.04 if name in ("steel", "titanium") else 0.02)
    assert fast[1] / fast[0] == pytest.approx(full[1] / full[0], rel=0.1)


def test_the_modes_agree_in_noise():
    scanner = replace(preset("agrawal-2023", views=1, binning=4), photons=150)
    fast, full = (simulate(PLATED, scanner, seed=0, mode=mode) for mode in ("fast", "monte-carlo"))
    for name in REGIONS:
        for stack in ("corrupted", "twin"):
            ours, theirs = (
                np.diff(np.exp(-region(getattr(s, stack)[0], name)), axis=0).std() for s in (fast, full)
            )
            print(name, stack, "noise", ours / theirs)
            assert ours == pytest.approx(theirs, rel=0.1)
    np.testing.assert_array_equal(fast.truth, full.truth)
    assert (
        np.corrcoef(
            *(region((s - full.truth)[0], "soft tissue").ravel() for s in (full.corrupted, full.twin))
        )[0, 1]
        > 0.9
    )


def test_the_twin_shares_its_noise_outside_the_metal():
    sample = simulate(PLATED, replace(SMALL, readout_noise=2, gain=0.01), seed=1)
    clear = sample.path_mm == 0
    np.testing.assert_array_equal(sample.corrupted[clear], sample.twin[clear])
    assert (sample.corrupted > sample.twin + 0.3)[sample.path_mm > 1.9].all()
    plain = simulate(replace(PLATED, metal=()), replace(SMALL, readout_noise=2, gain=0.01), seed=1)
    np.testing.assert_array_equal(plain.corrupted, sample.twin)
    assert not plain.trace.any()


def test_metal_takes_the_place_of_tissue():
    metal, scanner = [block("titanium", (30, 10, 30))], replace(SMALL, photons=1e9)
    inside = simulate(slab(1500, 40, metal), scanner, seed=0)
    beside = simulate(slab(1500, 30, [block("titanium", (30, 10, 30), (0, 30, 0))]), scanner, seed=0)
    assert inside.path_mm[0, 24, 32] == pytest.approx(10, abs=0.02)
    assert inside.corrupted[0, 24, 32] == pytest.approx(beside.corrupted[0, 24, 32], abs=0.005)


def test_metal_outside_the_field_shows_only_where_the_geometry_says():
    center = (0, 110, 10)
    sample = simulate(knee(block("gold", (4, 4, 4), center)), SMALL, seed=0)
    np.testing.assert_allclose(
        np.argwhere(sample.trace[0]).mean(axis=0), SMALL.geometry.project(center)[0, 0], atol=0.5
    )
    assert not sample.trace[1].any()
    assert np.isfinite(sample.corrupted).all()


@pytest.mark.parametrize("orbit", ORBITS)
def test_soft_tissue_reconstructs_near_zero(orbit):
    scanner = random_scanner(
        np.random.default_rng(len(orbit)),
        views=90,
        shape=(8, 80),
        pixel_at_axis=1.8,
        orbit=orbit,
        motion_chance=0,
    )
    sample = simulate(knee(), replace(scanner, kv=90), seed=0)
    assert Coverage.of(sample.geometry).kind == orbit
    grid = Grid.of(size=(64, 64, 1), voxel=2)
    hu = 1000 * (fdk(sample.truth, sample.geometry, grid, make_projector("cpu")) / sample.mu_water - 1)
    x, y, _ = grid.axes()
    assert abs(hu[(np.hypot(x, y) < 54) & (np.hypot(x - 4, y) > 28)].mean()) < 30


def test_each_detector_fault_has_the_size_asked_for():
    air, quiet = slab(-1000, 10), replace(SMALL, photons=1e8)
    gains = simulate(air, replace(quiet, gain=0.02), seed=0)
    assert gains.twin.std() == pytest.approx(0.02, rel=0.1)
    np.testing.assert_allclose(gains.twin[0], gains.twin[1], atol=1e-3)
    assert np.abs(gains.truth).max() < 1e-4
    noisy, noisier = (simulate(air, replace(SMALL, readout_noise=n), seed=0).twin for n in (0, 50))
    assert (noisier - noisy).std() == pytest.approx(50 / 5000, rel=0.05)

    bead = slab(-1000, 10, [block("gold", (1, 1, 1), (1, 0, 1))])
    shadow = (
        1
        - np.exp(-simulate(bead, replace(quiet, blur=1.5), seed=0).corrupted[0, 18:31, 26:39]).sum(axis=0)
        / 13
    )
    assert np.sqrt(shadow @ np.arange(-6, 7) ** 2 / shadow.sum()) == pytest.approx(1.5, rel=0.1)

    edged = simulate(air, replace(quiet, collimator=(0.25, 0, 0, 0.125)), seed=0).truth[0]
    assert min(edged[:10].min(), edged[:, 58:].min()) > 3
    assert edged[15:, :53].max() < 0.01


def test_motion_moves_the_shadow_but_not_the_stated_geometry():
    scanner = Scanner(geometry=circle(np.zeros(20), shape=(40, 40), pixel=0.75), scatter=0, motion_mm=4)
    sample = simulate(slab(-1000, 10, [block("steel", (2, 2, 2))]), scanner, seed=0)
    track_mm = 0.5 * np.array([np.argwhere(trace).mean(axis=0) for trace in sample.trace])
    assert 1.5 < np.linalg.norm(np.ptp(track_mm, axis=0)) < 4.5
    assert sample.geometry is scanner.geometry


@given(st.integers(0, 2**32))
def test_random_scanners_can_be_reconstructed(seed):
    scanner = random_scanner(np.random.default_rng(seed), views=60, collimator_chance=0.5)
    assert 60 <= scanner.kv <= 125
    assert not Coverage.of(scanner.geometry).warnings()


def test_a_sample_comes_back_from_its_file_and_a_damaged_one_is_refused(tmp_path):
    sample, path = simulate(PLATED, SMALL, seed=0), tmp_path / "sample.npz"
    sample.save(path)
    loaded = Sample.load(path)
    for name in ("corrupted", "twin", "truth", "path_mm", "trace", "mu_water", "kv", "notes"):
        np.testing.assert_equal(getattr(loaded, name), getattr(sample, name))
    np.testing.assert_array_equal(loaded.scan().geometry.matrices, SMALL.geometry.matrices)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(InputError, match="cannot be read as a simulated sample"):
        Sample.load(path)


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: replace(SMALL, kv=90_000), "kv must be from 40 to 150"),
        (lambda: replace(SMALL, photons=float("nan")), "photons"),
        (lambda: preset("other"), "agrawal-2023"),
        (lambda: simulate(PLATED, SMALL, seed=0, mode="slow"), "monte-carlo"),
        (lambda: simulate(knee(block("lead", (2, 2, 2))), SMALL, seed=0), "no metal named 'lead'"),
        (lambda: simulate(slab(np.nan, 10), SMALL, seed=0), "not finite"),
    ],
)
def test_bad_settings_are_named(attempt, words):
    with pytest.raises(InputError, match=words):
        attempt()
