"""Nikon and Bruker scans, made on a model of the bench: a fixed beam along +y and a turning object."""

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from cbctmar import Geometry, InputError, read_scan
from cbctmar.io.acquisition import Views
from cbctmar.io.scanners import open_scanner, read_geometry
from formats.phantom_scans import SHAPE, assert_same_rays, assert_shows_the_phantom, counts

XTEKCT = """[XTekCT]
Name=Knée 50%
InputSeparator=_
InputFolderName=
SrcToObject=400.0
SrcToDetector=600.0
DetectorPixelsX=64
DetectorPixelsY=48
DetectorPixelSizeX=3.0
DetectorPixelSizeY=2.5
ObjectOffsetX=4.5
ObjectRoll=0.75
ObjectTilt=1.5
WhiteLevel=50000.0
Projections=60
InitialAngle=5.5
AngularStep=6.0
Units=mm
[Xrays]
XraykV=160
"""
LOG = """[System]
Camera Pixel Size (um)=9.0
[Acquisition]
Filename Prefix=bone_~00
Number Of Files=   61
Number Of Rows=   48
Number Of Columns=   64
Optical Axis (line)=  22
Object to Source (mm)=400.00
Camera to Source (mm)=600.00
Source Voltage (kV)=  80
Image Pixel Size (um)=2000.0
Rotation Step (deg)=6.000
Rotation Direction=CC
Study Date and Time=22 Sep 2017  06h:56m:05s
A line of free text
[Reconstruction]
Object to Source (mm)=1
"""


def bench(object_angles, *, pixel, axis_at=0.0, lean=(0, 0), raised=0.0):
    """The first pixel is at the top right, seen from the source. `lean` is about y, then about x."""
    pose = Rotation.from_euler("yx", lean, degrees=True) * Rotation.from_euler(
        "z", np.reshape(object_angles, (-1, 1)), degrees=True
    )
    vectors = (-axis_at, -400, 0), (-axis_at, 200, raised), (-pixel[0], 0, 0), (0, 0, -pixel[1])
    return Geometry(*(pose.inv().apply(vector) for vector in vectors), SHAPE)


NIKON = bench(180 - 5.5 - 6 * np.arange(60), pixel=(3, 2.5), axis_at=-4.5, lean=(0.75, -1.5))
BRUKER = bench(6 * np.arange(61), pixel=(3, 3), raised=6)
FORMATS = {
    "a.xtekct": (XTEKCT, NIKON, "Knée 50%_{:04d}.tif"),
    "bone_~00.log": (LOG, BRUKER, "bone_~00{:08d}.TIF"),
}


def save_scan(folder, name, geometry=None):
    text, truth, pattern = FORMATS[name]
    (folder / name).write_text(text, "utf-8")
    for index, view in enumerate(counts(geometry or truth), 1):
        tifffile.imwrite(folder / pattern.format(index), view)
    tifffile.imwrite(folder / "bone_~00_arc.tif", np.zeros((5, 5), np.uint16))


def geometry_of(file, shape):
    return read_geometry(file, Views(shape, lambda progress: np.zeros(shape), ())).settings.geometry


@pytest.mark.parametrize(("name", "kv"), [("a.xtekct", 160), ("bone_~00.log", 80)])
def test_a_scan_reconstructs_to_the_right_hand(tmp_path, name, kv):
    save_scan(tmp_path, name)
    (tmp_path / "copy.log").write_text("copied 60 files")
    (tmp_path / "bone_~00_rec.log").write_text(LOG if kv == 80 else "")
    assert_same_rays(open_scanner(tmp_path / name).settings.geometry, FORMATS[name][1])
    scan = read_scan(tmp_path)
    assert scan.kv == kv
    assert_shows_the_phantom(scan)


def test_a_wrongly_stated_axis_is_corrected_from_the_data(tmp_path):
    truth = bench(180 - 5.5 - 6 * np.arange(60), pixel=(3, 2.5), axis_at=4.5, lean=(0.75, -1.5))
    save_scan(tmp_path, "a.xtekct", truth)
    found, expected = (
        geometry.project([0, 0, 0])[..., 1] for geometry in (read_scan(tmp_path).geometry, truth)
    )
    np.testing.assert_allclose(found, expected, atol=0.3)


def test_a_nikon_detector_is_offset_as_in_cil(tmp_path):
    """CIL puts its centre at (-DetectorOffsetX, DetectorOffsetY) along x and z."""
    level = XTEKCT.replace("ObjectRoll=0.75", "DetectorOffsetY=7").replace("ObjectTilt=1.5", "")
    (tmp_path / "a.xtekct").write_text(level, "utf-8")
    expected = bench(180 - 5.5 - 6 * np.arange(60), pixel=(3, 2.5), axis_at=-4.5, raised=7)
    assert_same_rays(geometry_of(tmp_path / "a.xtekct", (60, *SHAPE)), expected)


def test_an_old_nikon_file_places_the_axis_at_the_top_and_bottom(tmp_path):
    old = XTEKCT.replace("ObjectOffsetX=4.5", "CentreOfRotationTop=6").replace("ObjectTilt=1.5", "")
    (tmp_path / "a.xtekct").write_text(old.replace("ObjectRoll=0.75", "CentreOfRotationBottom=3"), "utf-8")
    rows, columns = geometry_of(tmp_path / "a.xtekct", (60, *SHAPE)).project([[0, 0, 40], [0, 0, -40]])[0].T
    np.testing.assert_allclose(rows, (-0.5, 47.5), atol=0.02)
    np.testing.assert_allclose((columns - 31.5) * 3, (6, 3), atol=0.02)


@pytest.mark.parametrize("name", FORMATS)
def test_a_missing_view_is_named(tmp_path, name):
    save_scan(tmp_path, name)
    (tmp_path / FORMATS[name][2].format(17)).unlink()
    with pytest.raises(InputError, match=r"0017\.\w+ is missing"):
        read_scan(tmp_path)


@pytest.mark.parametrize("name", FORMATS)
@given(
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    ending=st.sampled_from(["\n", "\r\n", "\r", "  \r\n\r\n\t", " ; checked\r\n"]),
    equals=st.sampled_from(["=", " = ", "=\t"]),
    decimal=st.sampled_from(".,"),
    case=st.sampled_from([str, str.lower, str.upper]),
)
def test_ini_files_as_windows_saves_them(tmp_path_factory, name, encoding, ending, equals, decimal, case):
    text, truth, _ = FORMATS[name]
    file = tmp_path_factory.mktemp("ini") / name
    file.write_bytes(
        case(text).replace("\n", ending).replace("=", equals).replace(".", decimal).encode(encoding)
    )
    assert_same_rays(geometry_of(file, (len(truth), *SHAPE)), truth)


@pytest.mark.parametrize("name", FORMATS)
@given(
    line=st.integers(0, 17), value=st.sampled_from(["", "0", "-1", "1e308", "nan", "1.2.3", "x", "1e-320"])
)
def test_a_mangled_value_gives_a_geometry_or_a_message(tmp_path_factory, name, line, value):
    text, truth, _ = FORMATS[name]
    lines, file = text.split("\n"), tmp_path_factory.mktemp("ini") / name
    lines[line] = f"{lines[line].partition('=')[0]}={value}"
    file.write_text("\n".join(lines), "utf-8")
    try:
        geometry = geometry_of(file, (len(truth), *SHAPE))
    except InputError:
        return
    assert len(geometry) == len(truth)


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("a.xtekct", "SrcToObject=400.0\n", "", "does not state 'SrcToObject'"),
        ("a.xtekct", "Units=mm", "SrcToObject=300", "more than once"),
        ("a.xtekct", "Units=mm", "Units=in", "only mm"),
        ("a.xtekct", "PixelsX=64", "PixelsX=100", "100 x 48"),
        ("bone_~00.log", "A line of free text", "Scanning Trajectory=SPIRAL", "spiral"),
    ],
)
def test_a_bad_description_names_its_fault(tmp_path, name, old, new, cause):
    (tmp_path / name).write_text(FORMATS[name][0].replace(old, new), "utf-8")
    with pytest.raises(InputError, match=cause):
        geometry_of(tmp_path / name, (len(FORMATS[name][1]), *SHAPE))


@pytest.mark.parametrize(
    ("name", "columns", "voxel"),
    [("settings", 2000, 0.0136091712918298), ("radiogram", 1500, 0.013614837863123)],
)
def test_genuine_nikon_files_give_their_own_voxel_size(shared_data, name, columns, voxel):
    geometry = geometry_of(shared_data / f"geometry/{name}.xtekct", (3142, 2000, columns))
    assert geometry.pixel_at_axis == pytest.approx(voxel)
    assert np.ptp(geometry.angles_deg) == pytest.approx(360, abs=0.2)
