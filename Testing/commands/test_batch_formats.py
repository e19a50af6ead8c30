"""Raw, HDF5 and zipped scans as cases of a cohort, and telling scans from volumes."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import SimpleITK as sitk

import cbctmar
from cbctmar.batch import correct_cohort
from cbctmar.io.sources import holds_volume
from formats.samples import save_image

CIRCLE = {"sod": 400, "sdd": 600, "pixel": 2.6}
QUICK = {"segmenter": "cmar", "inpainter": "interpolation", "voxel": 4}


@pytest.fixture
def counts(here):
    Path("cohort").mkdir()
    return np.round(50_000 * np.exp(-cbctmar.read_scan("scan").projections)).astype("<u2")


def assert_each_is_corrected(names, counts, **settings):
    rows = correct_cohort(Path("cohort"), Path("out"), settings=CIRCLE | QUICK | settings)
    assert [(row.name, row.status, row.message) for row in rows] == [(name, "done", "") for name in names]
    np.save("counts.npy", counts)
    alone = cbctmar.correct(cbctmar.read_scan("counts.npy", **CIRCLE), **QUICK).volume
    for row in rows:
        made = sitk.ReadImage(Path("out", row.output))
        np.testing.assert_allclose(sitk.GetArrayFromImage(made), sitk.GetArrayFromImage(alone), atol=0.1)


def test_raw_views_in_a_folder_with_their_reconstruction_or_in_one_file(counts):
    Path("cohort/folder").mkdir()
    for index, view in enumerate(counts):
        view.tofile(f"cohort/folder/view_{index}.raw")
    shutil.copy("clean.nrrd", "cohort/folder/reconstruction.nrrd")
    counts.tofile("cohort/stack.raw")
    assert_each_is_corrected(["folder", "stack"], counts, raw="56x40:uint16")


def test_hdf5_and_zipped_dicom_views(counts):
    Path("cohort/folder").mkdir()
    for name in ("cohort/file.h5", "cohort/folder/scan.hdf5"):
        with h5py.File(name, "w") as file:
            file.create_dataset("exchange/data", data=counts, chunks=(7, 16, 16), compression="gzip")
    Path("views").mkdir()
    for index, view in enumerate(counts):
        save_image(Path(f"views/{index}.dcm"), view, InstanceNumber=index + 1)
    shutil.make_archive("cohort/zipped", "zip", "views")
    assert_each_is_corrected(["file", "folder", "zipped"], counts, arc=360)


@pytest.mark.parametrize("ending", ["nii", "nii.gz"])
def test_a_nifti_file_is_told_by_a_few_planes(counts, monkeypatch, ending):
    sitk.WriteImage(sitk.ReadImage("clean.nrrd"), f"volume.{ending}")
    sitk.WriteImage(sitk.GetImageFromArray(counts), f"views.{ending}")
    depths, execute = [], sitk.ImageFileReader.Execute

    def noting_the_depth(reader):
        depths.append((image := execute(reader)).GetDepth())
        return image

    monkeypatch.setattr(sitk.ImageFileReader, "Execute", noting_the_depth)
    assert holds_volume(Path(f"volume.{ending}"), {}) and not holds_volume(Path(f"views.{ending}"), {})
    assert set(depths) == {1}
