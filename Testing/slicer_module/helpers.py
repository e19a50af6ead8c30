"""What the module's tests share."""

import subprocess
import sys

import numpy as np
import psutil
import SimpleITK as sitk
import slicer
import vtk

METAL = ((-10.0, 4.0, -6.0), 4.0, 0.5)
CLASSICAL = {"segmenter": "cmar", "inpainter": "nmar"}

_STUCK = """
import os, pathlib, subprocess, sys, time
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], stdout=subprocess.DEVNULL)
pathlib.Path(__file__).parents[1].joinpath("pids").write_text(f"{os.getpid()} {child.pid}")
print('{"step": "stuck", "fraction": 0.25}')
time.sleep(600)
"""


def fake_engine(folder, source=_STUCK):
    (folder / "cbctmar_cli").mkdir(parents=True, exist_ok=True)
    (folder / "cbctmar_cli" / "__init__.py").touch()
    (folder / "cbctmar_cli" / "__main__.py").write_text(source)
    return folder


def stuck_processes(folder):
    """Those of the stuck engine and its child that are still alive."""
    alive = []
    for pid in map(int, (folder / "pids").read_text().split()):
        try:
            alive += [pid] if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE else []
        except psutil.NoSuchProcess:
            continue
    return alive


def command_line(*words):
    subprocess.run([sys.executable, "-m", "cbctmar_cli", *map(str, words)], check=True, capture_output=True)


def load(path):
    """Through Slicer's own reader."""
    return slicer.modules.volumes.logic().AddArchetypeVolume(str(path), path.stem)


def ijk_to_ras(volume):
    matrix = vtk.vtkMatrix4x4()
    volume.GetIJKToRASMatrix(matrix)
    return slicer.util.arrayFromVTKMatrix(matrix)


def ras(lps):
    return np.multiply(lps, (-1, -1, 1))


def value_at(volume, lps):
    i, j, k, _ = np.linalg.solve(ijk_to_ras(volume), [*ras(lps), 1]).round().astype(int)
    return slicer.util.arrayFromVolume(volume)[k, j, i]


def mask_of(segmentation, volume):
    segment = segmentation.GetSegmentation().GetNthSegmentID(0)
    return slicer.util.arrayFromSegmentBinaryLabelmap(segmentation, segment, volume) > 0


def surface_center(segmentation):
    surface = segmentation.GetSegmentation().GetNthSegment(0).GetRepresentation("Closed surface")
    return np.reshape(surface.GetBounds(), (3, 2)).mean(axis=1)


def assert_is_file(volume, path):
    """The same voxels in the same place as Slicer's own reader gives for the file."""
    expected = load(path)
    np.testing.assert_array_equal(*map(slicer.util.arrayFromVolume, (volume, expected)))
    np.testing.assert_allclose(ijk_to_ras(volume), ijk_to_ras(expected), atol=1e-6)
    slicer.mrmlScene.RemoveNode(expected)


def table_rows(table):
    return {table.GetCellText(row, 0): table.GetCellText(row, 1) for row in range(table.GetNumberOfRows())}


def data_nodes():
    kinds = ("vtkMRMLVolumeNode", "vtkMRMLSegmentationNode", "vtkMRMLTableNode", "vtkMRMLDisplayNode")
    nodes = [node for kind in kinds for node in slicer.util.getNodesByClass(kind)]
    return {node.GetID() for node in nodes if not node.IsA("vtkMRMLSliceDisplayNode")}


def fill(app, **values):
    """Type into the panel's fields, or choose the menu entry that starts with the value."""
    for name, value in values.items():
        field = app.control(f"{name}Field")
        if hasattr(field, "findText"):
            titles = map(field.itemText, range(field.count()))
            field.setCurrentIndex([title.startswith(value) for title in titles].index(True))
        else:
            getattr(field, "line", field).setText(str(value))


def checked(app):
    """Wait for the panel's look at the input, and return what it says."""
    app.wait_until(lambda: not app.widget.inspector.busy)
    return app.control("checkLabel").text()


def streaky_volume():
    """A small oblique, anisotropic volume in HU: a cylinder of water, a metal ball and streaks from it."""
    k, j, i = np.mgrid[:14, :56, :48]
    x, y, z = (i - 24) * 1.25, (j - 28) * 1.0, (k - 7) * 2.0
    hu = np.where(np.hypot(x, y) < 25, 0.0, -1000.0)
    hu += (hu == 0) * (abs(z) < 4) * 150 * np.cos(6 * np.arctan2(y - 4, x - 5))
    hu[np.sqrt((x - 5) ** 2 + (y - 4) ** 2 + z**2) < 4] = 12000
    image = sitk.GetImageFromArray(hu.astype(np.int16))
    image.SetSpacing((1.25, 1.0, 2.0))
    image.SetOrigin((12.0, -30.0, 55.0))
    image.SetDirection(sitk.Euler3DTransform((0, 0, 0), 0.3, -0.2, 0.5).GetMatrix())
    return image, image.TransformIndexToPhysicalPoint((28, 32, 7))
