"""Bodies far wider than the field, against their exact line integrals."""

import numpy as np
import pytest
import SimpleITK as sitk

import cbctmar
from analytic import circle, mean_near
from cbctmar.arrays import as_numpy, as_tensor
from cbctmar.calibration.body import fit_body
from cbctmar.grid import Grid
from cbctmar.methods import make_projector
from cbctmar.tomography.fdk import fdk
from inputs.columns import integrals
from pretend_gpu import pretend_gpu

WATER = 0.02
CPU = make_projector("cpu")
FULL = circle(np.arange(0, 360, 3), shape=(16, 96), pixel=2.7, sod=650, sdd=1100)  # a field of 152 mm
ORBITS = {
    "full": FULL,
    "short": circle(np.arange(0, 200, 2), shape=(16, 96), pixel=2.7, sod=650, sdd=1100),
    "half-fan": FULL.cropped(rows=(0, 16), columns=(32, 96)),
    "horizontal axis": FULL.transposed(),
}
# (x, y, two half axes in mm, added attenuation over water's). The field is centred on the spine.
TORSO = [(15, -50, 180, 120, 0.9), (15, -50, 160, 102, 0.14), (0, 0, 18, 16, 0.3)]
CHEST = [*TORSO, (-75, -55, 48, 70, -0.85), (95, -55, 48, 70, -0.85)]
MUSCLE_AT = [(0, -60, 0), (0, -30, 0), (-45, 30, 0), (45, 30, 0), (0, 38, 0)]


def shadows(geometry, ellipses):
    if geometry is ORBITS["horizontal axis"]:
        return shadows(FULL, ellipses).swapaxes(1, 2)
    rows, columns = (np.arange(n) - (n - 1) / 2 for n in geometry.shape)
    rays = (geometry.detector - geometry.source)[:, None] + columns[:, None] * geometry.u[:, None]
    rays = rays[..., :2] / np.linalg.norm(rays, axis=-1, keepdims=True)
    total = 0
    for x, y, a, b, density in ellipses:
        start, step = (geometry.source[:, None, :2] - (x, y)) / (a, b), rays / (a, b)
        square = (step**2).sum(-1)
        chord = (
            2 * np.sqrt(((step * start).sum(-1) ** 2 - square * ((start**2).sum(-1) - 1)).clip(0)) / square
        )
        total = total + WATER * density * chord
    return np.repeat(total[:, None], len(rows), axis=1).astype(np.float32)


def readings(geometry, ellipses, places=MUSCLE_AT, mu_water=WATER):
    volume = cbctmar.reconstruct(cbctmar.Scan(shadows(geometry, ellipses), geometry, mu_water), voxel=2)
    return np.array([mean_near(volume, place, 4) for place in places])


@pytest.mark.parametrize("orbit", ORBITS)
def test_muscle_beside_the_spine_is_within_30_hu(orbit):
    np.testing.assert_allclose(readings(ORBITS[orbit], TORSO), 40, atol=30)


def test_lungs_do_not_hide_how_wide_the_chest_is():
    np.testing.assert_allclose(readings(FULL, CHEST), 40, atol=30)


@pytest.mark.parametrize(
    ("density", "size"), [(1, 1), (1.12, 1), (2.5, 0.7)], ids=["water", "acrylic", "bone"]
)
def test_an_even_object_keeps_its_own_value(density, size):
    found = readings(FULL, [(15, -30, 180 * size, 130 * size, density)])
    np.testing.assert_allclose(found, 1000 * (density - 1), atol=15 * density)


def test_muscle_is_even_and_fat_is_darker_when_water_is_not_given():
    *muscle, fat = readings(FULL, TORSO, [*MUSCLE_AT, (10, 61, 0)], mu_water=None)
    np.testing.assert_allclose(muscle, 0, atol=30)
    assert fat == pytest.approx(-135, abs=30)


def test_a_scan_that_is_whole_gets_no_outline_even_with_a_rail_outside_it():
    views = integrals(FULL, [(0, 0, 65, WATER), (-110, 60, 6, 0.4)])
    assert fit_body(cbctmar.Scan(views, FULL), CPU) is None


def test_a_dark_frame_is_not_taken_for_a_patient():
    views = integrals(FULL, [(5, 0, 15, WATER)])
    views[..., :6] = views[..., -6:] = 1
    assert fit_body(cbctmar.Scan(views, FULL, WATER), CPU) is None


@pytest.mark.parametrize("place", [(30, -20), (-110, -50)], ids=["in the field", "outside it"])
def test_metal_does_not_move_the_outline(place):
    views, grid = shadows(FULL, TORSO), Grid.of(size=(34, 34, 1), voxel=3)
    metal = np.tanh(shadows(FULL, [(*place, 5, 5, 25)]) / 3) * 3
    clean, swayed = (
        fdk(views, FULL, grid, CPU, body=fit_body(cbctmar.Scan(stack, FULL, WATER), CPU))
        for stack in (views, views + metal)
    )
    assert np.abs(swayed - clean).mean() / WATER * 1000 < 10


def test_a_gpu_extends_the_rows_alike():
    views = shadows(FULL, [*TORSO, (-110, -50, 5, 5, 20)])
    scan = cbctmar.Scan(views, FULL, WATER)
    body, grid = fit_body(scan, CPU), Grid.of(size=(60, 60, 4), voxel=3)
    expected = sitk.GetArrayFromImage(cbctmar.reconstruct(scan, voxel=3, backend="cpu"))
    with pretend_gpu():
        found = sitk.GetArrayFromImage(cbctmar.reconstruct(scan, voxel=3, backend="astra"))
        wide = as_numpy(
            fdk(as_tensor(views, "cuda"), FULL, grid, make_projector("astra"), masked=False, body=body)
        )
    np.testing.assert_allclose(found, expected, atol=0.5)
    np.testing.assert_allclose(wide, fdk(views, FULL, grid, CPU, masked=False, body=body), atol=1e-5)
