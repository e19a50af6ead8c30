import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from cbctmar.errors import InputError
from cbctmar.grid import Grid
from cbctmar.io.volumes import write_volume
from cbctmar_training.simulation.anatomy.canvas import resample
from cbctmar_training.simulation.anatomy.ct import find_ct, read_ct
from cbctmar_training.simulation.anatomy.texture import add_trabeculae
from cbctmar_training.simulation.implants import Implant
from cbctmar_training.simulation.implants.sites import Skeleton
from cbctmar_training.simulation.scenes import ANATOMIES, random_phantom
from cbctmar_training.simulation.showcase import demo_phantom

SMALL = {"voxel": 1.0, "extent_mm": (140, 140, 30), "metal_voxel": 0.4}


def blurry_leg():
    """A tube of bone 24 mm across in a leg that the volume cuts, in 3 mm slices."""
    y, x = np.mgrid[-45:45, -30:60]
    radius = np.hypot(x, y)
    section = np.select([radius < 8, radius < 12, radius < 52], [-50.0, 1200, 40], -1000)
    image = sitk.GetImageFromArray(
        np.tile(ndimage.gaussian_filter(section, 1.0), (20, 1, 1)).astype(np.int16)
    )
    image.SetSpacing((1, 1, 3))
    return image


@pytest.fixture(scope="module")
def ct_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ct")
    sitk.WriteImage(blurry_leg(), folder / "leg.nii.gz")
    return find_ct(folder)


def metal_points(phantom):
    return np.concatenate(
        [
            np.argwhere(part.fraction > 0.5)[:, ::-1] * part.grid.spacing + part.grid.origin
            for part in phantom.metal
        ]
    )


def hu_at(phantom, points, hu=None):
    index = ((points - phantom.grid.origin) / phantom.grid.spacing).T[::-1]
    return ndimage.map_coordinates(phantom.hu if hu is None else hu, index, order=0, mode="nearest")


def test_resampling_agrees_with_scipy():
    rng = np.random.default_rng(0)
    volume, matrix = rng.random((7, 8, 9), np.float32), rng.normal(size=(3, 4)) + np.array([0, 0, 0, 3])
    grid = Grid.of(size=(6, 5, 4), voxel=(1.0, 0.7, 1.2), center=(1, 0, -1))
    index = np.tensordot(matrix, np.broadcast_arrays(*grid.axes(), 1), axes=1)
    expected = ndimage.map_coordinates(volume, index[::-1], order=1, mode="nearest")
    np.testing.assert_allclose(resample(volume, matrix, grid), expected, atol=1e-4)


@pytest.mark.parametrize("anatomy", ANATOMIES)
def test_each_anatomy_is_repeatable_and_ends_inside_the_grid(anatomy, ct_files):
    first, again, other = (
        random_phantom(
            np.random.default_rng(seed), ct_files, anatomy=anatomy, table=False, details=False, **SMALL
        )
        for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first.hu, again.hu)
    assert (first.hu != other.hu).any()
    assert first.hu.dtype == np.float32
    bone_hu = 200 if anatomy == "dummy" else 900  # A dummy may have no cortex.
    assert -1000.01 <= first.hu.min() < bone_hu < first.hu.max() < 3100
    assert max(first.hu[:, [0, -1]].max(), first.hu[:, :, [0, -1]].max()) < -900
    assert first.metal


def test_cortex_comes_out_sharper_than_in_the_ct(ct_files):
    def edge_share(hu):
        return ((hu > 200) & (hu < 0.7 * hu.max())).sum() / (hu > 200).sum()

    keywords = {"voxel": 0.5, "extent_mm": (90, 90, 8), "implants": 0, "cast": False, "table": False}
    phantom = random_phantom(np.random.default_rng(0), ct_files, anatomy="ct", details=False, **keywords)
    assert edge_share(phantom.hu) < 0.7 * edge_share(ndimage.zoom(read_ct(ct_files[0]).hu[0], 2, order=1))


def test_trabeculae_keep_the_mean_and_spare_soft_tissue():
    grid = Grid.of(size=48, voxel=0.4)
    hu = np.full(grid.shape, 300, np.float32)
    hu[:8] = 40
    add_trabeculae(np.random.default_rng(0), hu, grid)
    assert (hu[:8] == 40).all()
    assert hu[8:].mean() == pytest.approx(300, abs=5)
    assert hu[8:].std() > 80


def test_a_site_finds_the_axis_and_the_surface_of_an_oblique_bone():
    grid = Grid.of(size=(90, 90, 80), voxel=1.0)
    axis = np.array([0.3, -0.2, 1]) / np.linalg.norm([0.3, -0.2, 1])
    points = np.stack(np.broadcast_arrays(*grid.axes()), axis=-1) - (8, 5, 0)
    radius = np.linalg.norm(np.cross(points, axis), axis=-1)
    hu = np.select([radius < 8, radius < 12], [-50, 1400], 40).astype(np.float32)
    site = Skeleton(hu, grid).site(np.random.default_rng(0), near=(0, 0, 0))
    assert site.frame[:, 2] @ axis > 0.995
    assert np.linalg.norm(np.cross(site.center - (8, 5, 0), axis)) < 1.5
    assert site.girth == pytest.approx(12, abs=1)


@pytest.mark.parametrize("seed", range(3))
def test_screws_are_in_bone_and_a_fixator_reaches_past_the_skin(ct_files, seed):
    keywords = {"anatomy": "ct", "cast": False, "table": False, **SMALL}
    screwed = random_phantom(np.random.default_rng(seed), ct_files, implants=["screw"], **keywords)
    bone = np.array([ndimage.binary_fill_holes(section > 300) for section in screwed.hu], np.uint8)
    assert hu_at(screwed, metal_points(screwed), bone).mean() > 0.5
    fixed = random_phantom(np.random.default_rng(seed), ct_files, implants=["fixator"], **keywords)
    hu = hu_at(fixed, metal_points(fixed))
    assert (hu < -900).mean() > 0.4
    assert hu.max() > 800


def test_fillings_replace_enamel_and_dentine():
    phantom = random_phantom(np.random.default_rng(0), implants=[Implant("filling", "amalgam")] * 3, **SMALL)
    assert [part.material for part in phantom.metal] == ["amalgam"] * 3
    assert np.median(hu_at(phantom, metal_points(phantom))) > 1300


@pytest.mark.parametrize("extra", ["cast", "table"])
def test_casts_and_tables_lie_outside_the_skin(extra):
    phantom = random_phantom(
        np.random.default_rng(3),
        anatomy="limb",
        implants=0,
        **{"cast": False, "table": False, extra: True},
        **SMALL,
    )
    pieces, _ = ndimage.label(phantom.hu > -300)
    assert np.sort(np.bincount(pieces.ravel())[1:])[-2] > 3000


def test_the_demo_has_steel_on_and_in_its_tibia():
    phantom = demo_phantom(voxel=1.0)
    assert {part.material for part in phantom.metal} == {"steel"}
    hu = hu_at(phantom, metal_points(phantom))
    assert hu.min() > -200
    assert 0.05 < (hu > 800).mean() < 0.5


def test_a_folder_may_hold_files_and_dicom_series_in_any_orientation(tmp_path):
    sitk.WriteImage(sitk.DICOMOrient(blurry_leg(), "ASR"), tmp_path / "A.nrrd")
    write_volume(blurry_leg(), tmp_path / "more" / "series")
    (tmp_path / "notes.txt").write_text("two legs")
    (tmp_path / "._A.nrrd").write_bytes(b"\0")
    turned, series = map(read_ct, find_ct(tmp_path))
    np.testing.assert_array_equal(turned.hu, series.hu)
    np.testing.assert_allclose(turned.spacing, (1, 1, 3))


@pytest.mark.parametrize(
    "convert",
    [
        lambda hu: hu + 1024,
        lambda hu: 0.02 + hu * 2e-5,
        lambda hu: hu / 1000,
        lambda hu: 0 * hu,
        lambda hu: hu * 20,
    ],
)
def test_a_ct_that_is_not_in_hu_is_refused(tmp_path, convert):
    sitk.WriteImage(convert(sitk.Cast(blurry_leg(), sitk.sitkFloat32)), tmp_path / "ct.mha")
    with pytest.raises(InputError, match=r"ct\.mha is not in HU"):
        read_ct(tmp_path / "ct.mha")


def test_empty_folders_and_impossible_requests_are_refused(tmp_path):
    rng = np.random.default_rng(0)
    with pytest.raises(InputError, match="holds no CT volume"):
        find_ct(tmp_path)
    with pytest.raises(InputError, match="no folder"):
        find_ct(tmp_path / "absent")
    with pytest.raises(InputError, match="needs at least one CT"):
        random_phantom(rng, anatomy="ct")
    with pytest.raises(InputError, match="needs the anatomy 'jaws'"):
        random_phantom(rng, anatomy="limb", implants=["crown"])


def test_every_real_training_volume_gives_a_phantom(shared_data):
    for seed, file in enumerate(find_ct(shared_data / "ct" / "train")):
        phantom = random_phantom(
            np.random.default_rng(seed), [file], anatomy="ct", implants=["screw"], **SMALL
        )
        assert (phantom.hu > 200).sum() > 200, file.name
        assert phantom.metal
