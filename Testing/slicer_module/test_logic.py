"""The console's calls, the self-test, and the examples in the docs."""

import dataclasses
import re
import unittest

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import slicer
from hypothesis import given
from hypothesis import strategies as st

import cbctmar
from cbctmar.errors import InputError
from cbctmar_cli.main import build_parser
from formats import samples
from slicer_module import harness
from slicer_module.harness.application import MODULE_FOLDER
from slicer_module.helpers import (
    CLASSICAL,
    METAL,
    data_nodes,
    fill,
    ijk_to_ras,
    load,
    mask_of,
    ras,
    streaky_volume,
    value_at,
)


def test_the_self_test_passes_with_the_default_methods(app):
    suite = unittest.TestLoader().loadTestsFromName("CBCTMetalMAR")  # as slicer.testing.runUnitTest does
    assert suite.countTestCases() == 1
    suite.debug()


def test_the_console_examples_run(app, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pages = sorted((MODULE_FOLDER.parent / "docs").glob("slicer*.md"))
    blocks = [block for page in pages for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.S)]
    assert blocks
    console = {"slicer": slicer}
    for block in blocks:
        exec(block, console)


def test_segment_and_inpaint_work_on_the_nodes_own_voxels(app, logic, tiny_scan):
    stack = load(tiny_scan.with_name("projections.nrrd"))
    stack.SetOrigin(5, 6, 7)
    settings = app.module.Settings(geometry=tiny_scan, **CLASSICAL)
    trace = logic.segment(stack, settings)
    filled = logic.inpaint(stack, trace, settings)
    changed = slicer.util.arrayFromVolume(filled) != slicer.util.arrayFromVolume(stack)
    marked = mask_of(trace, stack)
    assert not changed[~marked].any() and changed[marked].mean() > 0.9
    np.testing.assert_array_equal(ijk_to_ras(filled), ijk_to_ras(stack))


def test_a_region_of_interest_sets_the_grid(logic, tiny_scan):
    roi = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLMarkupsROINode")
    with pytest.raises(InputError, match="region of interest is empty"):
        logic.reconstruct(tiny_scan, roi=roi)
    roi.SetCenter(*ras(METAL[0]))
    roi.SetSize(30, 20, 15)
    volume = logic.reconstruct(tiny_scan, roi=roi)
    bounds = [0.0] * 6
    volume.GetRASBounds(bounds)
    np.testing.assert_allclose(np.reshape(bounds, (3, 2)).mean(axis=1), ras(METAL[0]), atol=1e-6)
    np.testing.assert_allclose(np.diff(bounds)[::2], (30, 20, 15), atol=1e-3)
    assert value_at(volume, METAL[0]) > 10_000


def test_an_empty_trace_gives_the_plain_reconstruction(app, logic, tiny_scan):
    stack = load(tiny_scan.with_name("projections.nrrd"))
    empty = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    empty.GetSegmentation().AddEmptySegment()
    results = logic.correct(stack, app.module.Settings(geometry=tiny_scan, **CLASSICAL), trace=empty)
    logic.show(results)
    np.testing.assert_array_equal(*map(slicer.util.arrayFromVolume, (results.volume, results.uncorrected)))
    assert not mask_of(results.metal, results.volume).any()


def assert_exports_into_the_study(folder, volume):
    reader = sitk.ImageSeriesReader()
    reader.SetFileNames(reader.GetGDCMSeriesFileNames(str(folder)))
    exported, tags = reader.Execute(), pydicom.dcmread(reader.GetFileNames()[0])
    assert (tags.StudyInstanceUID, tags.FrameOfReferenceUID) == (samples.STUDY, samples.FRAME)
    assert tags.PatientName == samples.PRIVATE["PatientName"]
    np.testing.assert_allclose(
        sitk.GetArrayViewFromImage(exported), slicer.util.arrayFromVolume(volume), atol=1
    )
    np.testing.assert_allclose(ras(exported.GetOrigin()), volume.GetOrigin(), atol=1e-3)
    return tags


def test_a_dicom_folder_is_corrected_and_exported_into_its_own_study(app, tmp_path):
    stored = (sitk.GetArrayFromImage(streaky_volume()[0]) + 1024).astype("<u2")
    samples.save_series(tmp_path / "in", stored)
    samples.save_series(
        tmp_path / "in", name="B", SeriesInstanceUID="1.2.3.5", SeriesNumber=4, PatientName="B"
    )
    (tmp_path / "out" / "DICOM-MAR-1").mkdir(parents=True)
    app.open_panel()
    fill(app, path=tmp_path / "in", kind="Reconstructed", series="1.2.3.4")
    app.click("applyButton")
    assert app.finish().startswith("Done.")
    app.answers.append(str(tmp_path / "out"))
    app.click("exportButton")
    assert app.finish() == f"Exported to {tmp_path / 'out' / 'DICOM-MAR-2'}, with the metal beside it."
    tags = assert_exports_into_the_study(
        tmp_path / "out" / "DICOM-MAR-2", app.control("exportField").currentNode()
    )
    assert "MAR" in tags.SeriesDescription
    app.wait_until(lambda: len(list((tmp_path / "out").iterdir())) == 3, 60)


def test_a_volume_from_the_dicom_database_is_exported_into_its_study(app, logic, tmp_path):
    app.database.files["1.2.9"] = str(samples.save_series(tmp_path / "in")[0])
    cbctmar.write_volume(cbctmar.read_volume(tmp_path / "in"), tmp_path / "hip.nrrd")
    volume = load(tmp_path / "hip.nrrd")
    volume.SetAttribute("DICOM.instanceUIDs", "1.2.9 1.2.10")
    with pytest.raises(InputError, match="new or empty folder"):
        logic.exportDicom(volume, tmp_path / "in")
    assert_exports_into_the_study(logic.exportDicom(volume, tmp_path / "out"), volume)

    # A registration that was hardened into the volume has left the source's coordinates.
    shift = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    slicer.util.updateTransformMatrixFromArray(shift, np.eye(4) + np.eye(4, k=3))
    volume.SetAndObserveTransformNodeID(shift.GetID())
    volume.HardenTransform()
    moved = pydicom.dcmread(min(logic.exportDicom(volume, tmp_path / "moved").iterdir()))
    assert moved.StudyInstanceUID == samples.STUDY and moved.FrameOfReferenceUID != samples.FRAME
    np.testing.assert_allclose(moved.ImagePositionPatient, samples.ORIGIN - (1, 0, 0))


def test_a_scene_cannot_name_code_to_run(logic):
    logic.parameters.setText("inpainter", "planted.py:Fill")
    with pytest.raises(InputError, match="names code"):
        logic.parameters.settings(["inpainter"])


def test_inputs_that_hold_no_voxels_are_refused(logic):
    with pytest.raises(InputError, match="Choose an input"):
        logic.correct(None)
    with pytest.raises(InputError, match="is empty"):
        logic.correctVolume(slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeNode"))


def test_a_failure_while_adding_nodes_leaves_none(app, logic, tiny_scan, monkeypatch):
    def fail(*arguments):
        raise MemoryError

    monkeypatch.setattr("CBCTMetalMARLib.table.addTable", fail)
    nodes = data_nodes()
    with pytest.raises(MemoryError):
        logic.correct(tiny_scan, app.module.Settings(**CLASSICAL))
    assert data_nodes() == nodes


_NUMBERS = st.floats(1e-7, 1e4)
_SIGNED = st.floats(-1e4, 1e4)


@given(
    values=st.fixed_dictionaries(
        dict.fromkeys(("sod", "sdd", "kv", "mu_water", "voxel"), _NUMBERS)
        | dict.fromkeys(("arc", "offset", "roll", "seed_hu", "grow_hu", "enlarge", "threshold"), _SIGNED)
        | dict.fromkeys(("rings", "match_noise", "frequency_split"), st.booleans())
        | {"pixel": _NUMBERS | st.tuples(_NUMBERS, _NUMBERS), "margin": st.integers(0, 9)}
        | {"center": st.tuples(_SIGNED, _SIGNED, _SIGNED), "size": st.tuples(*[st.integers(1, 999)] * 3)}
        | dict.fromkeys(("motion", "scatter"), st.sampled_from(["auto", "on", "off"]))
        | {"region": st.tuples(*[_SIGNED] * 6)}
        | {"series": st.sampled_from(["-1", "a b=c", "Knie, 0,5 mm"])}
    )
)
def test_every_setting_reaches_the_command_line_unchanged(values):
    settings = harness.start().module.Settings(**values)
    from CBCTMetalMARLib.settings import FIELDS_OF

    assert set().union(*FIELDS_OF.values()) == {field.name for field in dataclasses.fields(settings)}
    for command, names in FIELDS_OF.items():
        words = [command, "in", "-o", "out", *["--trace=t"] * (command == "inpaint"), *settings.flags(names)]
        parsed = vars(build_parser(command).parse_args(words))
        for name in names:
            expected = values.get(name)
            assert parsed[name] == (
                pytest.approx(expected, abs=1e-9) if name in ("center", "size", "region") else expected
            ), name
