"""The network on real radiographs: outlines to judge by eye, and how much metal-free bone it marks."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from skimage.filters import threshold_multiotsu

from cbctmar.errors import InputError
from cbctmar.methods import MethodOptions, make_segmenter
from cbctmar.runtime.progress import Progress, silent, tracked
from cbctmar.scan import Scan

from ..simulation.radiographs import Radiograph, is_held_out, radiograph_files, read_radiograph
from .tables import Row

TILE = 400
COLUMNS = 6
OUTLINE = (255, 40, 40)


def evaluate_radiographs(
    folder: Path, options: MethodOptions, progress: Progress = silent
) -> tuple[list[Row], Image.Image]:
    """Scores and an overlay sheet for the images in `folder`/hardware and the held-out metal-free ones."""
    with_implants = radiograph_files(folder, with_implants=True)
    files = with_implants + [file for file in radiograph_files(folder) if is_held_out(file)]
    if not files:
        raise InputError(f"None of the radiographs in {folder} is held out from training.")
    segmenter = make_segmenter("unet", options)
    rows, sheet = [], Image.new("RGB", (COLUMNS * TILE, math.ceil(len(files) / COLUMNS) * TILE))
    for number, file in enumerate(tracked(files, "Scoring radiographs", progress)):
        radiograph = read_radiograph(file)
        found = segmenter.segment(Scan(radiograph.image[None]))[0]
        if file in with_implants:
            rows.append(
                Row(radiograph.name, "unet", {"marked_percent": 100 * found.mean()}, group="hardware")
            )
        else:
            bone, rest = bone_of(radiograph), ~radiograph.foreign
            ratios = {
                "bone_marked_percent": (100.0 * (found & bone).sum(), float(bone.sum())),
                "image_marked_percent": (100.0 * (found & rest).sum(), float(rest.sum())),
            }
            rows.append(Row(radiograph.name, "unet", {}, ratios, group="metal-free, held out"))
        sheet.paste(outlined(radiograph, found), (number % COLUMNS * TILE, number // COLUMNS * TILE))
    return rows, sheet


def bone_of(radiograph: Radiograph) -> np.ndarray:
    """A stand-in for a bone mask: the brightest of three grey classes, away from the borders and markers."""
    inner = np.zeros(radiograph.image.shape, bool)
    rows, columns = radiograph.image.shape
    inner[rows // 10 : rows - rows // 10, columns // 10 : columns - columns // 10] = True
    inner &= ~radiograph.foreign
    return inner & (radiograph.image > threshold_multiotsu(radiograph.image[inner], 3)[1])


def outlined(radiograph: Radiograph, found: np.ndarray) -> Image.Image:
    """The image with what was found tinted and outlined, and its name."""
    pixels = np.repeat(radiograph.image[..., None] * 255, 3, axis=2)
    pixels[found] = 0.7 * pixels[found] + np.multiply(0.3, OUTLINE)
    pixels[ndimage.binary_dilation(found) & ~found] = OUTLINE
    tile = Image.fromarray(pixels.astype(np.uint8))
    tile.thumbnail((TILE, TILE))
    ImageDraw.Draw(tile).text((4, 2), radiograph.name[:24], "yellow", ImageFont.load_default(13))
    return tile
