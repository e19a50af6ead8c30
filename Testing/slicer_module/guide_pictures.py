"""Remake the guide's two pictures from a real CT: `cd Testing && python -m slicer_module.guide_pictures`."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import trimesh
from PIL import Image, ImageDraw, ImageFont

import cbctmar
from slicer_module import harness
from slicer_module.harness.application import MODULE_FOLDER
from slicer_module.harness.layout import VIEW_PIXELS
from slicer_module.helpers import checked, fill

IMAGES = MODULE_FOLDER.parent / "docs" / "images"
CT = MODULE_FOLDER.parents[1] / "shared" / "data" / "real-volumes" / "spinal-rods.nii.gz"
WIDTH_MM = 170
COLORS = {"bone": (242, 232, 204), "metal": (255, 191, 38)}


def drawn(folder, center):
    """The models from above and behind, as shaded points, since Slicer draws only through OpenGL."""
    turn = trimesh.transformations.rotation_matrix(np.radians(50), (1, 0, 0))[:3, :3]
    points, colors = [], []
    for name, color in COLORS.items():
        model = trimesh.load(folder / f"{name}.stl")
        samples, faces = trimesh.sample.sample_surface(model, int(40 * model.area), seed=0)
        points.append((samples - center) @ turn.T)
        colors.append(np.outer(0.25 + 0.75 * np.abs(model.face_normals[faces] @ turn[2]), color))
    points, colors = np.vstack(points), np.vstack(colors)
    pixels = (points[:, 1::-1] / WIDTH_MM + 0.5) * VIEW_PIXELS
    order = np.argsort(points[:, 2])
    order = order[((pixels[order] >= 0) & (pixels[order] < VIEW_PIXELS)).all(axis=1)]
    picture = np.zeros((VIEW_PIXELS, VIEW_PIXELS, 3), np.uint8)
    picture[*pixels[order].astype(int).T] = colors[order]
    return picture


def main(folder):
    os.environ["CBCTMAR_PYTHON"] = sys.executable
    os.chdir(folder)
    cbctmar.write_volume(cbctmar.read_volume(CT), "spinal-rods")
    app = harness.start()
    app.use_folder(folder)
    app.open_panel()
    fill(app, path="spinal-rods")
    checked(app)
    app.answers.append(str(folder))
    for button in ("applyButton", "modelsButton"):
        app.click(button)
        print(app.finish())
    app.click("nextButton")
    for name in ("MARBefore", "MARAfter", "MARAfterCoronal"):
        app.view(name).sliceLogic().GetSliceNode().SetFieldOfView(WIDTH_MM, WIDTH_MM, 1)
    views = {"Before": app.view("MARBefore").picture(), "After": app.view("MARAfter").picture()}
    views["After, coronal"] = app.view("MARAfterCoronal").picture()
    app.click("differenceBox")
    views["What changed"] = app.view("MARAfter").picture()
    app.click("differenceBox")
    app.click("uncertaintyBox")
    views["What is uncertain"] = app.view("MARAfter").picture()
    views["Models"] = drawn(
        folder / "Models-MAR-1", app.widget.reading.results.report["implants"][0]["center_mm"]
    )
    pictures = list(views.values())
    sheet = Image.fromarray(np.vstack([np.hstack(pictures[:3]), np.hstack(pictures[3:])]))
    for index, title in enumerate(views):
        corner = 8 + VIEW_PIXELS * (index % 3), 4 + VIEW_PIXELS * (index // 3)
        ImageDraw.Draw(sheet).text(
            corner, title, font=ImageFont.load_default(16), stroke_width=1, stroke_fill=0
        )
    sheet.save(IMAGES / "slicer-result.png", optimize=True)

    app.panel.resize(470, 720)
    app.core.processEvents()
    app.panel.grab().save(str(IMAGES / "slicer-panel.png"))
    app.close_panel()
    app.wait_until(lambda: not any(app.temporary.iterdir()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
