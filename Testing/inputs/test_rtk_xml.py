import json
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from cbctmar import InputError, read_scan
from cbctmar.io.scans import describe_scan
from cbctmar.io.stacks import write_stack

XML = """<?xml version="1.0"?>
<!DOCTYPE RTKGEOMETRY>
<RTKThreeDCircularGeometry version="3">
<SourceToIsocenterDistance>400</SourceToIsocenterDistance>
<SourceToDetectorDistance>600</SourceToDetectorDistance>
{}</RTKThreeDCircularGeometry>
""".format("".join(f"<Projection><GantryAngle>{a}</GantryAngle></Projection>\n" for a in range(0, 360, 6)))

# In a process of its own, because ITK's wrappers stay loaded.
WRITE_WITH_RTK = """
import json, sys
import itk, numpy as np
from itk import RTK as rtk
geometry = rtk.ThreeDCircularProjectionGeometry.New()
for row in json.loads(sys.argv[2]):
    geometry.AddProjection(*row)
rtk.write_geometry(geometry, sys.argv[1])
"""


def stack(views, path, origin=(-88.75, -68.75), spacing=(2.5, 2.5), direction=(1, 1)):
    image = sitk.GetImageFromArray(views)
    image.SetSpacing((*spacing, 1))
    image.SetOrigin((*origin, 0))
    image.SetDirection(np.diag([*direction, 1.0]).ravel().tolist())
    sitk.WriteImage(image, str(path))
    return image


@pytest.fixture
def xml(truth, tmp_path):
    stack(truth.projections, tmp_path / "views.mha")
    (tmp_path / "geometry.xml").write_text(XML)
    return tmp_path / "geometry.xml"


def test_points_fall_where_rtks_own_matrices_put_them(tmp_path):
    rng = np.random.default_rng(1)
    rows = rng.normal([400, 600, 0, 0, 0, 0, 0, 0, 0], [9, 9, 120, 20, 20, 15, 15, 9, 9], (7, 9))
    path = tmp_path / "geometry.xml"
    subprocess.run([sys.executable, "-c", WRITE_WITH_RTK, path, json.dumps(rows.tolist())], check=True)
    texts = [part.split("</Matrix>")[0] for part in path.read_text().split("<Matrix>")[1:]]
    matrices = np.array([text.split() for text in texts], float).reshape(-1, 3, 4)
    views = rng.random((7, 20, 30), np.float32)
    image = stack(views, tmp_path / "views.mha", (-11, 17), (0.7, 1.1), (1, -1))
    scan = read_scan(tmp_path / "views.mha", geometry=path, values="line-integrals")

    x, y, z = 10.0, -20.0, 30.0
    on_detector = matrices @ (x, y, z, 1)
    expected = [
        image.TransformPhysicalPointToContinuousIndex((u / w, v / w, 0))[1::-1] for u, v, w in on_detector
    ]
    assert scan.geometry.project([x, -z, y])[:, 0] == pytest.approx(np.array(expected), abs=1e-6)

    write_stack(scan.projections, tmp_path / "again.nrrd", like=scan)
    again = read_scan(tmp_path / "again.nrrd", geometry=path, values="line-integrals")
    assert np.allclose(again.geometry.matrices, scan.geometry.matrices)


def test_a_plain_circle_is_ours(truth, xml, tmp_path):
    scan = read_scan(tmp_path / "views.mha", geometry=xml)
    assert np.allclose(scan.geometry.matrices, truth.geometry.matrices)
    assert scan.report["handedness_known"] and not scan.report["warnings"]


def test_views_with_no_origin_are_centred(read, truth, xml, tmp_path):
    with pytest.raises(InputError, match="--pixel"):
        read(truth.projections, geometry=xml)
    stack(truth.projections, tmp_path / "corner.mha", origin=(0, 0))
    for scan in (
        read(truth.projections, geometry=xml, pixel=2.5),
        read(tmp_path / "corner.mha", geometry=xml),
    ):
        assert np.allclose(scan.geometry.matrices, truth.geometry.matrices)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (">600<", ">0<", "parallel"),
        (">600<", ">300<", "swapped"),
        (">600<", ">far<", "SourceToDetectorDistance"),
        ("</RTKThreeDCircularGeometry>", "", "well-formed"),
        ('"3"', '"1"', "version"),
        ("<Projection><GantryAngle>6</GantryAngle></Projection>", "", "60 views.*59"),
        ("RTKGEOMETRY>", 'a [<!ENTITY b "c">]>', "entities"),
    ],
)
def test_what_cannot_be_used_is_named(xml, tmp_path, old, new, message):
    xml.write_text(XML.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_scan(tmp_path / "views.mha", geometry=xml)


def test_a_curved_detector_is_refused_by_name(shared_data, xml, tmp_path):
    with pytest.raises(InputError, match="curved"):
        read_scan(tmp_path / "views.mha", geometry=shared_data / "geometry" / "rtk_curved_detector.xml")


@given(at=st.integers(0, 330), length=st.integers(0, 9), text=st.text('<>/"&e.-09 ', max_size=3))
def test_any_edit_is_understood_or_gets_a_message(tmp_path_factory, at, length, text):
    folder = tmp_path_factory.mktemp("a")
    np.save(folder / "a.npy", np.ones((60, 2, 2)))
    (folder / "a.xml").write_text(XML[:at] + text + XML[at + length :])
    try:
        description = describe_scan(folder / "a.npy", geometry=folder / "a.xml", pixel=1)
    except InputError:
        return
    assert description["geometry"]["sdd_mm"] > 0
