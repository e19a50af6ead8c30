"""C-arm runs in DICOM, made from the standard's definitions of the angles."""

import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

import analytic
from cbctmar import Geometry, InputError, read_scan
from cbctmar.io.scanners import open_scanner
from cbctmar.io.scans import describe_scan
from cbctmar.io.sources import holds_volume
from formats.phantom_scans import SHAPE, assert_same_rays, assert_shows_the_phantom, counts
from formats.samples import dataset, decimals, save_image, save_series

LAO = np.linspace(-105, 105, 71)


def c_arm(lao, cranial=0.0):
    """At zero the detector is before the chest, with the patient's left to the image's right, head up."""
    a, b = np.broadcast_arrays(np.radians(lao), np.radians(cranial))
    towards_detector = np.column_stack([np.sin(a) * np.cos(b), -np.cos(a) * np.cos(b), np.sin(b)])
    right = np.column_stack([np.cos(a), np.sin(a), 0 * a])
    down = np.cross(right, towards_detector)
    return Geometry(-400 * towards_detector, 200 * towards_detector, 3 * right, 2.5 * down, SHAPE)


def save_run(path, stored=None, **values):
    usual = {
        "kind": uid.XRayAngiographicImageStorage,
        "Modality": "XA",
        "DistanceSourceToPatient": 400,
        "DistanceSourceToDetector": 600,
        "ImagerPixelSpacing": [2.5, 3],
        "PositionerPrimaryAngle": LAO[0],
        "PositionerSecondaryAngle": 0,
        "PositionerPrimaryAngleIncrement": decimals(LAO - LAO[0]),
        "PixelIntensityRelationship": "LIN",
        "KVP": 90,
    }
    return save_image(
        path, np.ones((len(LAO), *SHAPE), "<u2") if stored is None else stored, **(usual | values)
    )


def test_a_run_reconstructs_to_the_right_hand(tmp_path):
    file = save_run(tmp_path / "run", counts(c_arm(LAO)))
    scan = read_scan(tmp_path)
    assert_shows_the_phantom(scan)
    assert (scan.kv, scan.source, scan.report["handedness_known"]) == (90, str(file), True)
    assert "Zo" not in str(scan.report)


@given(
    start=st.integers(-180, 180),
    step=st.sampled_from([-3, -2.5, 3]),
    cranial=st.integers(-10, 10),
    form=st.sampled_from(["offsets", "average", "absolute from zero", "absolute", "steps"]),
)
def test_every_way_to_state_the_angles(tmp_path_factory, start, step, cranial, form):
    offsets = step * np.arange(71)
    first, increments = {
        "offsets": (start, offsets),
        "average": (start, [step]),
        "absolute from zero": (0, start + offsets),
        "absolute": (start, start + offsets),
        "steps": (start, np.diff(offsets, prepend=0)),
    }[form]
    file = save_run(
        tmp_path_factory.mktemp("xa") / "run",
        PositionerPrimaryAngle=first,
        PositionerPrimaryAngleIncrement=decimals(increments),
        PositionerSecondaryAngle=cranial,
        PositionerSecondaryAngleIncrement=[0] * 71,
    )
    assert_same_rays(open_scanner(file).settings.geometry, c_arm(start + offsets, cranial))


def test_enhanced_xa_and_folders_of_single_views(tmp_path):
    shared = dataset(
        XRayGeometrySequence=[dataset(DistanceSourceToIsocenter=400, DistanceSourceToDetector=600)],
        FramePixelDataPropertiesSequence=[dataset(ImagerPixelSpacing=[2.5, 3])],
    )
    frames = [dataset(PositionerPositionSequence=[dataset(PositionerPrimaryAngle=a)]) for a in LAO[::7]]
    stored = counts(c_arm(LAO[::7]))
    groups = {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": frames}
    save_image(tmp_path / "enhanced", stored, kind=uid.EnhancedXAImageStorage, Modality="XA", **groups)
    for k, (angle, view) in enumerate(zip(LAO[::7], stored, strict=True)):
        single = {"PositionerPrimaryAngle": angle, "PositionerPrimaryAngleIncrement": None}
        save_run(tmp_path / f"views/{99 - k}.dcm", view, InstanceNumber=k, **single)
    for name in ("enhanced", "views"):
        found = open_scanner(tmp_path / name)
        assert_same_rays(found.settings.geometry, c_arm(LAO[::7]))
        np.testing.assert_array_equal(found.views.load(lambda *_: None), stored)


def save_enhanced(path, stored, angles, *, spacing=(2.5, 3), relationship="LIN", own=None, **groups):
    pixels = dataset(ImagerPixelSpacing=list(spacing), PixelIntensityRelationship=relationship)
    shared = dataset(
        XRayGeometrySequence=[dataset(DistanceSourceToIsocenter=400, DistanceSourceToDetector=600)],
        FramePixelDataPropertiesSequence=[pixels],
        **groups,
    )
    frames = [
        dataset(PositionerPositionSequence=[dataset(PositionerPrimaryAngle=angle)], **(own or {}))
        for angle in angles
    ]
    tags = {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": frames}
    return save_image(
        path, np.ascontiguousarray(stored), kind=uid.EnhancedXAImageStorage, Modality="XA", **tags
    )


@pytest.mark.parametrize("stated_by", ["field of view", "orientation", "both"])
@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_an_enhanced_run_that_was_turned_clockwise_and_then_flipped(tmp_path, turns, flip, stated_by):
    def stored(views):
        views = np.rot90(views, -turns, axes=(1, 2))
        return views[..., ::-1] if flip else views

    angles = LAO + 105
    # Where the first row and the first column lead: a compass that is turned and flipped with the views.
    compass = stored(np.array([[["", "H", ""], ["R", "", "L"], ["", "F", ""]]]))[0]
    orientation = dataset(PatientOrientation=[str(compass[1, 2]), str(compass[2, 1])])
    field = dataset(FieldOfViewRotation=90 * turns, FieldOfViewHorizontalFlip="YES" if flip else "NO")
    file = save_enhanced(
        tmp_path / "run",
        stored(counts(c_arm(angles))),
        angles,
        spacing=(3, 2.5) if turns % 2 else (2.5, 3),
        own={"PatientOrientationInFrameSequence": None if stated_by == "field of view" else [orientation]},
        FieldOfViewSequence=None if stated_by == "orientation" else [field],
    )
    scan = read_scan(file)
    assert_shows_the_phantom(scan)
    assert scan.report["handedness_known"]


def test_an_enhanced_runs_table_makes_logarithms_linear(tmp_path):
    truth = analytic.line_integrals(c_arm(LAO))
    table = dataset(LUTFunction="TO_LINEAR")
    table.add_new("LUTDescriptor", "US", [4096, 0, 16])
    table.add_new(
        "LUTData", "OW", np.rint(60_000 * np.exp(np.arange(-4095, 1) / 900)).astype("<u2").tobytes()
    )
    stored = np.rint(4095 - 900 * truth).astype("<u2")
    groups = {"relationship": "LOG", "PixelIntensityRelationshipLUTSequence": [table]}
    scan = read_scan(save_enhanced(tmp_path / "run", stored, LAO, **groups))
    assert np.abs(scan.projections - truth).max() < 0.003


@pytest.mark.parametrize(
    "tags", [{}, {"PixelSpacing": [3, 3]}, {"ImagePositionPatient": [0, 0, 0]}, {"InstanceNumber": None}]
)
def test_views_that_are_labelled_ct(tmp_path, tags):
    geometry = analytic.circle(np.arange(0, 360, 6), shape=SHAPE, pixel=3)
    for index, view in enumerate(counts(geometry)):
        save_image(tmp_path / f"{index}.dcm", view, **({"InstanceNumber": index + 1} | tags))
    assert not holds_volume(tmp_path, {})
    assert_shows_the_phantom(read_scan(tmp_path, sod=400, sdd=600, pixel=3, arc=360))


def test_a_mirrored_display_is_undone(tmp_path):
    angles = LAO + 105
    stored = counts(c_arm(angles))[..., ::-1]
    file = save_run(tmp_path / "run", stored, PositionerPrimaryAngle=0, PatientOrientation=["R", "F"])
    assert_shows_the_phantom(read_scan(file))


@pytest.mark.parametrize("gain", [-900, 900])
def test_logarithmic_views_are_not_logged_again(tmp_path, gain):
    truth = analytic.line_integrals(c_arm(LAO))
    noise = np.random.default_rng(0).normal(0, 0.01, truth.shape)
    stored = np.rint(3000 + gain * (truth + noise)).astype("<u2")
    scan = read_scan(save_run(tmp_path / "run", stored, PixelIntensityRelationship="LOG"))
    slope, offset = np.polyfit(truth.ravel(), scan.projections.ravel(), 1)
    assert slope > 0
    assert np.abs(scan.projections / slope - truth).mean() < 0.012
    assert abs(offset / slope) < 0.004
    assert scan.kv is None


def test_a_modality_table_makes_logarithms_linear(tmp_path):
    stored = np.rint(4095 - 900 * analytic.line_integrals(c_arm(LAO))).astype("<u2")
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [4096, 0, 16])
    table.add_new("LUTData", "US", np.rint(60_000 * np.exp(np.arange(-4095, 1) / 900)).astype(int).tolist())
    file = save_run(tmp_path / "run", stored, PixelIntensityRelationship="LOG", ModalityLUTSequence=[table])
    assert_shows_the_phantom(read_scan(file))


def test_what_a_run_lacks_is_named_and_can_be_given(tmp_path):
    file = save_run(tmp_path / "run", counts(c_arm(LAO)), DistanceSourceToPatient=None)
    assert describe_scan(file)["missing"] == ["sod"]
    assert read_scan(file, sod=400).geometry is not None
    file = save_run(tmp_path / "still", PositionerPrimaryAngleIncrement=None)
    assert describe_scan(file)["missing"] == ["angles"]


def test_what_is_not_one_run_says_so(tmp_path):
    save_series(tmp_path / "ct")
    for name in ("two/a", "two/b"):
        save_run(tmp_path / name)
    save_run(tmp_path / "angles", PositionerPrimaryAngleIncrement=[0, 1, 2])
    save_run(tmp_path / "short", NumberOfFrames=7000)
    causes = {"ct": "correct-volume", "two": "2 runs", "angles": "3 angles", "short": "truncated"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            read_scan(tmp_path / name)


def test_zipped_views_are_read_where_they_lie(tmp_path):
    (tmp_path / "run").mkdir()
    save_run(tmp_path / "run" / "run.dcm", counts(c_arm(LAO)))
    archive = Path(shutil.make_archive(tmp_path / "zipped", "zip", tmp_path / "run"))
    assert not holds_volume(archive, {})
    assert_shows_the_phantom(read_scan(archive))


def test_other_views_in_a_zip_are_to_be_unpacked(tmp_path):
    (tmp_path / "views").mkdir()
    np.save(tmp_path / "views" / "views.npy", counts(c_arm(LAO)))
    archive = Path(shutil.make_archive(tmp_path / "zipped", "zip", tmp_path / "views"))
    assert not holds_volume(archive, {})
    with pytest.raises(InputError, match="unpack it"):
        read_scan(archive)
