"""The panel as a user works it, with the real command line behind it."""

import json
import re
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
import slicer

import analytic
from cbctmar.methods import INPAINTERS, PROJECTORS, SEGMENTERS
from cbctmar_training.simulation.scanner import PRESETS
from slicer_module.harness.application import MODULE_FOLDER
from slicer_module.helpers import (
    CLASSICAL,
    METAL,
    assert_is_file,
    checked,
    command_line,
    data_nodes,
    fill,
    ijk_to_ras,
    load,
    mask_of,
    ras,
    streaky_volume,
    surface_center,
    table_rows,
    value_at,
)


def shown_in(app, view):
    return app.view(view).sliceLogic().GetBackgroundLayer().GetVolumeNode()


def test_the_sample_corrects_to_the_command_lines_volume(app, tmp_path):
    slicer.modules.sampleDataSources["LimbWithImplants"].customDownloader(None)
    assert app.selected_module == "CBCTMetalMAR"
    assert "Click Apply" in app.finish()
    assert shown_in(app, "MARViews") == app.control("inputField").currentNode()
    fill(app, voxel="1,5", segmenter="cmar", inpainter="interpolation")
    app.click("applyButton")
    assert app.finish().startswith("Done.")

    scan = app.control("geometryField").currentPath
    methods = "--segmenter", "cmar", "--inpainter", "interpolation"
    command_line("correct", scan, "--voxel", 1.5, *methods, "-o", tmp_path / "out.nrrd")
    assert_is_file(app.control("exportField").currentNode(), tmp_path / "out.nrrd")


def test_the_sample_loads_by_name_with_its_geometry(app):
    from SampleData import SampleDataLogic

    SampleDataLogic().downloadSample("LimbWithImplants")
    app.open_panel()
    assert "They cover 360 degrees" in checked(app)


def test_an_empty_panel_is_an_input_and_apply(app):
    app.open_panel()
    sections = (
        "geometrySection",
        "resultsSection",
        "fixSection",
        "exportSection",
        "previewButton",
        "kindField",
    )
    assert not any(app.control(name).isVisible() for name in sections)
    assert app.control("inputField").isVisible() and app.control("applyButton").isVisible()
    assert app.control("advancedSection").collapsed


def test_a_scan_from_apply_to_an_edited_trace_and_a_saved_scene(app, tiny_scan, tmp_path):
    app.open_panel()
    assert not app.control("applyButton").isEnabled()
    fill(app, path=f'"{tiny_scan}"', **CLASSICAL)
    assert checked(app).startswith(
        "90 views of 64 x 40 pixels. They cover 360 degrees, and each spans 107 mm"
    )
    hints = [app.control(f"{name}Field").placeholderText() for name in ("sod", "sdd", "pixel")]
    assert hints == ["400", "600", "2.5"] and app.control("geometrySection").collapsed
    app.click("applyButton")
    assert app.finish().startswith("Done.")

    # Everything is where the phantom has it, in RAS.
    before, after, views = (shown_in(app, name) for name in ("MARBefore", "MARAfter", "MARViews"))
    assert (before.GetName(), after.GetName()) == ("Zoë's knee + co uncorrected", "Zoë's knee + co corrected")
    assert value_at(after, analytic.BONE[0]) == pytest.approx(1000, abs=150)
    assert value_at(after, analytic.CAVITY[0]) == pytest.approx(-1000, abs=150)
    metal = slicer.util.getNode("* metal")
    np.testing.assert_allclose(surface_center(metal), ras(METAL[0]), atol=1)

    # The pair is linked, at a bone window, on the metal's slice. Each overlay keeps to its own views.
    pair = [app.view(name).sliceLogic() for name in ("MARBefore", "MARAfter")]
    for view, volume in zip(pair, (before, after), strict=True):
        assert view.GetSliceOffset() == pytest.approx(METAL[0][2], abs=2)
        assert (volume.GetDisplayNode().GetWindow(), volume.GetDisplayNode().GetLevel()) == (2000, 500)
    pair[0].StartSliceOffsetInteraction()
    pair[0].SetSliceOffset(10)
    pair[0].EndSliceOffsetInteraction()
    stack = app.view("MARViews").sliceLogic()
    assert pair[1].GetSliceOffset() == 10 != stack.GetSliceOffset()
    trace = app.control("traceField").currentNode()
    ids = [stack.GetSliceNode().GetID(), pair[1].GetSliceNode().GetID(), "vtkMRMLViewNode1"]
    assert [trace.GetDisplayNode().GetVisibility(view) for view in ids] == [True, False, False]
    assert [metal.GetDisplayNode().GetVisibility(view) for view in ids] == [False, True, True]
    table = slicer.mrmlScene.GetSingletonNode("MARReport", "vtkMRMLTableViewNode").GetTableNode()
    rows = table_rows(table)
    assert rows["given: segmenter"] == "cmar" and rows["Implant 1"].endswith("at R 10, P 4, I 6")
    marked = mask_of(trace, views)
    geometry = analytic.circle(np.arange(0, 360, 4), shape=(40, 64), pixel=2.5)
    assert marked[analytic.line_integrals(geometry, [METAL]) > 1].all() and marked.mean() < 0.04

    # Paint a second segment, far outside the first one's box.
    app.click("editTraceButton")
    assert (app.selected_module, app.editor.segmentation, app.editor.source) == (
        "SegmentEditor",
        trace,
        views,
    )
    painted = analytic.line_integrals(geometry, [analytic.MARKER]) > 0
    added = trace.GetSegmentation().AddEmptySegment()
    slicer.util.updateSegmentBinaryLabelmapFromArray(painted.astype(np.uint8), trace, added, views)

    # The scene keeps the settings, the results and the edit.
    assert slicer.mrmlScene.WriteToMRB(str(tmp_path / "scene.mrb"))
    voxels = slicer.util.arrayFromVolume(after).copy()
    slicer.mrmlScene.Clear()
    assert (app.control("pathField").currentPath, app.control("segmenterField").currentIndex()) == ("", 0)
    assert slicer.mrmlScene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    assert app.control("segmenterField").currentText().startswith("cmar")
    assert app.control("useTraceField").isChecked()
    np.testing.assert_array_equal(
        slicer.util.arrayFromVolume(app.control("exportField").currentNode()), voxels
    )

    app.click("applyButton")
    assert app.finish().startswith("Done.")
    again = app.control("exportField").currentNode()
    sitk.WriteImage(sitk.GetImageFromArray((marked | painted).astype(np.uint8)), tmp_path / "trace.nrrd")
    edited = "--trace", tmp_path / "trace.nrrd", "--inpainter", "nmar"
    command_line("correct", tiny_scan, *edited, "-o", tmp_path / "out.nrrd")
    assert_is_file(again, tmp_path / "out.nrrd")
    assert not np.array_equal(slicer.util.arrayFromVolume(again), voxels)
    assert not slicer.util.getNode("* metal").GetDisplayNode().GetVisibility()


def test_a_scan_runs_again_from_its_edited_metal(app, tiny_scan):
    app.open_panel()
    fill(app, path=tiny_scan, **CLASSICAL)
    app.click("applyButton")
    assert app.finish().startswith("Done.")
    first = app.widget.reading.results
    app.click("useTraceField")
    app.click("editMetalButton")
    assert app.editor.segmentation == first.metal and not app.control("useTraceField").isChecked()
    first.metal.GetSegmentation().RemoveAllSegments()
    app.click("applyButton")
    assert app.finish().startswith("Done.")
    second = app.widget.reading.results
    assert first.report["implants"] and not second.report["implants"]
    np.testing.assert_array_equal(*map(slicer.util.arrayFromVolume, (second.volume, second.uncorrected)))


def test_motion_and_scatter_are_switched_for_one_scan(app, tiny_scan, tmp_path):
    app.open_panel()
    fill(app, path=tiny_scan, motion="Off", scatter="On", **CLASSICAL)
    app.click("applyButton")
    assert app.finish().startswith("Done.")
    rows = table_rows(app.widget.reading.results.table)
    assert (rows["given: motion"], rows["given: scatter"]) == ("off", "on")
    assert next(iter(rows.items())) == ("Motion", "No motion was corrected.")
    fill(app, path=tmp_path)
    assert (
        app.control("motionField").currentText() == app.control("scatterField").currentText() == "Automatic"
    )


def test_geometry_is_asked_for_checked_and_previewed(app, tiny_scan, tmp_path):
    sitk.WriteImage(sitk.ReadImage(tiny_scan.with_name("projections.nrrd")), tmp_path / "views.nrrd")
    load(tmp_path / "views.nrrd")
    app.open_panel()
    assert app.control("inputField").currentNode().GetName() == "views"
    assert "fill in “Source to axis (mm)”, “Source to detector (mm)”" in checked(app)
    assert app.control("sodField").placeholderText() == "needed"
    assert app.control("geometrySection").isVisible() and not app.control("geometrySection").collapsed

    nodes = data_nodes()
    for typed, complaint in (
        ({"sod": 600, "sdd": 400, "pixel": 2.5}, "swapped"),
        ({"sod": "40 cm"}, "“Source to axis (mm)” must be a plain number with no unit, not '40 cm'."),
        ({"sod": -4}, "“Source to axis (mm)”: -4 is not above 0."),
    ):
        fill(app, **typed)
        app.click("applyButton")
        assert complaint in app.finish()
    assert data_nodes() == nodes

    fill(app, sod=400, sdd=600, pixel="2,5 x 2.5", direction="Counter", offset=0, roll=0, mu_water=0.02)
    app.click("previewButton")
    assert "coarse" in app.finish()
    assert value_at(shown_in(app, "Red"), METAL[0]) > 10_000
    assert shown_in(app, "Green") == shown_in(app, "Yellow") == shown_in(app, "Red")

    assert app.control("roiField").create().GetDisplayNode().GetHandlesInteractive()
    fill(app, voxel=2, **CLASSICAL)
    app.click("applyButton")
    assert app.finish().startswith("Done.")
    assert shown_in(app, "MARAfter").GetImageData().GetDimensions() == (25, 25, 25)

    slicer.mrmlScene.Clear()
    app.control("presetField").activated.emit(app.control("presetField").count() - 1)
    settings = app.widget.parameters.settings(["sod", "pixel", "direction", "offset"])
    assert settings == app.module.Settings(sod=400, pixel=(2.5, 2.5), direction="ccw")


def test_an_oblique_volume_keeps_its_grid_and_its_transform(app, tmp_path):
    image, metal_lps = streaky_volume()
    sitk.WriteImage(image, tmp_path / "hip.nrrd")
    volume = load(tmp_path / "hip.nrrd")
    moved = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    volume.SetAndObserveTransformNodeID(moved.GetID())
    original = slicer.util.arrayFromVolume(volume).copy()
    app.open_panel()
    fill(app, sod=500, sdd=800)  # left over from other work
    app.click("applyButton")
    assert app.finish().startswith("Done.")
    assert not app.control("geometrySection").isVisible() and not app.control("previewButton").isVisible()

    corrected, metal = shown_in(app, "MARAfter"), slicer.util.getNode("hip metal")
    command_line("correct-volume", tmp_path / "hip.nrrd", "-o", tmp_path / "out.nrrd")
    assert_is_file(corrected, tmp_path / "out.nrrd")
    np.testing.assert_allclose(ijk_to_ras(corrected), ijk_to_ras(volume), atol=1e-9)
    np.testing.assert_allclose(surface_center(metal), ras(metal_lps), atol=1)
    assert corrected.GetParentTransformNode() == metal.GetParentTransformNode() == moved
    assert shown_in(app, "MARBefore") == volume
    assert np.array_equal(slicer.util.arrayFromVolume(volume), original)
    assert not np.array_equal(slicer.util.arrayFromVolume(corrected), original)


def test_a_region_of_a_moved_volume_is_the_box_that_the_user_sees(app, tmp_path):
    image, metal_lps = streaky_volume()
    sitk.WriteImage(image, tmp_path / "hip.nrrd")
    volume, moved = (
        load(tmp_path / "hip.nrrd"),
        slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode"),
    )
    slicer.util.updateTransformMatrixFromArray(moved, np.eye(4) + 100 * np.eye(4, k=3))
    volume.SetAndObserveTransformNodeID(moved.GetID())
    app.open_panel()
    fill(app, kind="Reconstructed", threshold=3000)
    roi, seen = app.control("roiField").create(), ras(metal_lps) + np.array([100, 0, 0])
    np.testing.assert_allclose(roi.GetCenter(), seen, atol=10)
    roi.SetCenter(*seen)
    roi.SetSize(12, 12, 12)
    app.click("applyButton")
    assert app.finish().startswith("Done.")
    results = app.widget.reading.results
    for node in (results.volume, results.uncorrected, results.uncertainty):
        node.GetRASBounds(bounds := [0.0] * 6)
        np.testing.assert_allclose(np.reshape(bounds, (3, 2)).mean(axis=1), seen, atol=1.5)
        assert max(node.GetImageData().GetDimensions()) < 22
    np.testing.assert_allclose(results.implantCenter(0), seen, atol=0.5)


def test_the_table_leads_with_motion_warnings_and_implants(app):
    from CBCTMetalMARLib.table import addTable

    report = {
        "backend": "cpu",
        "implants": [{"volume_mm3": 250.2, "size_mm": [20.2, 4.1, 4.0], "center_mm": [3, -4, 5]}],
        "warnings": ["Look."],
        "motion": {"corrected": True, "largest_mm": 2.04, "largest_deg": 0.5, "shift_mm": [[0, 0, 0]]},
    }
    table = addTable("report", report, slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeNode"))
    assert list(table_rows(table).items()) == [
        ("Motion", "Corrected: up to 2.0 mm and 0.5 degrees."),
        ("Warning", "Look."),
        ("Implant 1", "20 x 4.1 x 4.0 mm, 250 mm³, at L 3, A 4, S 5"),
        ("backend", "cpu"),
    ]


def test_a_stack_finds_the_scan_toml_that_names_it(app, tiny_scan, tmp_path):
    folder = shutil.copytree(tiny_scan.parent, tmp_path / "copy")
    shutil.copy(folder / "projections.nrrd", folder / "other.nrrd")
    app.open_panel()
    app.control("inputField").setCurrentNode(load(folder / "projections.nrrd"))
    assert app.control("geometryField").currentPath == str(folder / "scan.toml")
    app.control("inputField").setCurrentNode(load(folder / "other.nrrd"))
    assert app.control("geometryField").currentPath == ""


def test_another_input_drops_what_belonged_to_the_last_one(app, tiny_scan, tmp_path):
    app.open_panel()
    fill(app, offset=3)
    fill(app, path=tiny_scan, kind="Projections", sod=400, angles=tmp_path / "angles.txt")
    assert app.control("offsetField").text() == "3"
    app.control("traceField").setCurrentNode(slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode"))
    checked(app)
    app.click("useTraceField")
    app.answers.append(str(tmp_path))
    app.click("folderButton")
    assert app.control("pathField").currentPath == str(tmp_path)
    assert app.control("traceField").currentNode() is None and not app.control("useTraceField").isChecked()
    assert app.control("anglesField").currentPath == app.control("sodField").text() == ""


def test_emptying_a_path_empties_its_setting(app):
    app.open_panel()
    fill(app, flat="air.tif")
    fill(app, flat="")
    assert app.widget.parameters.settings(["flat"]).flat is None


def test_the_menus_are_the_engines_tables(app):
    app.open_panel()
    for name, table in (("segmenter", SEGMENTERS), ("inpainter", INPAINTERS), ("backend", PROJECTORS)):
        menu = app.control(f"{name}Field")
        assert [menu.itemText(index).split(":")[0] for index in range(menu.count())] == list(table)


def test_the_presets_are_the_simulators(app):
    presets = json.loads((MODULE_FOLDER / "Resources" / "presets.json").read_text())
    assert [preset["name"] for preset in presets] == list(PRESETS)
    app.open_panel()
    for index, (sod, sdd, pixel, *_) in enumerate([*PRESETS.values(), (None,) * 3], 1):
        app.control("presetField").activated.emit(index % 3)
        settings = app.widget.parameters.settings(["sod", "sdd", "pixel"])
        assert (settings.sod, settings.sdd, settings.pixel) == (sod, sdd, pixel)
        assert app.control("presetField").currentIndex() == index % 3


def test_messages_are_translatable_and_shown_as_plain_text(app, monkeypatch):
    monkeypatch.setattr(app.core, "translator", lambda text: f"[{text}]")
    app.open_panel()
    assert re.fullmatch(r"\[.+\]", app.control("checkLabel").text())
    assert app.control("kindField").itemText(1) == "[Projections]"
    for label in ("checkLabel", "statusLabel"):
        assert app.control(label).textFormat().name == "PlainText"
