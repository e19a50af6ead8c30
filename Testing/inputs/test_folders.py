import numpy as np
import pytest
from PIL import Image

from cbctmar import InputError, read_scan


def fill(folder, views, name="{}.tif".format):
    folder.mkdir(exist_ok=True)
    for number, view in enumerate(views, 1):
        Image.fromarray(view).save(folder / name(number))
    return folder


@pytest.mark.parametrize(
    "name",
    [
        "{}.tif".format,
        "View {}.PNG".format,
        "scan7_{:04d}.TIFF".format,
        lambda n: f"at_{n / 4 - 5:g}.png",
        lambda n: f"run1.{n}.png",
        lambda n: f"{n}.{'TIF' if n % 2 else 'tiff'}",
    ],
)
def test_a_lived_in_folder_reads_as_a_clean_stack(read, counts, tmp_path, name):
    folder = fill(tmp_path / "Genou é 1", counts, name)
    for litter in ("Thumbs.db", "._" + name(1), "scan.log", ".DS_Store"):
        (folder / litter).write_bytes(b"\0\5\x16\7 not an image")
    scan = read(folder)
    assert np.array_equal(scan.projections, read(counts).projections)
    assert not scan.report["warnings"]


def test_a_missing_view_is_named_unless_the_angles_allow_for_it(read, counts, truth, tmp_path):
    folder = fill(tmp_path / "views", counts, "p{:03d}.png".format)
    (folder / "p017.png").unlink()
    for keywords in ({}, {"geometry": truth.geometry}):
        with pytest.raises(InputError, match=r"p017\.png"):
            read(folder, **keywords)
    assert len(read(folder, angles=np.delete(truth.geometry.angles_deg, 16)).projections) == 59


@pytest.mark.parametrize("fault", ["unreadable", "truncated", "size", "flat", "dark"])
def test_a_bad_view_is_named(read, counts, tmp_path, fault):
    folder = fill(tmp_path / "views", counts, "{}.png".format)
    path = folder / "23.png"
    images = {"size": counts[0, :50], "flat": np.full_like(counts[0], 30_000), "dark": counts[0] // 1000}
    if fault in images:
        Image.fromarray(images[fault]).save(path)
    else:
        path.write_bytes(path.read_bytes()[:500] if fault == "truncated" else b"text")
    with pytest.raises(InputError, match=r"'23\.png'"):
        read(folder)


def test_a_flat_field_beside_the_views_is_named_and_can_be_used(read, counts, truth, tmp_path):
    folder = fill(tmp_path / "views", counts)
    Image.fromarray(np.full_like(counts[0], 30_000)).save(folder / "FlatField.tif")
    with pytest.raises(InputError, match=r"FlatField\.tif.*--flat"):
        read(folder)
    assert np.abs(read(folder, flat=folder / "FlatField.tif").projections - truth.projections).max() < 1e-3


def test_a_stray_picture_is_left_out_but_a_second_series_is_not(read, counts, tmp_path):
    folder = fill(tmp_path / "views", counts)
    Image.new("RGB", (9, 9)).save(folder / "preview.png")
    assert "preview.png" in read(folder).report["warnings"][0]
    with pytest.raises(InputError, match="more than one series"):
        read(fill(folder, counts[:20], "slice{}.tif".format))


def test_an_empty_or_absent_folder(tmp_path):
    with pytest.raises(InputError, match="holds no views"):
        read_scan(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        read_scan(tmp_path / "nowhere")


@pytest.mark.parametrize("kind", ["grey", "rgb", "rgba", "16-bit", "inverted", "counts"])
def test_metal_is_high_in_a_single_image(truth, tmp_path, kind):
    view = truth.projections[0].copy()
    view[20:34, 40:42] = 3
    grey = (view * 85).astype(np.uint8)
    images = {
        "grey": grey,
        "rgb": np.dstack([grey] * 3),
        "rgba": np.dstack([grey] * 3 + [np.full_like(grey, 255)]),
        "16-bit": (view * 20_000).astype(np.uint16),
        "inverted": 255 - grey,
        "counts": (40_000 * np.exp(-view)).astype(np.uint16),
    }
    Image.fromarray(images[kind]).save(tmp_path / "one.png")
    scan = read_scan(tmp_path / "one.png")
    assert scan.geometry is None
    assert np.array_equal(scan.projections[0] > 0.99 * scan.projections.max(), view == 3)


def test_real_radiographs_keep_their_bone_bright(shared_data):
    paths = sorted((shared_data / "radiographs").glob("*/*"))[::4]
    assert {read_scan(path).report["values"] for path in paths} == {"display"}
    assert read_scan(shared_data / "cylinder-scan" / "Projection0.png").report["values"] == "counts"
