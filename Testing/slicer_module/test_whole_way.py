"""A real CT from DICOM to an edited result, its exports and a saved scene."""

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import slicer
import trimesh
import vtk
from scipy import ndimage
from scipy.spatial import KDTree

from formats import samples
from formats.exported import assert_valid, marked_points, slices_in
from slicer_module.helpers import mask_of, ras, table_rows

KEPT = np.array([0, 1, 2, 3, 4, 7, 8, 9, 10, 11])
PIXEL, RISE = 0.9766, 3.0


def load_as_the_dicom_module_does(app, files):
    """Evenly spread, under a transform that puts each slice where it was."""
    names = vtk.vtkStringArray()
    for file in files:
        names.InsertNextValue(str(file))
    volume = slicer.modules.volumes.logic().AddArchetypeScalarVolume(str(files[0]), "spine", 0, names)
    app.database.files["1.2.9"] = str(files[0])
    volume.SetAttribute("DICOM.instanceUIDs", "1.2.9")
    grid, transform = vtk.vtkImageData(), slicer.vtkOrientedGridTransform()
    grid.SetDimensions(2, 2, len(files))
    grid.SetOrigin(-1000, -1000, volume.GetOrigin()[2])
    grid.SetSpacing(2000, 2000, volume.GetSpacing()[2])
    grid.AllocateScalars(vtk.VTK_DOUBLE, 3)
    transform.SetDisplacementGridData(grid)
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLGridTransformNode", "spine acquisition transform")
    node.SetAndObserveTransformToParent(transform)
    shifts = KEPT * RISE - np.arange(len(files)) * volume.GetSpacing()[2]
    slicer.util.arrayFromGridTransform(node)[...] = shifts[:, None, None, None] * (0, 0, 1)
    volume.SetAndObserveTransformNodeID(node.GetID())
    return volume


def layers(app, view="MARAfterCoronal"):
    logic = app.view(view).sliceLogic()
    below, above = logic.GetBackgroundLayer().GetVolumeNode(), logic.GetForegroundLayer().GetVolumeNode()
    return below, above, logic.GetSliceCompositeNode().GetForegroundOpacity()


@pytest.fixture
def volume(app, shared_data, tmp_path):
    """Ten slices of a spine with two rods, from a series with a gap."""
    hu = sitk.GetArrayFromImage(sitk.ReadImage(shared_data / "real-volumes/spinal-rods.nii.gz"))[KEPT]
    stored = (hu.clip(min=-1024) + 1024).astype("<u2")
    files = samples.save_series(
        tmp_path / "in", stored, places=KEPT, step=(0, 0, RISE), PixelSpacing=[PIXEL] * 2
    )
    return load_as_the_dicom_module_does(app, files)


def test_slices_that_slicer_has_evened_out_are_not_moved_a_second_time(logic, volume, tmp_path):
    """Hardening the acquisition transform changes the voxels and leaves the grid as it was."""
    volume.HardenTransform()
    written = slices_in(logic.exportDicom(volume, tmp_path / "out"))
    places = samples.ORIGIN + np.outer(np.linspace(0, KEPT[-1], len(KEPT)), (0, 0, RISE))
    np.testing.assert_allclose([tags.ImagePositionPatient for tags in written], places, atol=1e-3)
    np.testing.assert_array_equal([tags.pixel_array for tags in written], slicer.util.arrayFromVolume(volume))
    assert written[0].FrameOfReferenceUID == samples.FRAME


def test_spinal_rods_from_apply_to_the_exports(app, volume, tmp_path):
    before = slicer.util.arrayFromVolume(volume).astype(float)
    app.open_panel()
    app.click("applyButton")
    assert app.finish().startswith("Done.")
    first = app.widget.reading.results
    change = slicer.util.arrayFromVolume(first.volume) - before

    # Read.
    rows = table_rows(first.table)
    assert next(iter(rows)) == "Implant 1" and "versions: torch" not in rows
    app.click("detailsBox")
    assert "versions: torch" in table_rows(first.table)
    planes = [app.view(f"MARAfter{name}").sliceLogic().GetSliceNode() for name in ("", "Coronal", "Sagittal")]
    assert [plane.GetOrientation() for plane in planes] == ["Axial", "Coronal", "Sagittal"]
    pieces = ndimage.label(mask_of(first.metal, volume), np.ones((3, 3, 3)))[0]
    for rank in (1, 2):
        app.click("nextButton")
        _, j, i = np.argwhere(pieces == np.argsort(-np.bincount(pieces.ravel()))[rank]).mean(axis=0)
        center = ras(samples.ORIGIN + np.array([i, j, 0]) * PIXEL)
        assert [
            plane.GetSliceToRAS().GetElement(axis, 3) for plane, axis in zip(planes[1:], (1, 0), strict=True)
        ] == pytest.approx(center[1::-1], abs=1)
    app.click("softButton")
    assert volume.GetDisplayNode().GetWindow() == first.volume.GetDisplayNode().GetWindow() == 400
    app.control("fadeSlider").setValue(25)
    assert layers(app) == (first.volume, volume, 0.75)
    app.click("differenceBox")
    np.testing.assert_array_equal(slicer.util.arrayFromVolume(layers(app)[0]), change)
    app.click("differenceBox")
    app.click("uncertaintyBox")
    assert layers(app)[:2] == (first.volume, first.uncertainty)
    colored = np.ptp(app.view("MARAfter").picture(), axis=-1) > 20
    assert 0.001 < colored.mean() < 0.2 and not np.ptp(app.view("MARBefore").picture(), axis=-1).any()

    # Fix: erase the metal on one side of the spine.
    app.click("editMetalButton")
    assert (app.selected_module, app.editor.segmentation) == ("SegmentEditor", first.metal)
    metal = mask_of(first.metal, volume)
    sides = np.arange(512) < np.argwhere(metal)[:, 2].mean()
    kept, erased = metal & sides, metal & ~sides
    segment = first.metal.GetSegmentation().GetNthSegmentID(0)
    slicer.util.updateSegmentBinaryLabelmapFromArray(kept.astype(np.uint8), first.metal, segment, volume)
    app.click("applyButton")
    assert app.finish().startswith("Done.")
    second = app.widget.reading.results
    np.testing.assert_array_equal(mask_of(second.metal, volume), kept)
    again = slicer.util.arrayFromVolume(second.volume) - before
    left = {}
    for name, rod in (("kept", kept), ("erased", erased)):
        near = ndimage.maximum_filter(rod, (1, 15, 15)) & ~ndimage.maximum_filter(metal, (1, 3, 3))
        left[name] = np.abs(again[near]).mean() / np.abs(change[near]).mean()
    assert left["erased"] < 0.5 * left["kept"] and left["kept"] > 0.7

    # The scene keeps what belongs together.
    assert slicer.mrmlScene.WriteToMRB(str(tmp_path / "scene.mrb"))
    slicer.mrmlScene.Clear()
    assert slicer.mrmlScene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    assert app.widget.reading.results.report == second.report and app.control("useMetalField").isChecked()

    # Take away.
    for button in ("exportButton", "modelsButton", "databaseButton"):
        app.answers[:] = [str(tmp_path)]
        app.click(button)
        assert app.finish().startswith(("Exported", "The models are saved", "Added"))
    written = slices_in(tmp_path / "DICOM-MAR-1")
    places = samples.ORIGIN + np.outer(KEPT, (0, 0, RISE))
    np.testing.assert_allclose([tags.ImagePositionPatient for tags in written], places, atol=1e-3)
    np.testing.assert_allclose([tags.pixel_array for tags in written], before + again, atol=0.5)
    assert_valid(written[0].filename, "CTImage")
    assert_valid(seg := tmp_path / "DICOM-MAR-1-metal.dcm", "Segmentation")
    k, j, i = np.nonzero(kept)
    truth, marked = places[k] + PIXEL * np.c_[i, j, 0 * k], marked_points(seg)
    assert len(marked) == len(truth) and KDTree(truth).query(marked)[0].max() < 1e-3
    bone, rod = (trimesh.load(tmp_path / f"Models-MAR-1/{name}.stl") for name in ("bone", "metal"))
    assert bone.is_volume and rod.is_volume
    assert np.median(KDTree(truth).query(rod.vertices)[0]) < PIXEL
    np.testing.assert_allclose(rod.bounds[:, :2], [truth.min(axis=0)[:2], truth.max(axis=0)[:2]], atol=PIXEL)
    (model,) = (
        node for node in slicer.util.getNodesByClass("vtkMRMLModelNode") if node.GetName().endswith("metal")
    )
    model.GetRASBounds(bounds := [0.0] * 6)
    np.testing.assert_allclose(np.reshape(bounds, (3, 2)).T, np.sort(ras(rod.bounds), axis=0), atol=1e-3)
    filed = [pydicom.dcmread(file) for file in app.database.folder.iterdir()]
    assert sorted(tags.Modality for tags in filed) == ["CT"] * len(KEPT) + ["SEG"]
    owners = {
        (tags.PatientID, tags.StudyInstanceUID, tags.FrameOfReferenceUID) for tags in (*filed, *written)
    }
    assert owners == {(samples.PRIVATE["PatientID"], samples.STUDY, samples.FRAME)}
