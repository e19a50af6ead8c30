import h5py
import numpy as np
import pytest

from cbctmar import InputError, read_scan
from cbctmar.io.scans import describe_scan, input_files
from cbctmar_cli.main import main


def assert_reads(scan, truth):
    assert np.abs(scan.projections - truth.projections).max() < 0.002
    np.testing.assert_allclose(scan.geometry.matrices, truth.geometry.matrices, atol=1e-6)


def save_raw(folder, views):
    folder.mkdir()
    for index, view in enumerate(views):
        view.tofile(folder / f"view_{index}.RAW")
    return folder


@pytest.mark.parametrize(
    ("dtype", "layout"), [("<u2", "72x56:uint16"), (">i2", "72 x 56, int16, big"), ("<f4", "72X56 Float32")]
)
def test_raw_views_in_a_folder_or_one_file(read, truth, counts, tmp_path, dtype, layout):
    counts.astype(dtype).tofile(tmp_path / "all")
    assert_reads(read(tmp_path / "all", raw=layout), truth)
    assert_reads(read(save_raw(tmp_path / "views", counts.astype(dtype)), raw=layout), truth)


def test_raw_views_with_a_raw_flat_field_from_a_scan_toml(truth, counts, tmp_path):
    gain = np.linspace(1, 2, 72)
    folder = save_raw(tmp_path / "views", (counts * gain).astype("<u2"))
    np.broadcast_to(30_000 * gain, (56, 72)).astype("<u2").tofile(folder / "flat.raw")
    keys = "sod = 400\nsdd = 600\npixel = 2.5\nraw = '72x56:uint16'\nflat = 'flat.raw'"
    (folder / "scan.toml").write_text(keys)
    assert_reads(read_scan(folder), truth)


@pytest.mark.parametrize(
    ("layout", "cause"),
    [
        (None, "--raw"),
        ("72x56", "columns, rows and type"),
        ("72x56:uint8", "has 8,064 bytes"),
        ("56x72:uint16", "72 columns and 56 rows"),
        ("72x56:uint16:big", "byte order"),
    ],
)
def test_a_wrong_raw_layout_is_named(read, counts, tmp_path, layout, cause):
    with pytest.raises(InputError, match=cause):
        read(save_raw(tmp_path / "views", counts), raw=layout)


def test_the_command_line_takes_the_layout(counts, tmp_path, capsys):
    assert main(["info", str(save_raw(tmp_path / "views", counts)), "--raw", "72x56:uint16", "--json"]) == 0
    assert '"views": 60' in capsys.readouterr().out


def group(parent, name, kind):
    made = parent.create_group(name)
    made.attrs["NX_class"] = np.bytes_(kind)
    return made


def save_nxtomo(file, counts, angles, *, name="entry", unit=("mm", 1), **storage):
    """Two dark fields, a flat one, the views with a spoilt frame among them, and another flat field."""
    gain = np.linspace(1, 2, 72) * np.ones((56, 1))
    frames = [0 * gain + 90, 0 * gain + 110, 29_000 * gain + 100, *(counts * gain + 100), 31_000 * gain + 100]
    keys, turns = [2, 2, 1, *[0] * len(counts), 1], [0, 0, 0, *angles, 0]
    for values, spoilt in ((frames, gain), (keys, 3), (turns, 77)):
        values.insert(20, spoilt)
    entry = group(file, name, "NXentry")
    instrument = group(entry, "beamline", "NXinstrument")
    detector, source = group(instrument, "panel", "NXdetector"), group(instrument, "tube", "NXsource")
    detector.create_dataset("data", data=np.rint(frames).astype("<u2"), **storage)
    detector["image_key"] = keys
    lengths = [(detector, "x_pixel_size", 2.5), (detector, "y_pixel_size", 2.5), (detector, "distance", 200)]
    for parent, key, mm in [*lengths, (source, "distance", -400)]:
        parent[key] = mm * unit[1]
        parent[key].attrs["units"] = unit[0]
    sample = group(entry, "sample", "NXsample")
    sample["rotation_angle"] = np.radians(turns)
    sample["rotation_angle"].attrs["units"] = "rad"
    return detector


@pytest.mark.parametrize("unit", [("mm", 1), ("m", 1e-3), ("microns", 1e3), ("µm", 1e3), ("centimetre", 0.1)])
def test_nxtomo_needs_no_options(truth, counts, tmp_path, unit):
    with h5py.File(tmp_path / "a.nxs", "w") as file:
        save_nxtomo(file, counts, truth.geometry.angles_deg, unit=unit, chunks=(7, 8, 72), compression="gzip")
    assert_reads(read_scan(tmp_path / "a.nxs"), truth)
    assert describe_scan(tmp_path)["format"] == "NXtomo"


def test_lengths_in_no_unit_are_asked_for_and_one_of_two_scans_is_chosen(read, truth, counts, tmp_path):
    with h5py.File(tmp_path / "a.nx", "w") as file:
        save_nxtomo(file, counts[::2], truth.geometry.angles_deg[::2], name="entry0")
        save_nxtomo(file, counts, truth.geometry.angles_deg, name="Entry1", unit=("", 1))
    with pytest.raises(InputError, match=r"--dataset: /Entry1, /entry0"):
        read(tmp_path / "a.nx")
    assert describe_scan(tmp_path / "a.nx", dataset="Entry1")["missing"] == ["sod", "sdd", "pixel"]
    assert_reads(read(tmp_path / "a.nx", dataset="Entry1"), truth)


@pytest.mark.parametrize("link", ["external", "virtual"])
def test_views_in_another_file_are_read_and_never_taken_for_zeros(truth, counts, tmp_path, link):
    with h5py.File(tmp_path / "a.nxs", "w") as file, h5py.File(tmp_path / "frames.h5", "w") as other:
        detector = save_nxtomo(file, counts, truth.geometry.angles_deg)
        other["frames"] = frames = detector.pop("data")[()]
        if link == "external":
            detector["data"] = h5py.ExternalLink("frames.h5", "frames")
        else:
            layout = h5py.VirtualLayout(frames.shape, frames.dtype)
            layout[:] = h5py.VirtualSource("frames.h5", "frames", frames.shape)
            detector.create_virtual_dataset("data", layout)
    assert_reads(read_scan(tmp_path / "a.nxs"), truth)
    assert tmp_path / "frames.h5" in input_files(tmp_path / "a.nxs")
    (tmp_path / "frames.h5").unlink()
    with pytest.raises(InputError, match="not there"):
        read_scan(tmp_path / "a.nxs")


def test_data_exchange_and_a_plain_stack(read, truth, counts, tmp_path):
    order, gain = np.random.default_rng(0).permutation(60), np.linspace(1, 2, 72) * np.ones((2, 56, 1))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["exchange/data"] = counts[order] * gain[0] + 100
        file["exchange/data_white"], file["exchange/data_dark"] = 30_000 * gain + 100, 0 * gain + 100
        file["exchange/theta"] = truth.geometry.angles_deg[order]
    scan = read(tmp_path / "a.h5")
    assert np.abs(scan.projections - truth.projections[order]).max() < 0.002
    np.testing.assert_allclose(scan.geometry.source, truth.geometry.source[order], atol=1e-6)
    with h5py.File(tmp_path / "b.hdf5", "w") as file:
        file["some/where"] = counts
    assert_reads(read(tmp_path / "b.hdf5"), truth)


def test_what_is_no_scan_in_hdf5_says_so(read, tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("data", (10**6, 4096, 4096), "<u2", chunks=(1, 64, 64))
    with h5py.File(tmp_path / "flat.h5", "w") as file:
        file["data"] = np.arange(5)
    (tmp_path / "cut.h5").write_bytes((tmp_path / "flat.h5").read_bytes()[:900])
    for name, cause in {"huge": "limit", "flat": "no stack", "cut": "damaged"}.items():
        with pytest.raises(InputError, match=cause):
            read(tmp_path / f"{name}.h5")
