"""Volume files in and out, and what happens when either goes wrong."""

import gzip
import os
import tracemalloc

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

import analytic
from cbctmar import InputError, read_volume, write_volume
from cbctmar.io.atomic import atomic_path, refuse_overwriting
from cbctmar.io.volumes import check_volume_output, refuse_projections
from formats.samples import assert_same, contents, full_disk, save_series, volume, voxels

NAMES = ["a.nrrd", "a.nhdr", "a.mha", "a.mhd", "a.nii", "a.nii.gz"]


def largest_file(folder):
    return max((path for path in folder.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)


@pytest.mark.parametrize("name", [*NAMES, "new/Knée 1.NII.GZ", "a.b.NRRD", "A.MHD"])
def test_metal_and_place_survive_every_format(tmp_path, name):
    image = volume()
    image[3, 4, 5] = 90_000.5
    write_volume(image, tmp_path / name)
    assert_same(read_volume(tmp_path / name), image)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_simpleitk_reads_our_nrrd_in_every_type(tmp_path, dtype):
    image = volume(np.arange(120).reshape(4, 5, 6).astype(dtype))
    write_volume(image, tmp_path / "a.nrrd")
    back = sitk.ReadImage(tmp_path / "a.nrrd")
    assert back.GetPixelID() == image.GetPixelID()
    assert_same(back, image)


def test_nrrd_is_written_without_a_copy(tmp_path):
    image = volume(np.zeros((64, 128, 128), np.float32))
    image.SetMetaData("cbctmar.source", "somewhere")
    tracemalloc.start()
    write_volume(image, tmp_path / "a.nrrd")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6
    assert 0 < (tmp_path / "a.nrrd").stat().st_size - 4 * image.GetNumberOfPixels() < 1000


@pytest.mark.parametrize("name", NAMES)
def test_only_the_handedness_leaves_with_the_voxels(tmp_path, name):
    save_series(tmp_path / "Zoe")
    image = read_volume(tmp_path / "Zoe")
    for key in ("0010|0010", "ITK_FileNotes", "aux_file", "NRRD_content"):
        image.SetMetaData(key, "Zoe")
    image.SetMetaData("cbctmar.handedness_known", "false")
    keys = image.GetMetaDataKeys()
    write_volume(image, tmp_path / "out" / name)
    for data in contents(tmp_path / "out").values():
        assert b"Zoe" not in (gzip.decompress(data) if name.endswith(".gz") else data)
    assert read_volume(tmp_path / "out" / name).GetMetaData("cbctmar.handedness_known") == "false"
    assert image.GetMetaDataKeys() == keys


def test_a_file_cannot_name_a_patient_for_its_own_export(tmp_path):
    image = volume()
    image.SetMetaData("cbctmar.source", str(save_series(tmp_path / "other")[0]))
    sitk.WriteImage(image, tmp_path / "a.nrrd")
    assert not read_volume(tmp_path / "a.nrrd").HasMetaDataKey("cbctmar.source")


def test_a_sheared_volume_keeps_its_place_in_nifti(tmp_path):
    image = volume(np.full((12, 20, 28), -1000, np.float32), [[1, 0, 0], [0, 1, 0.5], [0, 0, 0.75**0.5]])
    image[10, 8, 9] = 5000
    write_volume(image, tmp_path / "a.nii")
    back = sitk.ReadImage(tmp_path / "a.nii")
    weights = voxels(back) + 1000
    centre = (np.indices(weights.shape) * weights).sum(axis=(1, 2, 3))[::-1] / weights.sum()
    found = back.TransformContinuousIndexToPhysicalPoint(centre)
    np.testing.assert_allclose(found, image.TransformIndexToPhysicalPoint((10, 8, 9)), atol=0.01)


def test_a_single_time_point_is_a_volume_and_other_shapes_are_not(tmp_path):
    sitk.WriteImage(sitk.JoinSeries([volume()]), tmp_path / "one.nrrd")
    assert_same(read_volume(tmp_path / "one.nrrd"), volume())
    for image in (sitk.JoinSeries([volume()] * 2), sitk.Compose([volume()] * 3), sitk.Image(8, 8, 1)):
        sitk.WriteImage(image, tmp_path / "bad.nrrd")
        with pytest.raises(InputError, match="not a 3D volume"):
            read_volume(tmp_path / "bad.nrrd")


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("name", NAMES)
@given(kept=st.floats(0, 0.99))
def test_a_truncated_file_is_refused(tmp_path_factory, name, compress, kept):
    folder = tmp_path_factory.mktemp("cut")
    sitk.WriteImage(volume(), folder / name, compress)
    file = largest_file(folder)
    os.truncate(file, int(file.stat().st_size * kept))
    with pytest.raises(InputError, match=r"truncated|damaged"):
        read_volume(folder / name)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha"])
def test_damage_inside_a_compressed_file_is_refused(tmp_path, name):
    sitk.WriteImage(volume(), tmp_path / name, True)
    data = bytearray((tmp_path / name).read_bytes())
    data[3000:3100] = bytes(100)
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match="damaged"):
        read_volume(tmp_path / name)


def test_big_endian_data_and_gzip_in_several_parts(tmp_path):
    data = voxels(volume()).astype(">f4").tobytes()
    header = b"NRRD0004\ntype: float\ndimension: 3\nsizes: 28 20 6\nendian: big\nencoding: gzip\n\n"
    (tmp_path / "a.nrrd").write_bytes(header + gzip.compress(data[:999]) + gzip.compress(data[999:]))
    np.testing.assert_array_equal(voxels(read_volume(tmp_path / "a.nrrd")), voxels(volume()))


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("name", ["a.nrrd", "a.mha", "a.nii"])
def test_a_header_that_claims_terabytes_is_refused(tmp_path, name, compress):
    sitk.WriteImage(volume(), tmp_path / name, compress)
    data = (tmp_path / name).read_bytes().replace(b"28 20 6", b"8000 8000 8000")
    data = data.replace(np.int16([3, 28, 20, 6]).tobytes(), np.int16([3, 8000, 8000, 8000]).tobytes())
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match="8,000 x 8,000 x 8,000"):
        read_volume(tmp_path / name)


def test_a_missing_data_file_is_named(tmp_path):
    sitk.WriteImage(volume(), tmp_path / "a.mhd")
    (tmp_path / "a.raw").unlink()
    with pytest.raises(InputError, match=r"a\.raw"):
        read_volume(tmp_path / "a.mhd")


@pytest.mark.parametrize("lacking", [20, 900])
@pytest.mark.parametrize("name", [*NAMES, "a.dcm", "series"])
def test_a_full_disk_leaves_everything_as_it_was(tmp_path, name, lacking):
    write_volume(volume(), tmp_path / name)
    room = largest_file(tmp_path).stat().st_size - lacking
    before = contents(tmp_path)
    with full_disk(room), pytest.raises(InputError, match="Cannot write"):
        write_volume(volume(), tmp_path / ("deep/other" if name == "series" else name))
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["series", "empty", "a.dcm"])
def test_ctrl_c_leaves_nothing(tmp_path, name):
    def interrupt(step, fraction):
        if fraction > 0.4:
            raise KeyboardInterrupt

    (tmp_path / "empty").mkdir()
    with pytest.raises(KeyboardInterrupt):
        write_volume(volume(), tmp_path / name, progress=interrupt)
    assert list(contents(tmp_path)) == [tmp_path / "empty"]


@pytest.mark.parametrize("failing", range(4))
def test_ctrl_c_between_the_two_files_of_an_mhd_restores_both(tmp_path, monkeypatch, failing):
    write_volume(volume(), tmp_path / "a.mhd")
    before, replace, calls = contents(tmp_path), os.replace, iter(range(99))

    def interrupted(origin, target):
        replace(origin, target)
        if next(calls) == failing:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_volume(volume()[:5], tmp_path / "a.mhd")
    assert contents(tmp_path) == before


def test_other_files_are_never_replaced(tmp_path):
    sitk.WriteImage(volume(), tmp_path / "a.nhdr")
    sitk.WriteImage(volume(), tmp_path / "b.mhd")
    sitk.WriteImage(volume(), tmp_path / "b.nhdr")
    save_series(tmp_path)[0].rename(tmp_path / "slice.dcm")
    (tmp_path / "folder.nrrd").mkdir()
    before = contents(tmp_path)
    for name, cause in (
        ("a.mhd", r"would replace .*a\.raw"),
        ("b.mhd", r"would replace .*b\.raw"),
        ("slice.dcm", "not an earlier result"),
        ("", "not an empty folder"),
        ("folder.nrrd", "is a folder"),
        ("a.raw/x.nrrd", "Cannot write"),
        ("a.nrd", r"as \.nrd"),
    ):
        with pytest.raises(InputError, match=cause):
            write_volume(volume()[:5], tmp_path / name)
    assert contents(tmp_path) == before


def test_an_empty_working_folder_takes_a_series(tmp_path, monkeypatch):
    (tmp_path / ".DS_Store").touch()
    monkeypatch.chdir(tmp_path)
    write_volume(volume(), ".")
    assert len(os.listdir()) == 7
    for name in ("1.2.840.113", "scan 2024.01.05", "name.v2/"):
        check_volume_output(name)


def test_an_output_may_not_be_an_input(tmp_path):
    source = save_series(tmp_path / "in")[0]
    (tmp_path / "link").symlink_to(tmp_path / "in")
    os.link(source, tmp_path / "twin")
    for outputs, inputs in (
        ([tmp_path / "link" / source.name], [source]),
        ([tmp_path / "twin"], [source]),
        ([tmp_path / "link/new/a.nrrd"], [tmp_path / "in"]),
        ([tmp_path], [source]),
        ([tmp_path / "a", tmp_path / "in/../a"], []),
    ):
        with pytest.raises(InputError):
            refuse_overwriting(outputs, inputs)
    refuse_overwriting([tmp_path / "input.nrrd", None], [tmp_path / "in", None, tmp_path / "absent"])


def test_outputs_have_ordinary_permissions(tmp_path):
    (tmp_path / "plain").touch()
    (tmp_path / "folder").mkdir()
    with atomic_path(tmp_path / "ours") as temporary:
        temporary.touch()
        # On Windows, a file inherits its rights from the folder that it is made in, and a move keeps them.
        assert temporary.parent.stat().st_mode == (tmp_path / "folder").stat().st_mode
    assert (tmp_path / "ours").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_projections_point_to_the_right_command(tmp_path):
    (tmp_path / "1.TIF").touch()
    for path in (tmp_path, tmp_path / "1.TIF"):
        with pytest.raises(InputError, match="'cbctmar correct'"):
            read_volume(path)
    integrals = analytic.line_integrals(analytic.circle(np.arange(0, 360, 30)))
    for views in (integrals, np.exp(-integrals), (40_000 * np.exp(-integrals)).astype(np.uint16)):
        with pytest.raises(InputError, match="'cbctmar correct'"):
            refuse_projections(sitk.GetImageFromArray(views))


def test_real_volumes_are_not_taken_for_projections(shared_data):
    for path in sorted((shared_data / "ct/train").iterdir())[::6]:
        hu = voxels(read_volume(path)).astype(np.float32)
        middle = hu[tuple(slice(n // 3, 2 * n // 3) for n in hu.shape)]
        for values in (hu, hu - hu.min(), middle, middle + 1024):
            refuse_projections(sitk.GetImageFromArray(values))
