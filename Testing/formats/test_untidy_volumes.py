"""Volumes as scanners, anonymisers and archives really save them, each against the values that went in."""

import os
import shutil
import struct
import subprocess
import tracemalloc
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid

from cbctmar import InputError, read_volume, write_volume
from cbctmar.io.sources import holds_volume
from formats.samples import (
    OBLIQUE,
    ORIGIN,
    PRIVATE,
    STUDY,
    assert_same,
    dataset,
    edit,
    save_image,
    save_series,
    stored_values,
    volume,
    voxels,
)

AXIAL = volume(direction=np.eye(3))


def limb():
    """Grey values of 12 bits: air at 24, water at 1024 and a rod at 4000."""
    y, x = np.mgrid[-10:10, -14:14]
    grey = 24 + 1000 * (np.hypot(y, x) < 8) + 2976 * (np.hypot(y - 2, x) < 2)
    return (grey + stored_values() % 16).astype("<u2")


@pytest.mark.parametrize(
    ("stored", "rescale"),
    [
        (4095 - limb(), {}),
        (65535 - limb(), {}),
        (~(limb().astype("<i2") - 1024), {"RescaleIntercept": 0}),
        (4095 - limb(), {"RescaleSlope": -1, "RescaleIntercept": 3071}),
        (limb(), {}),
    ],
    ids=["12 bits", "16 bits", "signed", "undone by the slope", "for display only"],
)
def test_monochrome1_has_its_metal_at_the_top(tmp_path, stored, rescale):
    save_series(tmp_path, stored, PhotometricInterpretation="MONOCHROME1", **rescale)
    np.testing.assert_array_equal(voxels(read_volume(tmp_path)), limb() - 1024.0)


def test_monochrome1_that_could_be_either_is_refused(tmp_path):
    hollow = np.where(limb() > 3000, 0, np.where(limb() > 500, 3000, 2500)).astype("<u2")
    save_series(tmp_path, hollow, PhotometricInterpretation="MONOCHROME1")
    with pytest.raises(InputError, match="MONOCHROME1"):
        read_volume(tmp_path)


QUARTERS = dataset(RescaleSlope=0.25, RescaleIntercept=-1024)
TO_HU = dataset(
    RealWorldValueSlope=0.25,
    RealWorldValueIntercept=-1024.0,
    MeasurementUnitsCodeSequence=[dataset(CodeValue="[hnsf'U]")],
)
TABLE = dataset(ModalityLUTType="HU")
TABLE.add_new("LUTDescriptor", "US", [16384, 0, 16])
TABLE.add_new("LUTData", "OW", (np.arange(16384) // 4).astype("<u2").tobytes())


@pytest.mark.parametrize(
    ("tags", "shift"),
    [
        ({"XRay3DReconstructionSequence": [QUARTERS]}, -1024),
        ({"XRay3DReconstructionSequence": [QUARTERS], "RescaleSlope": 1, "RescaleIntercept": 0}, -1024),
        ({"RealWorldValueMappingSequence": [TO_HU]}, -1024),
        ({"ModalityLUTSequence": [TABLE]}, 0),
    ],
)
def test_a_scale_outside_the_usual_tags_is_applied(tmp_path, tags, shift):
    unscaled = {"RescaleSlope": None, "RescaleIntercept": None}
    save_series(tmp_path, 4 * stored_values(), Modality="XA", **(unscaled | tags))
    np.testing.assert_array_equal(voxels(read_volume(tmp_path)), stored_values() + float(shift))


def test_scales_that_conflict_or_are_lacking_in_one_slice_are_named(tmp_path):
    two = [QUARTERS, dataset(RescaleSlope=2, RescaleIntercept=0)]
    save_series(tmp_path / "two", RescaleSlope=None, RescaleIntercept=None, XRay3DReconstructionSequence=two)
    edit(save_series(tmp_path / "one")[2], RescaleSlope="", RescaleIntercept="")
    for name in ("two", "one"):
        with pytest.raises(InputError, match="Rescale"):
            read_volume(tmp_path / name)


def save_rounded(folder, step, digits, **values):
    stored = stored_values(40)
    files = save_series(folder, stored, PixelSpacing=[step, step], **values)
    for k, file in enumerate(files):
        edit(file, ImagePositionPatient=[0, 0, f"{k * step - 7:.{digits}f}"])
    return stored, files


@pytest.mark.parametrize(
    ("step", "digits", "stated"), [(0.075, 2, True), (0.025, 2, False), (0.125, 1, True), (0.33, 1, False)]
)
def test_rounded_positions_are_even_and_still_show_a_missing_slice(tmp_path, caplog, step, digits, stated):
    stored, files = save_rounded(tmp_path, step, digits, SliceThickness=step if stated else None)
    image = read_volume(tmp_path)
    np.testing.assert_array_equal(voxels(image), stored - 1024.0)
    assert image.GetSpacing()[2] == pytest.approx(step, abs=1e-9 if stated else 10**-digits / 39)
    assert not caplog.text
    files[20].unlink()
    with pytest.raises(InputError, match="missing"):
        read_volume(tmp_path)


def positions_in(path):
    """Each slice's position, thickness and HU, as pydicom finds them."""
    if path.is_dir():
        files = sorted(map(pydicom.dcmread, path.iterdir()), key=lambda tags: tags.ImagePositionPatient[2])
        return [
            (tags.ImagePositionPatient, tags.SliceThickness, tags.pixel_array + float(tags.RescaleIntercept))
            for tags in files
        ]
    tags = pydicom.dcmread(path)
    return [
        (own.PlanePositionSequence[0].ImagePositionPatient, own.PixelMeasuresSequence[0].SliceThickness, hu)
        for own, hu in zip(tags.PerFrameFunctionalGroupsSequence, tags.pixel_array, strict=True)
    ]


@pytest.mark.parametrize("name", ["out", "out.dcm"])
@pytest.mark.parametrize(
    "heights",
    [(0, 2, 4, 12, 14, 16), (0, 2, 4, 7, 10, 13), (0, 2.5, 5, 12.3, 17.3, 22.3), (0, 5, 10.3, 15.3, 20, 25)],
)
def test_uneven_slices_are_written_where_they_were(tmp_path, heights, name):
    files = save_series(tmp_path / "in", axes=OBLIQUE, step=OBLIQUE[:, 2], places=heights)
    for k, file in enumerate(files):
        edit(file, SliceThickness=2 + k // 3)
    image = read_volume(tmp_path / "in")
    write_volume(image, tmp_path / name)
    for old, new in zip(positions_in(tmp_path / "in"), positions_in(tmp_path / name), strict=True):
        np.testing.assert_allclose(new[0], old[0], atol=1e-5)
        assert new[1] == old[1] and np.array_equal(new[2], old[2])
        plane = image.TransformPhysicalPointToContinuousIndex([float(mm) for mm in old[0]])[2]
        assert abs(plane - round(plane)) * image.GetSpacing()[2] <= 0.1 * np.median(np.diff(heights))
        assert np.array_equal(voxels(image)[round(plane)], old[2])
    if shutil.which("dciodvfy"):
        file = min((tmp_path / name).iterdir()) if name == "out" else tmp_path / name
        assert b"Error" not in subprocess.run(["dciodvfy", file], capture_output=True).stderr


@pytest.mark.parametrize("spelt", [rb"0,8\0,5", rb"0.8,0.5"])
def test_commas_in_numbers(tmp_path, spelt):
    for file in save_series(tmp_path, RescaleSlope="1.0"):
        data = file.read_bytes().replace(rb"0.8\0.5", spelt).replace(b"DS\4\0001.0", b"DS\4\0001,0")
        file.write_bytes(data.replace(b".000000", b",000000").replace(b"-31.5", b"-31,5"))
    assert_same(read_volume(tmp_path), AXIAL)


@pytest.mark.parametrize("damaged", [slice(None), slice(-1, None)], ids=["every slice", "the last"])
@pytest.mark.parametrize(
    ("old", "new", "tag"),
    [
        (rb"0.8\0.5", rb"Zoe\0.5", "Pixel Spacing"),
        (rb"0.8\0.5", rb"0.0\0.0", "Pixel Spacing"),
        (rb"0.8\0.5", b" " * 7, "Pixel Spacing"),
        (b"-31.500000\\", b"-31.500000 ", "Image Position"),
        (b"1.000000", b"0.000000", "Image Orientation"),
        (b"-1024", b"  nan", "Rescale Intercept"),
    ],
)
def test_a_tag_that_cannot_be_used_is_named_but_not_quoted(tmp_path, damaged, old, new, tag):
    for file in save_series(tmp_path)[damaged]:
        file.write_bytes(file.read_bytes().replace(old, new))
    with pytest.raises(InputError, match=tag) as caught:
        read_volume(tmp_path)
    assert "Zoe" not in str(caught.value)


def test_slices_that_each_have_their_own_uids_are_one_series(tmp_path):
    files = save_series(tmp_path)
    for file in [*files, *save_series(tmp_path / "other", stored_values() + 1, SeriesNumber=4)]:
        edit(file, SeriesInstanceUID=uid.generate_uid(), StudyInstanceUID=uid.generate_uid())
    assert_same(read_volume(files[2]), AXIAL)
    assert_same(read_volume(tmp_path, series=4), AXIAL + 1)


def test_an_odd_file_is_left_out_with_a_word(tmp_path, caplog):
    files = save_series(tmp_path)
    stripped = pydicom.dcmread(files[0])
    del stripped.PixelData
    stripped.save_as(tmp_path / "IM77")
    save_image(tmp_path / "IM78", stored_values(1), PixelData=None, SeriesInstanceUID="1.2.9")
    save_series(tmp_path, stored_values(1), name="scout", SeriesInstanceUID="1.2.8", PixelSpacing=[0, 0])
    (tmp_path / "viewer.dcm").write_text("not DICOM")
    (tmp_path / "other").mkdir()
    (tmp_path / "other/IM1").touch()
    assert holds_volume(tmp_path, {})
    assert_same(read_volume(tmp_path), AXIAL)
    assert "left out: 5" in caplog.text
    assert_same(read_volume(files[1]), AXIAL)
    write_volume(AXIAL, tmp_path.with_suffix(".dcm"), like=tmp_path)


def test_an_unusable_series_does_not_leave_another_to_be_taken_for_it(tmp_path):
    save_series(tmp_path)
    save_series(tmp_path, name="B", SeriesInstanceUID="1.2.9", SeriesNumber=9, PixelSpacing=[0, 0])
    with pytest.raises(InputError, match=r"Pixel Spacing.*--series 3"):
        read_volume(tmp_path)
    assert_same(read_volume(tmp_path, series=3), AXIAL)


def test_a_disc_with_files_that_have_no_pixels():
    disc = Path(pydicom.__file__).parent / "data/test_files/dicomdirtests"
    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(disc / "98892001/CT5N"))
    series = pydicom.dcmread(files[0]).SeriesInstanceUID
    assert_same(read_volume(disc / "DICOMDIR", series=series), sitk.ReadImage(files))


def zipped(folder, compression=zipfile.ZIP_DEFLATED, separator="/"):
    with zipfile.ZipFile(folder.with_suffix(".ZIP"), "w", compression) as archive:
        archive.mkdir("Zoë")
        for file in sorted(folder.iterdir()):
            archive.writestr(f"Zoë{separator}{file.name}", file.read_bytes())
            archive.writestr(f"__MACOSX/Zoë/._{file.name}.dcm", "a resource fork")
    shutil.rmtree(folder)
    return folder.with_suffix(".ZIP")


@pytest.mark.parametrize(
    ("compression", "separator"), [(zipfile.ZIP_DEFLATED, "/"), (zipfile.ZIP_STORED, "\\")]
)
def test_a_zip_reads_as_its_folder_and_exports_under_its_patient(tmp_path, caplog, compression, separator):
    save_series(tmp_path / "in", PatientComments="long " * 400)
    archive = zipped(tmp_path / "in", compression, separator)
    assert holds_volume(archive, {})
    image = read_volume(archive)
    assert_same(image, AXIAL)
    assert list(tmp_path.iterdir()) == [archive] and not caplog.text
    for name, like in (("a.dcm", None), ("b.dcm", archive)):
        write_volume(image, tmp_path / name, like=like)
        tags = pydicom.dcmread(tmp_path / name)
        assert (tags.PatientID, tags.StudyInstanceUID) == (PRIVATE["PatientID"], STUDY)
        assert tags.PatientComments.count("long") == 400


def test_a_zip_of_one_multi_frame_file(tmp_path):
    image = volume(stored_values(40).astype(np.float32))
    write_volume(image, tmp_path / "in/a.dcm")
    assert_same(read_volume(zipped(tmp_path / "in")), image)


def test_a_zip_that_cannot_be_read_says_why(tmp_path):
    save_series(tmp_path / "in")
    archive = zipped(tmp_path / "in", zipfile.ZIP_STORED)
    whole = archive.read_bytes()
    pixel, flags = whole.index(stored_values()[5].tobytes()), whole.rindex(b"PK\1\2") + 8
    for data, cause in (
        (whole[:-50], "truncated"),
        (whole[:pixel] + b"\1\1" + whole[pixel + 2 :], "damaged"),
        (whole[:flags] + b"\1" + whole[flags + 1 :], "password"),
    ):
        archive.write_bytes(data)
        with pytest.raises(InputError, match=cause):
            read_volume(archive)


def zeros_deflated(megabytes):
    """A raw Deflate stream of zeros, made by repeating one flushed block."""
    packer = zlib.compressobj(wbits=-15)
    return (packer.compress(bytes(2**20)) + packer.flush(zlib.Z_FULL_FLUSH)) * megabytes + packer.flush()


def test_what_unpacks_beyond_the_limit_is_refused_in_little_memory(tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w") as archive:
        archive.writestr("a.dcm", zeros_deflated(1000))
        archive.infolist()[0].compress_type, archive.infolist()[0].file_size = (
            zipfile.ZIP_DEFLATED,
            1000 << 20,
        )
    with zipfile.ZipFile(tmp_path / "index.zip", "w") as archive:
        for number in range(150):
            archive.writestr(f"{number:060000d}", "")
    tags = pydicom.dcmread(save_image(tmp_path / "bomb.dcm", stored_values()))
    tags.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    tags.save_as(tmp_path / "bomb.dcm")
    start = 144 + pydicom.dcmread(tmp_path / "bomb.dcm").file_meta.FileMetaInformationGroupLength
    (tmp_path / "bomb.dcm").write_bytes((tmp_path / "bomb.dcm").read_bytes()[:start] + zeros_deflated(1000))
    (tmp_path / "lines.nrrd").write_text("NRRD0004\n" + "a:=b\n" * 30_000)
    (tmp_path / "line.mha").write_text("Comment = " + "a" * 3_000_000)
    tracemalloc.start()
    try:
        for path in tmp_path.iterdir():
            with pytest.raises(InputError, match="beyond the limit"):
                read_volume(path)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("qform", [0, 1])
@pytest.mark.parametrize("skew", [0.002, 0.7])
def test_a_skewed_nifti_file_lies_where_its_sform_says(tmp_path, capfd, skew, qform):
    sitk.WriteImage(AXIAL, tmp_path / "a.nii")
    data = bytearray((tmp_path / "a.nii").read_bytes())
    sform = np.frombuffer(data, "<f4", 12, 280).reshape(3, 4)
    sform[1, 2] = skew
    struct.pack_into("<h", data, 252, qform)
    (tmp_path / "a.nii").write_bytes(data)
    before, image = dict(os.environ), read_volume(tmp_path / "a.nii")
    np.testing.assert_array_equal(voxels(image), voxels(AXIAL))
    ras = np.multiply(image.TransformIndexToPhysicalPoint((27, 19, 5)), (-1, -1, 1))
    np.testing.assert_allclose(ras, sform @ (27, 19, 5, 1), atol=1e-4)
    assert not capfd.readouterr().err and dict(os.environ) == before


def test_a_nifti_file_with_two_voxel_sizes_says_which_is_used(tmp_path, caplog):
    sitk.WriteImage(AXIAL, tmp_path / "a.nii")
    read_volume(tmp_path / "a.nii")
    assert not caplog.text
    data = bytearray((tmp_path / "a.nii").read_bytes())
    struct.pack_into("<f", data, 280, -1)
    (tmp_path / "a.nii").write_bytes(data)
    assert_same(read_volume(tmp_path / "a.nii"), AXIAL)
    assert "pixdim is used" in caplog.text


def test_a_slight_skew_is_not_resampled_on_the_way_out(tmp_path):
    image = volume(direction=[[1, 0, 0], [0, 1, 0.001], [0, 0, 1]])
    write_volume(image, tmp_path / "a.nii")
    back = sitk.ReadImage(tmp_path / "a.nii")
    np.testing.assert_array_equal(voxels(back), voxels(image))
    np.testing.assert_allclose(back.GetOrigin(), ORIGIN, atol=0.01)
    assert image.GetDirection()[5] == 0.001


@pytest.mark.parametrize("name", ["out", "out.dcm"])
@pytest.mark.parametrize("part", [{"BodyPartExamined": "HEAD"}, {"BodyPartExamined": "KNEE"}])
def test_an_export_keeps_what_still_holds(tmp_path, name, part):
    holds = part | {
        "InstitutionName": "Clinic",
        "ProtocolName": "Bone",
        "OtherPatientNames": "Doe^Z",
        "AdmittingDiagnosesDescription": "Pain",
        "PatientIdentityRemoved": "YES",
    }
    save_series(tmp_path / "in", ConvolutionKernel="B60", **holds)
    write_volume(read_volume(tmp_path / "in"), tmp_path / name)
    file = min((tmp_path / name).iterdir()) if name == "out" else tmp_path / name
    tags = pydicom.dcmread(file)
    assert {key: tags.get(key) for key in holds} == holds and "ConvolutionKernel" not in tags
    if shutil.which("dciodvfy"):
        assert b"Error" not in subprocess.run(["dciodvfy", file], capture_output=True).stderr


@pytest.mark.parametrize(
    ("values", "tolerance"), [(stored_values() / 4095 * 0.05, 5e-6), (stored_values() * 16 + 15, 0)]
)
def test_values_that_are_not_hounsfield_units_survive_an_export(tmp_path, values, tolerance):
    write_volume(volume(values), tmp_path / "out")
    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "out"))
    np.testing.assert_allclose(voxels(sitk.ReadImage(files)), values, atol=tolerance * 1.01, rtol=0)


def test_views_that_are_labelled_ct_are_no_volume(tmp_path):
    save_series(tmp_path, ImagePositionPatient=None, ImageOrientationPatient=None, PixelSpacing=None)
    assert not holds_volume(tmp_path, {})
