"""The physics table and the Monte Carlo against NIST's values and xraylib's differential cross-sections."""

from dataclasses import replace

import numpy as np
import pytest
import xraylib
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from analytic import circle
from cbctmar.methods import make_projector
from cbctmar.runtime import progress
from cbctmar_training.simulation import monte_carlo
from cbctmar_training.simulation.fast import Beam, draw_energy
from cbctmar_training.simulation.paths import RayTracer
from cbctmar_training.simulation.physics import ENERGIES_KEV, physics_table
from cbctmar_training.simulation.scanner import Scanner
from cbctmar_training.simulation.simulator import simulate
from cbctmar_training.simulation.spectrum import spectrum
from cbctmar_training.simulation.tissue import CORTEX_HU, split_tissue
from cbctmar_training.simulation.transport import follow_photons
from cbctmar_training.simulation.world import build_world
from simple_phantoms import block, knee, slab

# Hubbell and Seltzer, NISTIR 5632: cm2/g at 40, 60 and 100 keV.
# Then g/cm3, a thickness in mm, and that thickness as a phantom.
NIST = {
    "water": ((0.2683, 0.2059, 0.1707), 1.0, 50, slab(0, 50)),
    "bone": ((0.6655, 0.3148, 0.1855), 1.92, 10, slab(CORTEX_HU, 10)),
    "titanium": ((2.214, 0.7661, 0.2721), 4.51, 1.5, slab(-1000, 10, [block("titanium", (20, 1.5, 20))])),
}
PENCIL = circle([0], shape=(1, 1), pixel=0.01)


def line(*bins):
    return np.isin(np.arange(len(ENERGIES_KEV)), bins) / len(bins)


def pencil(phantom, photons, count):
    rng = np.random.default_rng(0)
    return follow_photons(build_world(phantom), PENCIL, photons, np.zeros(count, np.int64), rng)


@pytest.mark.parametrize("material", NIST)
@pytest.mark.parametrize(("index", "kev"), [(0, 40), (1, 60), (2, 100)])
def test_both_modes_transmit_what_nist_says(material, index, kev):
    per_gram, density, thickness, phantom = NIST[material]
    expected = np.exp(-per_gram[index] * density * thickness / 10)
    photons = line(kev - 1, kev)

    fates = pencil(phantom, photons, 500_000)[:, 0]
    assert np.mean((fates["scatterings"] == 0) & (fates["kev"] > 0)) == pytest.approx(expected, rel=0.01)

    paths, beam = RayTracer(phantom, 0.1, make_projector("cpu")).paths(PENCIL), Beam(photons)
    traced = beam.through_tissue(paths.water_mm[0], paths.bone_mm[0])
    if phantom.metal:
        traced = beam.with_metal(traced, paths.water_mm[0], paths.bone_mm[0], paths.metal(0))
    assert traced[0, 0, 0] == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    ("formula", "phantom"),
    [("H2O", slab(0, 8)), ("Ti", slab(-1000, 1, [block("titanium", (0.02, 1, 0.02), voxel=0.02)]))],
)
def test_scattering_angles_follow_their_distributions(formula, phantom):
    """Compton's angle is read from the energy kept, Rayleigh's from where the photon lands."""
    if not phantom.metal:  # A thin rod, which scattered photons leave at once whatever their angle.
        phantom = replace(phantom, grid=replace(phantom.grid, spacing=(0.01, 0.8, 0.01)))
    kev = 60.5
    fates = pencil(phantom, line(60), 600_000)[:, 0]
    once = fates[(fates["scatterings"] == 1) & (fates["kev"] > 0)]
    compton = np.arccos(np.clip(1 - 510.999 * (1 / once["kev"][once["kev"] < kev] - 1 / kev), -1, 1))
    elastic = once[(once["kev"] == kev) & (once["row"] > -1e8)]
    rayleigh = np.arctan(np.hypot(elastic["row"], elastic["column"]) * 0.01 / 200)

    totals = []
    for angles, differential, widest in [
        (compton, xraylib.DCS_Compt_CP, np.pi),
        (rayleigh, xraylib.DCS_Rayl_CP, np.pi / 2),
    ]:
        edges = np.linspace(0, widest, 1000)
        below = np.cumsum([0, *(differential(formula, kev, a) * np.sin(a) for a in edges[1:])]) * edges[1]
        totals.append(below[-1])
        assert len(angles) > 5000
        assert stats.kstest(np.interp(angles, edges, below / below[-1]), "uniform").statistic < 0.02
    assert len(rayleigh) / len(compton) == pytest.approx(totals[1] / totals[0], rel=0.06)

    azimuth = np.arctan2(elastic["row"] - 0.5, elastic["column"] - 0.5)
    assert stats.kstest(azimuth, "uniform", (-np.pi, 2 * np.pi)).statistic < 0.02


def test_each_photon_conserves_energy():
    fates = pencil(knee(block("steel", (10, 2, 10))), line(80), 100_000)
    assert fates["scatterings"].max() > 5
    np.testing.assert_allclose(fates["kev"] + fates["absorbed_kev"], 80.5, rtol=1e-6)


def test_a_thin_slab_absorbs_the_energy_that_nist_says():
    """Water's mass energy-absorption coefficient at 60 keV is 0.03190 cm2/g."""
    rod = slab(0, 4)
    rod = replace(rod, grid=replace(rod.grid, spacing=(0.01, 0.4, 0.01)))
    absorbed = pencil(rod, line(59, 60), 1_000_000)["absorbed_kev"][:, 0].mean(dtype=float)
    interacting = 1 - np.exp(-0.2059 * 0.4)
    assert absorbed / 60 == pytest.approx(interacting * 0.03190 / 0.2059, rel=0.03)


@pytest.mark.parametrize("mode", ["fast", "monte-carlo"])
def test_the_seed_alone_decides_the_result(mode, monkeypatch):
    phantom = knee(block("steel", (10, 4, 10)), voxel=4)
    scanner = Scanner(
        geometry=circle([0, 70, 140], shape=(12, 16), pixel=10), photons=200, motion_mm=1, gain=0.01
    )
    monkeypatch.setattr(monte_carlo, "BATCH", 3000)
    samples = []
    for threads, seed in [(1, 5), (4, 5), (1, 6)]:
        monkeypatch.setattr(progress, "thread_count", lambda threads=threads: threads)
        samples.append(simulate(phantom, scanner, seed=seed, mode=mode))
    for stack in ("corrupted", "twin", "truth", "path_mm"):
        np.testing.assert_array_equal(getattr(samples[0], stack), getattr(samples[1], stack))
    assert not np.array_equal(samples[0].corrupted, samples[2].corrupted)


@pytest.mark.parametrize("mean", [0.3, 4.0, 19.0, 21.0, 3000.0])
def test_photon_counts_are_poisson(mean):
    expected = np.full((3, 400, 500), mean, np.float32)  # Photons of exactly 1 keV.
    counts = draw_energy(expected, np.random.default_rng(0).standard_normal((2, 400, 500), np.float32))
    assert counts.mean(dtype=float) == pytest.approx(mean, rel=0.01)
    assert counts.var(dtype=float) == pytest.approx(mean, rel=0.02)
    assert stats.skew(counts.ravel().astype(float)) == pytest.approx(mean**-0.5, abs=0.03)
    assert np.mean(counts == 0) == pytest.approx(np.exp(-mean), abs=0.003)


@given(st.floats(0, 400), st.floats(0, 100))
def test_the_lookup_equals_the_sum_over_the_spectrum(water, bone):
    photons = spectrum(kv=90, aluminium_mm=2.5)
    passed = photons * np.exp(-physics_table().mu[:, :2] @ [water, bone])
    looked_up = Beam(photons).through_tissue(np.float32([water]), np.float32([bone]))
    np.testing.assert_allclose(looked_up[:, 0], [passed @ ENERGIES_KEV**n for n in range(3)], rtol=0.003)


def test_attenuation_is_continuous_in_hu_and_equals_it_at_70_kev():
    hu = np.arange(-1000, 4000, dtype=np.float32)
    mu = physics_table().mu[5:, :2].astype(float)
    shown = 1000 * (mu / mu[:, :1] @ split_tissue(hu) - 1)
    np.testing.assert_allclose(shown[64:66].mean(axis=0), hu, atol=2)
    assert (np.diff(shown) > 0).all()
    assert np.diff(shown[35:]).max() < 5


def test_the_spectrum_ends_at_the_kv_hardens_with_filters_and_survives_a_bad_cache(tmp_path, monkeypatch):
    from cbctmar_training.simulation.spectrum import _unfiltered

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    computed = _unfiltered.__wrapped__(90)
    (kept,) = tmp_path.glob("cbctmar/*.npy")
    np.testing.assert_array_equal(_unfiltered.__wrapped__(90), computed)
    kept.write_bytes(kept.read_bytes()[:200])
    np.testing.assert_array_equal(_unfiltered.__wrapped__(90), computed)

    import spekpy

    ours = spectrum(kv=90, aluminium_mm=2.5, copper_mm=0.5)
    theirs = spekpy.Spek(kvp=90, th=12).filter("Al", 2.5).filter("Cu", 0.5)
    assert ours[89] > 0 == ours[90:].sum()
    assert ours @ ENERGIES_KEV == pytest.approx(theirs.get_emean(), abs=0.2)
