import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cbctmar import InputError, read_scan
from cbctmar.io.scans import describe_scan, input_files
from cbctmar.io.sources import holds_volume
from cbctmar.io.stacks import read_trace, write_stack

SUFFIXES = [".mha", ".mhd", ".nrrd", ".nii", ".nii.gz", ".npy", ".tif"]


def save(array, path, compress=False):
    """Through each format's own library."""
    if path.suffix == ".npy":
        np.save(path, array)
    elif path.suffix == ".tif":
        tifffile.imwrite(path, array, photometric="minisblack", compression="zlib" if compress else None)
    else:
        sitk.WriteImage(sitk.GetImageFromArray(array), str(path), compress)
    return path


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_line_integrals_come_through_bit_for_bit(truth, tmp_path, suffix, compress):
    path = save(truth.projections, tmp_path / f"views{suffix}", compress)
    before = path.read_bytes()
    assert np.array_equal(read_scan(path).projections, truth.projections)
    assert path.read_bytes() == before


def test_other_byte_orders_and_layouts(truth, tmp_path):
    views, big = truth.projections, truth.projections.astype(">f8")
    np.save(tmp_path / "big.npy", big)
    np.save(tmp_path / "fortran.npy", np.asfortranarray(views))
    tifffile.imwrite(tmp_path / "big.TIFF", big, byteorder=">")
    tifffile.imwrite(tmp_path / "imagej.tif", views, imagej=True)
    pages = [Image.fromarray(view) for view in views]
    pages[0].save(tmp_path / "lzw.tif", save_all=True, append_images=pages[1:], compression="tiff_lzw")
    for view in views:
        tifffile.imwrite(tmp_path / "appended.tif", view, append=True)
    nrrd = "NRRD0004\ntype: double\ndimension: 3\nsizes: 72 56 60\nendian: big\nencoding: raw\n\n"
    (tmp_path / "big.nrrd").write_bytes(nrrd.encode() + big.tobytes())
    meta = "NDims = 3\nDimSize = 72 56 60\nBinaryData = True\nBinaryDataByteOrderMSB = True\n"
    meta += "ElementType = MET_DOUBLE\nElementDataFile = LOCAL\n"
    (tmp_path / "big.MHA").write_bytes(meta.encode() + big.tobytes())
    for path in tmp_path.iterdir():
        assert np.array_equal(read_scan(path).projections, views), path.name


@pytest.mark.parametrize("kept", [0.0, 0.5, 0.9])
@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("suffix", [".mha", ".nrrd", ".nii", ".nii.gz", ".npy", ".tif"])
def test_a_truncated_file_is_refused_by_name(counts, tmp_path, suffix, compress, kept):
    path = save(counts, tmp_path / f"views{suffix}", compress)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match="views" + suffix):
        read_scan(path)


def test_a_header_that_claims_terabytes_is_refused(tmp_path):
    (tmp_path / "a.mha").write_text(
        "NDims = 3\nDimSize = 9000 9000 9000\nElementType = MET_FLOAT\nElementDataFile = LOCAL\n1234"
    )
    (tmp_path / "a.nrrd").write_text(
        "NRRD0004\ntype: float\ndimension: 3\nsizes: 9000 9000 9000\nendian: little\nencoding: gzip\n\n1234"
    )
    with (tmp_path / "a.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (9000, 9000, 9000)}
        np.lib.format.write_array_header_1_0(file, header)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=path.name):
            describe_scan(path)


def test_a_scan_larger_than_the_memory_is_refused_before_it_is_loaded(tmp_path, monkeypatch):
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.uint8, (100, 1000, 1000))
    monkeypatch.setattr("cbctmar.runtime.limits.available_memory", lambda: 10**8)
    with pytest.raises(InputError, match=r"needs 0\.4 GB"):
        read_scan(tmp_path / "a.npy")


@pytest.mark.parametrize("array", [np.zeros(5), np.zeros((2, 3, 4, 5)), np.zeros((2, 3, 4), complex)])
def test_other_arrays_are_refused(read, array):
    with pytest.raises(InputError, match=r"\[view, row, column\]"):
        read(array)


def test_a_pickle_is_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{"a": 1}]), allow_pickle=True)
    with pytest.raises(InputError, match=r"a\.npy"):
        read_scan(tmp_path / "a.npy")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_written_stacks_and_traces_read_back(truth, tmp_path, suffix):
    trace = truth.projections > 1.7
    write_stack(trace, tmp_path / f"trace{suffix}")
    write_stack(truth.projections, tmp_path / f"views{suffix}")
    assert trace.any() and np.array_equal(read_trace(tmp_path / f"trace{suffix}"), trace)
    assert np.array_equal(read_scan(tmp_path / f"views{suffix}").projections, truth.projections)


def test_a_png_holds_one_views_trace_only(truth, tmp_path):
    trace = truth.projections > 1
    write_stack(trace[:1], tmp_path / "one.png")
    assert np.array_equal(read_trace(tmp_path / "one.png"), trace[:1])
    with pytest.raises(InputError, match="one view"):
        write_stack(trace, tmp_path / "all.png")
    assert not (tmp_path / "all.png").exists()


@pytest.mark.parametrize("air", [-1000, 0])
def test_a_volume_given_as_projections_points_to_its_command(read, counts, tmp_path, air):
    z, y, x = np.ogrid[-20:20, -30:30, -32:32]
    radius = np.sqrt(x**2 + y**2 + z**2 / 4)
    volume = air + 1000 * (radius < 24) + 900 * (radius < 9)
    path = save(volume.astype(np.int16), tmp_path / "volume.nrrd")
    with pytest.raises(InputError, match="correct-volume"):
        read(path)
    assert holds_volume(path, {}) and not holds_volume(save(counts, tmp_path / "counts.nrrd"), {})


def test_the_raw_half_of_a_header_counts_as_an_input(counts, tmp_path):
    assert tmp_path / "a.raw" in input_files(save(counts, tmp_path / "a.mhd"))


@given(
    suffix=st.sampled_from([".mha", ".nrrd", ".npy", ".tif"]),
    at=st.integers(0, 300),
    byte=st.integers(0, 255),
)
def test_a_damaged_header_gives_finite_views_or_a_message(tmp_path_factory, suffix, at, byte):
    path = save(
        np.arange(600, dtype=np.uint16).reshape(5, 10, 12), tmp_path_factory.mktemp("a") / f"a{suffix}"
    )
    data = bytearray(path.read_bytes())
    data[at] = byte
    path.write_bytes(data)
    try:
        scan = read_scan(path)
    except InputError:
        return
    assert np.isfinite(scan.projections).all()
