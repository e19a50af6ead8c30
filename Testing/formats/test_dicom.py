"""DICOM volumes in and out, against SimpleITK and dciodvfy."""

import logging
import os
import shutil
import subprocess
from pathlib import Path

import gdcm
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from scipy.spatial.transform import Rotation

from cbctmar import InputError, read_volume, write_volume
from cbctmar.io.dicom.series import holds_slices
from formats.samples import (
    FRAME,
    OBLIQUE,
    ORIGIN,
    PIXEL,
    PRIVATE,
    STUDY,
    assert_same,
    dataset,
    decimals,
    edit,
    save_image,
    save_series,
    stored_values,
    volume,
    voxels,
)

AXIAL = volume(direction=np.eye(3))


def simpleitk_reads(path):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else path)


def first_file(path):
    return min(path.iterdir()) if path.is_dir() else path


def compress(path, syntax):
    reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
    reader.SetFileName(str(path))
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName(str(path))
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()


def test_an_unsorted_oblique_series_among_other_files(tmp_path):
    files = save_series(tmp_path / "CD/Zoë 1", axes=OBLIQUE, step=2 * OBLIQUE[:, 2])
    expected = simpleitk_reads(files[0].parent)
    assert_same(expected, volume())
    shutil.copy(files[2], f"{files[2]} - Copy")
    save_series(files[0].parent, stored_values(1), name="scout")
    for name in ("Thumbs.db", "._IM1", "readme.txt"):
        (files[0].parent / name).write_text("not an image")
    for path in (tmp_path, files[0].parent, files[3]):
        assert holds_slices(path)
        assert_same(read_volume(path), expected)


def test_a_tilted_gantry_keeps_every_slice_in_its_place(tmp_path):
    axes = Rotation.from_euler("x", 20, degrees=True).as_matrix()
    save_series(tmp_path / "in", axes=axes)
    image = read_volume(tmp_path / "in")
    assert_same(image, volume(direction=np.column_stack([axes[:, :2], (0, 0, 1)])))
    for name in ("out", "out.dcm", "out.nrrd", "out.mha"):
        write_volume(image, tmp_path / name)
        assert_same(read_volume(tmp_path / name), image)
    assert_same(simpleitk_reads(tmp_path / "out"), simpleitk_reads(tmp_path / "in"))


def test_each_slice_has_its_own_rescale(tmp_path):
    edit(save_series(tmp_path)[2], RescaleSlope=20.5, RescaleIntercept=-1000)
    expected = voxels(AXIAL)
    expected[2] = stored_values()[2] * 20.5 - 1000
    np.testing.assert_array_equal(voxels(read_volume(tmp_path)), expected)


@pytest.mark.parametrize(("dtype", "padding", "hu"), [("<i2", -2000, -3024), ("<u2", 63536, -1000)])
def test_padding_never_passes_for_metal(tmp_path, dtype, padding, hu):
    stored = stored_values().astype(dtype)
    stored[:, 0, 0] = padding
    save_series(tmp_path, stored, PixelPaddingValue=padding)
    expected = voxels(AXIAL)
    expected[:, 0, 0] = hu
    np.testing.assert_array_equal(voxels(read_volume(tmp_path)), expected)


def test_a_missing_slice_is_refused_and_a_change_of_spacing_is_not(tmp_path):
    files = save_series(tmp_path / "gap")
    files[2].unlink()
    with pytest.raises(InputError, match=f"missing between {files[1].name} and {files[3].name}"):
        read_volume(tmp_path / "gap")
    places = np.array([0, 1, 2, 4, 6, 8])
    save_series(tmp_path / "uneven", np.full((6, 20, 28), 100 * places[:, None, None], "<u2"), places=places)
    image = read_volume(tmp_path / "uneven")
    assert image.GetSpacing()[2] == 2
    np.testing.assert_allclose(voxels(image)[:, 0, 0], 100 * np.arange(9) - 1024)


def test_repeated_passes_are_separate_series(tmp_path):
    save_series(tmp_path, AcquisitionNumber=1)
    save_series(tmp_path, stored_values() + 1, name="late", AcquisitionNumber=2)
    with pytest.raises(InputError, match="2 DICOM series"):
        read_volume(tmp_path)
    assert_same(read_volume(tmp_path / "IM0"), AXIAL)
    assert_same(read_volume(tmp_path / "late0"), AXIAL + 1)


def test_several_series_are_listed_without_patient_data(tmp_path, caplog, recwarn):
    caplog.set_level(logging.DEBUG)
    files = save_series(tmp_path)
    save_series(tmp_path, stored_values(4), name="B", SeriesInstanceUID="1.2.3.5", SeriesNumber=12)
    for file in files:
        file.write_bytes(file.read_bytes().replace(STUDY.encode(), STUDY[:-3].encode() + b"Zoe"))
    with pytest.raises(InputError, match=r"--series: 3 \(6 axial .*; 12 \(4 axial") as caught:
        read_volume(tmp_path)
    for wanted in (3, "3", "1.2.3.4"):
        assert_same(read_volume(tmp_path, series=wanted), AXIAL)
    write_volume(read_volume(tmp_path, series=3), tmp_path / "out.dcm")
    with pytest.raises(InputError, match="no series 4"):
        read_volume(tmp_path, series=4)
    said = f"{caught.value} {caplog.text} {[str(warning.message) for warning in recwarn]}"
    assert not any(secret in said for secret in ("Zoe", *PRIVATE.values()))


@pytest.mark.parametrize(
    "syntax",
    [
        "JPEGLosslessProcess14_1",
        "JPEGLSLossless",
        "JPEG2000Lossless",
        "RLELossless",
        "ImplicitVRLittleEndian",
    ],
)
def test_compressed_series(tmp_path, syntax):
    files = save_series(tmp_path)
    for file in files:
        compress(file, syntax)
    assert_same(read_volume(tmp_path), AXIAL)
    os.truncate(files[0], files[0].stat().st_size - 200)
    with pytest.raises(InputError, match=f"{files[0].name} is truncated"):
        read_volume(tmp_path)


@pytest.mark.parametrize("syntax", ["ExplicitVRLittleEndian", "JPEGLSLossless", "JPEG2000Lossless"])
def test_signed_values_of_13_bits(tmp_path, syntax):
    for file in save_series(
        tmp_path, stored_values().astype("<i2") - 1024, BitsStored=13, HighBit=12, RescaleIntercept=0
    ):
        compress(file, syntax)
    assert_same(read_volume(tmp_path), AXIAL)


def test_a_wrong_size_in_a_jpeg_ls_series_is_refused(tmp_path):
    for file in save_series(tmp_path):
        compress(file, "JPEGLSLossless")
        edit(file, Rows=40)
    with pytest.raises(InputError, match="damaged"):
        read_volume(tmp_path)


def test_deflated_files_and_files_without_a_preamble(tmp_path):
    for index, file in enumerate(save_series(tmp_path)):
        tags = pydicom.dcmread(file)
        if index % 2:
            tags.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
            tags.save_as(file)
        else:
            pydicom.dcmwrite(
                file, dataset(**{e.keyword: e.value for e in tags if e.keyword}), implicit_vr=True
            )
    assert_same(read_volume(tmp_path), AXIAL)


@pytest.mark.parametrize("rle", [False, True])
def test_an_enhanced_image_with_shuffled_frames(tmp_path, rle):
    order = [3, 0, 5, 1, 4, 2]
    shared = dataset(
        PixelMeasuresSequence=[dataset(PixelSpacing=list(PIXEL[::-1]))],
        PlaneOrientationSequence=[dataset(ImageOrientationPatient=decimals(OBLIQUE.T[:2]))],
    )
    frames = [
        dataset(
            PlanePositionSequence=[dataset(ImagePositionPatient=decimals(ORIGIN + 2 * k * OBLIQUE[:, 2]))],
            PixelValueTransformationSequence=[dataset(RescaleSlope=1, RescaleIntercept=-1024 - k)],
        )
        for k in order
    ]
    stored = (stored_values() + np.arange(6, dtype="<u2")[:, None, None])[order]
    groups = {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": frames}
    file = save_image(tmp_path / "a.dcm", stored, kind=uid.EnhancedCTImageStorage, **groups)
    if rle:
        tags = pydicom.dcmread(file)
        tags.compress(uid.RLELossless, encoding_plugin="pydicom")
        tags.save_as(file)
    assert_same(read_volume(file), volume())
    assert_same(read_volume(tmp_path), volume())


def test_a_dental_file_without_positions_has_an_unsettled_hand(tmp_path):
    file = save_image(tmp_path / "a.dcm", stored_values(), PixelSpacing=[0.2, 0.2], SliceThickness=0.3)
    image = read_volume(file)
    np.testing.assert_array_equal(voxels(image), stored_values())
    assert image.GetSpacing() == pytest.approx((0.2, 0.2, 0.3))
    assert image.GetMetaData("cbctmar.handedness_known") == "false"


def test_what_is_not_a_ct_volume_says_so(tmp_path):
    save_series(tmp_path / "mr", Modality="MR")
    save_series(tmp_path / "one", stored_values(1))
    save_image(tmp_path / "xa/run", stored_values(), Modality="XA")
    edit(save_series(tmp_path / "huge")[0], Rows=8000, Columns=8000, NumberOfFrames=8000)
    for file in save_series(tmp_path / "big"):
        edit(file, Rows=8000, Columns=8000)
    causes = {
        "mr": "MR images",
        "one": "two or more",
        "xa": "'cbctmar correct'",
        "huge": "limit",
        "big": "trunc",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            read_volume(tmp_path / name)
    assert not holds_slices(tmp_path / "xa")


def test_a_slice_cut_anywhere_is_never_silently_dropped(tmp_path):
    last = save_series(tmp_path, stored_values(3))[-1]
    for size in range(last.stat().st_size - 1, -1, -37):
        os.truncate(last, size)
        with pytest.raises(InputError, match=f"{last.name} is truncated"):
            read_volume(tmp_path)


@given(at=st.integers(132, 900), byte=st.integers(0, 255))
def test_a_damaged_header_gives_a_volume_or_a_message(tmp_path_factory, at, byte):
    folder = tmp_path_factory.mktemp("damaged")
    file = save_series(folder, stored_values(3))[0]
    data = bytearray(file.read_bytes())
    data[at] = byte
    file.write_bytes(data)
    try:
        image = read_volume(folder)
    except InputError:
        return
    assert image.GetSize()[:2] == (28, 20)


@pytest.mark.parametrize("name", ["out", "out.dcm"])
def test_an_export_joins_its_source_as_a_new_series(tmp_path, name):
    source = pydicom.dcmread(save_series(tmp_path / "in", axes=OBLIQUE, step=2 * OBLIQUE[:, 2])[0])
    image = read_volume(tmp_path / "in")
    image.SetMetaData("cbctmar.method", "MAR by nmar")
    write_volume(image, tmp_path / name)
    assert_same(simpleitk_reads(tmp_path / name), volume())
    made = [pydicom.dcmread(file) for file in tmp_path.glob("out/*" if name == "out" else name)]
    assert len({tags.SOPInstanceUID for tags in [*made, source]}) == len(made) + 1
    assert len({tags.SeriesInstanceUID for tags in [*made, source]}) == 2
    for tags in made:
        assert (tags.StudyInstanceUID, tags.FrameOfReferenceUID) == (STUDY, FRAME)
        assert all(tags.get(key) == value for key, value in PRIVATE.items() if key != "SeriesDescription")
        assert (tags.Modality, tags.ImageType[0]) == ("CT", "DERIVED")
        assert "MAR by nmar" in tags.SeriesDescription
        assert "not a medical device" in tags.ImageComments
        assert "Left and right" not in tags.ImageComments
        assert not any(element.is_private for element in tags.iterall())


def test_an_export_from_projections_has_its_own_frame_and_says_what_is_unsettled(tmp_path):
    image = volume()
    image.SetMetaData("cbctmar.handedness_known", "false")
    write_volume(image, tmp_path / "out", like=save_image(tmp_path / "run", stored_values(), Modality="XA"))
    tags = pydicom.dcmread(first_file(tmp_path / "out"))
    assert tags.StudyInstanceUID == STUDY
    assert tags.FrameOfReferenceUID != FRAME
    assert "L/R unsettled" in tags.SeriesDescription
    assert read_volume(tmp_path / "out").GetMetaData("cbctmar.handedness_known") == "false"


def test_an_export_never_loses_or_replaces_its_source(tmp_path):
    write_volume(volume(), tmp_path / "a.dcm")
    image = read_volume(tmp_path / "a.dcm")
    with pytest.raises(InputError, match="also an input"):
        write_volume(image, tmp_path / "a.dcm")
    (tmp_path / "a.dcm").unlink()
    with pytest.raises(InputError, match="does not exist"):
        write_volume(image, tmp_path / "out")


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed")
@pytest.mark.parametrize("name", ["out", "out.dcm"])
@pytest.mark.parametrize(
    "source",
    [
        None,
        {},
        {"Laterality": "L", "BodyPartExamined": "KNEE", "PatientPosition": "FFS", "KVP": 96},
        {"PatientBirthDate": "Anonymous", "PatientSex": "U", "PatientAge": "61", "StudyTime": "12:30"},
        {"LossyImageCompression": "01", "PatientIdentityRemoved": "YES", "DeidentificationMethod": "basic"},
    ],
)
@pytest.mark.filterwarnings("ignore:Invalid value")
def test_exports_pass_dciodvfy(tmp_path, name, source):
    like = None if source is None else save_series(tmp_path / "in", **source)[0].parent
    image = volume() * 20
    image.SetMetaData("cbctmar.method", "a long\\description\n" * 9)
    write_volume(image, tmp_path / name, like=like)
    verdict = subprocess.run(["dciodvfy", first_file(tmp_path / name)], capture_output=True, text=True)
    assert "CTImage" in verdict.stderr
    assert "Error" not in verdict.stderr


@pytest.mark.parametrize("name", ["out", "out.dcm"])
@pytest.mark.parametrize(
    ("peak", "tolerance"), [(32_767, 0), (32_768, 0), (64_000, 0), (120_000, 1), (250_000, 2)]
)
def test_metal_does_not_wrap_around(tmp_path, name, peak, tolerance):
    image = volume()
    image[3, 4, 5] = peak
    write_volume(image, tmp_path / name)
    assert_same(simpleitk_reads(tmp_path / name), image, tolerance)


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed")
def test_a_scanners_series_from_pydicoms_samples(tmp_path):
    disc = Path(pydicom.__file__).parent / "data/test_files/dicomdirtests"
    with pytest.raises(InputError, match="Slices are missing"):
        read_volume(disc / "77654033")
    image = read_volume(disc / "98892001")
    assert_same(image, simpleitk_reads(disc / "98892001/CT5N"))
    write_volume(image, tmp_path / "out")
    assert_same(simpleitk_reads(tmp_path / "out"), image)
    assert (
        b"Error" not in subprocess.run(["dciodvfy", first_file(tmp_path / "out")], capture_output=True).stderr
    )


def test_absurd_values_saturate(tmp_path):
    values = voxels(volume())
    values[0, 0, :4] = np.inf, 1e9, -1e9, np.nan
    write_volume(volume(values), tmp_path / "out")
    back = voxels(simpleitk_reads(tmp_path / "out"))
    assert back[0, 0, :4].tolist() == [229_372, 229_372, -32_768, -1000]
    np.testing.assert_allclose(back[1:], values[1:], atol=2)


@pytest.mark.parametrize("name", ["out", "out.dcm"])
def test_a_left_handed_grid_keeps_its_place(tmp_path, name):
    image = volume(direction=OBLIQUE * (1, 1, -1))
    write_volume(image, tmp_path / name)
    assert_same(simpleitk_reads(tmp_path / name), image[:, :, ::-1])
