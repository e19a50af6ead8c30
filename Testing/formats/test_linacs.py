"""Varian and Elekta scans, against RTK's own readers."""

import os
import struct
import sys
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import analytic
from cbctmar import InputError, read_scan
from cbctmar.io.scanners import open_scanner
from cbctmar.io.scanners.varian_files import open_image
from cbctmar.io.scans import describe_scan
from formats.phantom_scans import SHAPE, assert_same_rays, assert_shows_the_phantom, counts

pytestmark = pytest.mark.filterwarnings("ignore:builtin type:DeprecationWarning")

ANGLES = np.arange(-180, 180, 6.0)
VARIAN = analytic.circle(ANGLES, shape=SHAPE, pixel=3, sod=1000, sdd=1500).shifted(columns=-14, rows=0.5)
ELEKTA = analytic.circle(ANGLES, shape=(128, 128), pixel=3.2, sod=1000, sdd=1536).shifted(columns=-5, rows=1)


@pytest.fixture(scope="module")
def itk():
    itk = pytest.importorskip("itk")
    return itk if hasattr(itk, "XimImageIO") else pytest.skip("itk-rtk is not installed")


def packed(view):
    """Varian's compression: two bits for each difference's width, a first row, then the differences."""
    flat, columns = view.astype(np.int64).ravel(), view.shape[1]
    steps = flat[columns + 1 :] - flat[columns:-1] - flat[1:-columns] + flat[: -columns - 1]
    codes = (np.abs(steps) > 127).astype(np.uint8) + (np.abs(steps) > 32767)
    table = (np.append(codes, 0).reshape(-1, 4) << np.arange(0, 8, 2)).sum(axis=1).astype(np.uint8)
    kept = np.arange(4) < (1 << codes)[:, None]
    data = steps.astype("<i4").view(np.uint8).reshape(-1, 4)[kept]
    return table.tobytes(), flat[: columns + 1].astype("<i4").tobytes() + data.tobytes()


def sized(data):
    return struct.pack("<i", len(data)) + data


def xim(view, *, compressed=True, **properties):
    pixels = sized(view.astype("<i4").tobytes())
    if compressed:
        pixels = b"".join(map(sized, packed(view))) + struct.pack("<i", 4 * view.size)
    values = [sized(name.encode()) + struct.pack("<id", 1, value) for name, value in properties.items()]
    values.append(sized(b"AcquisitionId") + struct.pack("<i", 2) + sized(b"text"))
    header = struct.pack("<8s6i", b"VMS.XI", 3, *view.shape[::-1], 32, 4, compressed)
    return header + pixels + struct.pack("<2i", 0, len(values)) + b"".join(values)


def hnd(view, angle):
    names = [
        "rtn",
        "sad",
        "sfd",
        "x1",
        "x2",
        "y1",
        "y2",
        "coll",
        "fx",
        "fy",
        "bx1",
        "bx2",
        "by1",
        "by2",
        "lng",
        "lat",
        "vrt",
        "idu",
        "couch",
        "top",
        "cv",
        "cl",
        "cx",
    ]
    values = [0] * len(names) + [3, 3, 2, 2, 0, 0, 110, 20, 0, 0, angle, 1000] + [0] * 5
    header = b"VARIAN_VA_INTERNAL_HND_1.0".ljust(120, b"\0") + struct.pack(
        "<2Id16s3I4s", *view.shape[::-1], 0, b"", 0, 0, 0, b""
    )
    return (header + struct.pack("<40d", *values)).ljust(1024, b"\0") + b"".join(packed(view))


def save_obi(folder, views):
    (folder / "Scan0").mkdir()
    stated = {"SAD": 1000, "SID": 1500, "DetectorOffsetX": -2, "DetectorOffsetY": 1.5}
    fields = "".join(f"<Calibrated{name}>{value}</Calibrated{name}>" for name, value in stated.items())
    half = "<FanType>HalfFan</FanType><DetectorPosLat>-40</DetectorPosLat>"
    (folder / "ProjectionInfo.xml").write_text(f"<Info><Setup>{fields}{half}</Setup></Info>")
    for index, (view, angle) in enumerate(zip(views, ANGLES, strict=True)):
        (folder / f"Scan0/Proj_{index:05d}.hnd").write_bytes(hnd(view, angle))


def save_truebeam(folder, views, *, air=None, compressed=True, bow_tie="Half Bowtie"):
    (run := folder / "Acquisitions/7331").mkdir(parents=True)
    fields = f"<SAD>1000</SAD><SID>1500</SID><ImagerLat>-42</ImagerLat><Bowtie>{bow_tie}</Bowtie>"
    (folder / "Scan.xml").write_text(f'<Scan xmlns="urn:scan"><Acquisitions>{fields}</Acquisitions></Scan>')
    panel = {"PixelWidth": 0.3, "PixelHeight": 0.3, "KVDetectorLat": -4.2, "KVDetectorLng": 0.15}
    for index, (view, angle) in enumerate(zip(views, ANGLES, strict=True)):
        data = xim(view, compressed=compressed, KVSourceRtn=180 - angle, KVNormChamber=500, **panel)
        (run / f"Proj_{index:05d}.xim").write_bytes(data)
    if air is not None:
        (blanks := folder / "Calibrations/AIR-Half-Bowtie-125KV/Current").mkdir(parents=True)
        (blanks / "FilterBowtie.xim").write_bytes(xim(air / 4, compressed=compressed, KVNormChamber=125))
        (run / "Proj_99999.xim").write_bytes(xim(np.zeros((0, 0)), compressed=False))


def save_elekta(folder, views):
    header = struct.pack("<4s6x6H10xH", b"\0\x70\x44\0", 32, 1, 1, 128, 128, 1, 4).ljust(100, b"\0")
    for index, view in enumerate(views, 1):
        (folder / f"{index:05d}.1.3.46.his").write_bytes(header + (65535 - view).tobytes())
    frame = "<Frame><GantryAngle>{}</GantryAngle><UCentre>16</UCentre><VCentre>-3.2</VCentre></Frame>"
    frames = "".join(map(frame.format, ANGLES))
    text = f"<ProjectionSet><Image><kV>120</kV></Image><Frames>{frames}</Frames></ProjectionSet>"
    (folder / "_Frames.xml").write_text(text)


def assert_agrees_with_rtk(itk, geometry, theirs):
    point = np.array([20.0, 8.0, 6.0])
    ours = (geometry.project(point)[:, 0, ::-1] - (np.array(geometry.shape[::-1]) - 1) / 2) * geometry.pixel
    for view, place in enumerate(ours):
        scaled = itk.array_from_matrix(theirs.GetMatrix(view)) @ (point[0], point[2], -point[1], 1)
        np.testing.assert_allclose(place, scaled[:2] / scaled[2], atol=1e-6)


@pytest.mark.parametrize("kind", ["Obi", "ProBeam"])
def test_varian_agrees_with_rtk_and_a_zero_count_is_opaque(tmp_path, itk, kind):
    views = counts(VARIAN)
    views[:, 22:27, 44:49] = 0
    (save_obi if kind == "Obi" else partial(save_truebeam, bow_tie="None"))(tmp_path, views)
    (description,) = tmp_path.glob("*.xml")
    found = open_scanner(description)
    np.testing.assert_array_equal(found.views.load(lambda *_: None), views)
    reader = getattr(itk, f"Varian{kind}GeometryReader").New()
    reader.SetXMLFileName(str(description))
    reader.SetProjectionsFileNames([str(file) for file in found.views.files])
    reader.UpdateOutputData()
    assert_agrees_with_rtk(itk, found.settings.geometry, reader.GetGeometry())
    assert read_scan(tmp_path).projections[:, 24, 46].min() > 5


def test_a_half_fan_truebeam_scan_with_a_bow_tie_reconstructs_to_the_right_hand(tmp_path):
    bow_tie = np.broadcast_to(np.linspace(0.2, 1, SHAPE[1]), SHAPE)
    save_truebeam(tmp_path, counts(VARIAN) * bow_tie, air=50_000 * bow_tie, compressed=False)
    assert_shows_the_phantom(read_scan(tmp_path))
    assert_shows_the_phantom(read_scan(tmp_path / "Acquisitions/7331"))


def test_air_scans_are_chosen_by_direction_and_interpolated_by_angle(tmp_path):
    def bow_tie(angle):
        """It sags with the gantry: linearly between the angles at which it is measured."""
        sag = np.interp(angle, [0, 90, 180, 270], [0, 0.15, 0, -0.15], period=360)
        return np.broadcast_to(np.linspace(0.3 + sag, 1, SHAPE[1]), SHAPE)

    save_truebeam(tmp_path, counts(VARIAN) * [bow_tie(angle) for angle in ANGLES], compressed=False)
    with pytest.raises(InputError, match="bow-tie"):
        read_scan(tmp_path)
    (blanks := tmp_path / "Calibrations/AIR-Half-Bowtie-125KV/Current").mkdir(parents=True)
    for index, angle in enumerate((0, 90, 180, 270)):
        # Varian's own angle falls in this scan, which TIGRE calls CW.
        for way, air in (("CW", bow_tie(angle)), ("CC", bow_tie(angle)[:, ::-1])):
            image = xim(50_000 * air, compressed=False, KVNormChamber=500, KVSourceRtn=180 - angle)
            (blanks / f"FilterBowtie_{way}_{index:03d}.xim").write_bytes(image)
    assert np.abs(read_scan(tmp_path).projections - analytic.line_integrals(VARIAN)).max() < 0.002


def test_without_the_extra_info_works_and_reading_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "itk", None)
    save_obi(tmp_path, counts(VARIAN))
    assert describe_scan(tmp_path)["missing"] == []
    with pytest.raises(InputError, match="pip install itk-rtk"):
        read_scan(tmp_path)


@given(kept=st.floats(0, 0.999), compressed=st.booleans())
def test_a_truncated_xim_is_refused(tmp_path_factory, kept, compressed):
    file, data = (
        tmp_path_factory.mktemp("xim") / "a.xim",
        xim(counts(VARIAN[0])[0], compressed=compressed, A=1),
    )
    file.write_bytes(data[: int(kept * len(data))])
    with pytest.raises(InputError, match=r"a\.xim is truncated"):
        open_image(file)


@pytest.mark.parametrize("suffix", [".xim", ".hnd"])
@given(side=st.integers(49, 2**31 - 1))
def test_a_varian_header_that_claims_too_much_is_refused(tmp_path_factory, suffix, side):
    view, file = counts(VARIAN[0])[0], tmp_path_factory.mktemp("big") / f"a{suffix}"
    data = xim(view) if suffix == ".xim" else hnd(view, 0)
    file.write_bytes(data.replace(struct.pack("<2i", 64, 48), struct.pack("<2i", 640, side), 1))
    with pytest.raises(InputError, match="truncated"):
        open_image(file)


def test_elekta_reconstructs_to_the_right_hand(tmp_path):
    save_elekta(tmp_path, counts(ELEKTA))
    scan = read_scan(tmp_path)
    assert scan.kv == 120
    assert_shows_the_phantom(scan)
    os.truncate(tmp_path / "00009.1.3.46.his", 20_000)
    with pytest.raises(InputError, match=r"00009.* is truncated"):
        read_scan(tmp_path)
    (tmp_path / "00009.1.3.46.his").unlink()
    with pytest.raises(InputError, match=r"00009.* is missing"):
        read_scan(tmp_path)
    save_elekta(tmp_path, counts(ELEKTA))
    (tmp_path / "_Frames.xml").unlink()
    assert describe_scan(tmp_path)["missing"] == ["angles"]


@pytest.mark.parametrize("angle", ["antryAngle", "Gantryngle", "Angle"])
def test_elekta_with_the_tags_that_an_anonymiser_clips(tmp_path, angle):
    save_elekta(tmp_path, np.ones((len(ANGLES), 128, 128), "<u2"))
    file = tmp_path / "_Frames.xml"
    file.write_text(file.read_text().replace("GantryAngle", angle).replace("Centre", "entre"))
    assert_same_rays(
        open_scanner(tmp_path).settings.geometry, ELEKTA.cropped(rows=(4, 124), columns=(4, 124))
    )


def test_elekta_agrees_with_rtk_but_a_zero_count_is_opaque(tmp_path, itk):
    views = counts(ELEKTA, air=65_535)
    views[:, 62:67, 66:71] = 0
    save_elekta(tmp_path, views)
    found = open_scanner(tmp_path / "_Frames.xml")
    reader = itk.ElektaXVI5GeometryXMLFileReader.New()
    reader.SetFilename(str(tmp_path / "_Frames.xml"))
    reader.GenerateOutputInformation()
    assert_agrees_with_rtk(itk, found.settings.geometry, reader.GetGeometry())
    projections = itk.ProjectionsReader[itk.Image[itk.F, 3]].New(FileNames=list(map(str, found.views.files)))
    projections.Update()
    theirs, ours = itk.array_from_image(projections.GetOutput()), read_scan(tmp_path, rings=False).projections
    np.testing.assert_allclose(ours[:, :50], theirs[:, :50], atol=2e-3)
    assert ours[:, 60, 64].min() > 5
