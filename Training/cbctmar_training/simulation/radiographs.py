"""Real metal-free radiographs: reading them, which are held out, and where they do show metal after all."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from cbctmar.errors import InputError

WITH_IMPLANTS = "hardware"
"""The name of a subfolder whose images are for testing only."""
HELD_OUT_ONE_IN = 5


@dataclass(frozen=True, eq=False)
class Radiograph:
    """`image` is float32 from 0 to 1 with bone bright. `foreign` covers jewellery and lead."""

    name: str
    image: np.ndarray
    foreign: np.ndarray

    @property
    def pixel_mm(self) -> float:
        """A guess, for sizing implants: a square image shows a whole plate, any other a collimated joint."""
        rows, columns = self.image.shape
        return 350 / columns if rows == columns else 85 / min(rows, columns)


def is_held_out(file: Path) -> bool:
    """Whether training leaves this image alone. Names that agree up to a "_" are of one patient."""
    return zlib.crc32(file.stem.split("_")[0].encode()) % HELD_OUT_ONE_IN == 0


def radiograph_files(folder: Path, *, with_implants: bool = False) -> list[Path]:
    """The images in a folder and below it: those in a subfolder named `hardware`, or all the others."""
    files = [
        file
        for file in sorted(folder.rglob("[!.]*"))
        if file.suffix.lower() in (".png", ".jpg", ".jpeg", ".tif", ".tiff")
        and (file.resolve().parent.name == WITH_IMPLANTS) == with_implants
    ]
    if not files and not with_implants:
        raise InputError(f"There are no metal-free PNG, JPEG or TIFF radiographs in {folder}.")
    return files


def read_radiograph(file: Path) -> Radiograph:
    try:
        with Image.open(file) as opened:
            image = np.array(opened.convert("F"))
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"{file} cannot be read as an image.") from error
    if not np.isfinite(image).all() or image.min() == image.max():
        raise InputError(f"{file} is blank or holds values that are not numbers.")
    image -= min(image.min(), 0)
    foreign = np.zeros(image.shape, bool)
    boxes = json.loads(Path(__file__).with_name("foreign_objects.json").read_text())["boxes"]
    for box in boxes.get(file.stem, ()):
        left, right, top, bottom = np.rint(np.multiply(box, np.repeat(image.shape[::-1], 2))).astype(int)
        foreign[top:bottom, left:right] = True
    return Radiograph(file.stem, image / image.max(), foreign)
