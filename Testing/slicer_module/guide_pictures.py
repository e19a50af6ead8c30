"""Remake the guide's two pictures from the sample: `cd Testing && python -m slicer_module.guide_pictures`."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import slicer
from PIL import Image, ImageDraw, ImageFont

from slicer_module import harness
from slicer_module.harness.application import MODULE_FOLDER
from slicer_module.harness.layout import VIEW_PIXELS
from slicer_module.helpers import checked, ijk_to_ras, mask_of

IMAGES = MODULE_FOLDER.parent / "docs" / "images"


def with_trace(view, trace, projections):
    """The view's picture with the trace tinted on it, which Slicer itself draws only through OpenGL."""
    y, x = np.mgrid[VIEW_PIXELS - 1 : -1 : -1, :VIEW_PIXELS]
    to_ras = slicer.util.arrayFromVTKMatrix(view.sliceLogic().GetSliceNode().GetXYToRAS())
    ijk = np.tensordot(np.linalg.inv(ijk_to_ras(projections)) @ to_ras, [x, y, 0 * x, 0 * x + 1], 1)
    padded = np.pad(mask_of(trace, projections), 1)
    marked = padded.flat[np.ravel_multi_index(ijk[2::-1].round().astype(int) + 1, padded.shape, mode="clip")]
    picture = view.picture()
    color = np.multiply(trace.GetSegmentation().GetNthSegment(0).GetColor(), 255)
    picture[marked] = (picture[marked] + color) / 2
    return picture


def main(folder):
    os.environ["CBCTMAR_PYTHON"] = sys.executable
    app = harness.start()
    app.use_folder(folder)
    app.open_panel().loadSample()
    app.finish()
    checked(app)
    app.panel.resize(470, 600)
    app.core.processEvents()
    app.panel.grab().save(str(IMAGES / "slicer-panel.png"))

    app.click("applyButton")
    print(app.finish())
    before, after, views = map(app.view, ("MARBefore", "MARAfter", "MARViews"))
    stack = with_trace(views, slicer.util.getNode("Limb trace"), slicer.util.getNode("Limb"))
    sheet = Image.fromarray(np.hstack([before.picture(), after.picture(), stack]))
    for index, title in enumerate(("Before", "After", "Views")):
        ImageDraw.Draw(sheet).text((8 + VIEW_PIXELS * index, 4), title, font=ImageFont.load_default(16))
    sheet.save(IMAGES / "slicer-result.png", optimize=True)
    app.close_panel()
    app.wait_until(lambda: not any(app.temporary.iterdir()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
