"""Models and the list of implants, on shapes whose sizes are known."""

import numpy as np
import pytest
import SimpleITK as sitk
import trimesh
from scipy import ndimage

from cbctmar.implants import list_implants
from cbctmar.io.models import write_models
from cbctmar.surfaces import make_surfaces
from formats.samples import OBLIQUE

SHAPE, SPACING = (60, 100, 120), (0.25, 0.3, 0.5)
BALL, ROD = np.array([10.0, 15.0, 15.0]), np.array([24.0, 15.0, 15.25])


def placed(voxels, direction=OBLIQUE):
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing(SPACING)
    image.SetOrigin((5, -7, 90))
    image.SetDirection(direction.ravel().tolist())
    return image


def in_patient(point, direction=OBLIQUE):
    return (5, -7, 90) + direction @ point


def scene():
    """A ball of bone 7 mm in radius, and a rod of metal 4 by 20 mm, in water."""
    points = np.moveaxis(np.indices(SHAPE)[::-1], 0, -1) * SPACING
    ball = np.linalg.norm(points - BALL, axis=-1) < 7
    rod = (np.linalg.norm((points - ROD)[..., :2], axis=-1) < 2) & (np.abs(points[..., 2] - ROD[2]) < 10)
    hu = ndimage.gaussian_filter(500 * ball.astype(np.float32), 1) + 3000 * rod
    hu[:, :10] = -1000
    return hu.astype(np.float32), rod


def saved(folder, hu, metal, uncertainty, direction=OBLIQUE):
    write_models(make_surfaces(placed(hu, direction), metal, placed(uncertainty.astype(np.int16))), folder)
    return {file.stem: trimesh.load(file) for file in folder.iterdir()}


@pytest.mark.parametrize("direction", [OBLIQUE, OBLIQUE * (1, 1, -1)], ids=["turned", "mirrored"])
def test_the_models_have_the_true_size_and_place(tmp_path, direction):
    hu, rod = scene()
    models = saved(tmp_path, hu, rod, np.full(SHAPE, 20), direction)
    for name, volume, center in (
        ("bone", 4 / 3 * np.pi * 7**3, BALL),
        ("metal", np.pi * 2**2 * 20, ROD),
    ):
        assert models[name].is_volume and models[name].body_count == 1
        assert models[name].volume == pytest.approx(volume, rel=0.05)
        np.testing.assert_allclose(models[name].center_mass, in_patient(center, direction), atol=0.05)


def test_a_thin_plate_is_bone_where_it_is_certain_and_a_streak_where_it_is_not(tmp_path):
    hu, rod = scene()
    hu[20:40, 50:51, 60:118] += 900
    certain = np.full(SHAPE, 20)
    doubtful = np.where(np.arange(120) > 66, 600, certain)
    for name, uncertainty, reach in (("a", certain, 19), ("b", doubtful, 7.5)):
        bone = saved(tmp_path / name, hu, rod, uncertainty)["bone"]
        assert ((bone.vertices - in_patient(BALL)) @ OBLIQUE[:, 0]).max() == pytest.approx(reach, abs=1)


def test_noise_that_fills_the_volume_and_a_wire_of_one_voxel_give_closed_models(tmp_path):
    hu = np.random.default_rng(0).integers(-2, 4, (12, 30, 30)).astype(np.int16) * 250
    wire = np.zeros(hu.shape, bool)
    wire[:, 0, 0] = True
    models = saved(tmp_path, hu, wire, np.zeros(hu.shape))
    assert models["bone"].is_volume and models["metal"].is_volume and models["metal"].body_count == 1
    assert np.ptp(models["metal"].vertices @ OBLIQUE[:, 2]) > 5.5


def test_implants_are_measured_along_their_own_axes():
    metal = scene()[1]
    metal[3, 4, 5] = True
    rod, speck = list_implants(placed(metal.view(np.uint8)))
    assert rod.volume_mm3 == pytest.approx(np.pi * 2**2 * 20, rel=0.03)
    np.testing.assert_allclose(rod.size_mm, (20, 4, 4), atol=0.3)
    np.testing.assert_allclose(rod.center_mm, in_patient(ROD), atol=0.1)
    np.testing.assert_allclose(speck.size_mm, SPACING[::-1], atol=0.051)
    assert list_implants(placed(np.zeros((2, 2, 2), np.uint8))) == []
