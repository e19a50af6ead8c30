"""The SEG, the models and the series land where the source's slices are."""

import json
import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import trimesh

import cbctmar
from formats import samples
from formats.exported import assert_valid, marked_points, slices_in

HEIGHTS = (0, 1, 2, 3, 7, 8, 9, 10)
STEPS = {"upright": (0, 0, 2), "tilted": (0, 0.5, 2)}


def save_uneven(folder, step):
    """A series with a gap, and metal in the two slices above the gap. Returns its files and its centre."""
    stored = np.full((len(HEIGHTS), 20, 28), 1024, "<u2")
    stored[4:6, 8:12, 10:16] = 4000
    center = samples.ORIGIN + 7.5 * np.array(step) + (12.5 * samples.PIXEL[0], 9.5 * samples.PIXEL[1], 0)
    return samples.save_series(folder, stored, places=HEIGHTS, step=step), center


def as_itk_reads(files):
    """Evenly spread and upright, as Slicer holds the series."""
    return sitk.ReadImage([str(file) for file in files])


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
@pytest.mark.parametrize("reader", ["ours", "cropped", "zipped", "itk", "itk, downwards"])
def test_a_volume_that_has_been_through_nrrd_goes_back_on_its_slices(
    command, tmp_path, monkeypatch, reader, step
):
    monkeypatch.chdir(tmp_path)
    files, center = save_uneven(tmp_path / "in", step)
    image = as_itk_reads(files) if reader.startswith("itk") else cbctmar.read_volume("in")
    image = {"cropped": image[3:, 2:18, 2:], "itk, downwards": image[:, :, ::-1]}.get(reader, image)
    like = f"{shutil.make_archive('in', 'zip', 'in')}/{files[0].name}" if reader == "zipped" else files[0]
    for name, volume in (("v", image), ("metal", image > 2000), ("u", image * 0)):
        cbctmar.write_volume(volume, f"{name}.nrrd")
    command("convert v.nrrd -o out --check-frame --given-metal metal.nrrd --seg seg.dcm --like", like)
    command("models v.nrrd -o models --given-metal metal.nrrd --uncertainty u.nrrd --like", like)

    first, corner = (2, (1.5, 1.6, 0)) if reader == "cropped" else (0, 0)
    written = slices_in(tmp_path / "out")
    expected = samples.ORIGIN + corner + np.outer(HEIGHTS[first:], step)
    np.testing.assert_allclose([tags.ImagePositionPatient for tags in written], expected, atol=1e-3)
    assert [tags.pixel_array.max() > 2000 for tags in written] == [k in (4, 5) for k in range(first, 8)]
    assert written[0].FrameOfReferenceUID == pydicom.dcmread("seg.dcm").FrameOfReferenceUID == samples.FRAME
    np.testing.assert_allclose(marked_points("seg.dcm").mean(axis=0), center, atol=1e-3)
    assert_valid("seg.dcm", "Segmentation")
    metal = trimesh.load("models/metal.stl")
    assert metal.is_volume and center[2] + 1 < metal.bounds[1, 2] < center[2] + 3
    assert metal.center_mass[0] == pytest.approx(center[0], abs=0.05)


@pytest.mark.parametrize("evened", [False, True])
@pytest.mark.parametrize("part", [np.s_[:, :, :], np.s_[3:, 2:18, 2:], np.s_[:, :, ::-1]])
def test_the_voxels_tell_whether_uneven_slices_were_resampled(command, tmp_path, monkeypatch, evened, part):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    stored = rng.normal(1024, 20, (len(HEIGHTS), 20, 28)).astype("<u2")
    files = samples.save_series(tmp_path / "in", stored, places=HEIGHTS)
    heights = np.linspace(0, HEIGHTS[-1], len(HEIGHTS)) if evened else np.array(HEIGHTS)
    hu = np.apply_along_axis(lambda column: np.interp(heights, HEIGHTS, column), 0, stored) - 1024
    streaks = 200 * np.sin(np.arange(20) / 2)[:, None] + rng.normal(0, 10, hu.shape)
    image = sitk.GetImageFromArray(hu - streaks)
    image.CopyInformation(as_itk_reads(files))
    cbctmar.write_volume(image[part], "v.nrrd")
    command("convert v.nrrd -o out --check-frame --like", files[0])
    written = slices_in(tmp_path / "out")
    expected = samples.ORIGIN[2] + 2 * heights[part[2].start :]
    np.testing.assert_allclose([tags.ImagePositionPatient[2] for tags in written], expected, atol=1e-3)
    assert written[0].FrameOfReferenceUID == samples.FRAME


@pytest.mark.parametrize("output", ["out", "out.dcm"])
def test_one_run_writes_everything(command, tmp_path, monkeypatch, output):
    monkeypatch.chdir(tmp_path)
    center = save_uneven(tmp_path / "in", STEPS["upright"])[1]
    more = "--seg seg.dcm --models models --uncertainty u.nrrd --picture p.png --picture-window -160 240"
    command(f"correct-volume in -o {output} --threshold 2900 {more} --region", *center, 10, 10, 18)
    np.testing.assert_allclose(marked_points("seg.dcm").mean(axis=0), center, atol=1e-3)
    assert_valid("seg.dcm", "Segmentation")
    assert pydicom.dcmread("seg.dcm").PatientName == samples.PRIVATE["PatientName"]
    (implant,) = json.loads((tmp_path / "out.json").read_text())["implants"]
    np.testing.assert_allclose(implant["center_mm"], center, atol=0.1)
    np.testing.assert_allclose(trimesh.load("models/metal.stl").center_mass, center, atol=0.1)
    assert sitk.ReadImage("u.nrrd").GetSize() == cbctmar.read_volume(output, allow_missing=True).GetSize()


def test_a_scan_with_no_metal_has_an_empty_seg_and_only_a_bone_model(command, here):
    command("correct-volume clean.nrrd -o out --seg seg.dcm --models models")
    assert_valid("seg.dcm", "Segmentation")
    assert not len(marked_points("seg.dcm")) and [file.name for file in (here / "models").iterdir()] == [
        "bone.stl"
    ]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("-o out.nrrd --seg seg.dcm", "must be a folder or .dcm"),
        ("-o out --seg out/seg.dcm", "beside the series' folder"),
        ("-o out.nrrd --models scan", "not an empty folder"),
        ("-o out.nrrd --models models --bone-level -5", "would take in the soft tissue"),
        ("-o out.nrrd --picture p.png --picture-window 5 5", "lower value to a higher"),
    ],
)
def test_outputs_that_cannot_be_made_are_refused_and_leave_nothing(command, here, contents, words, complaint):
    before = contents(here)
    assert complaint in command(f"correct-volume clean.nrrd {words}", code=2).err
    assert contents(here) == before
