"""Before, after and difference pictures through the metal, and sheets of them."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from PIL import Image, ImageDraw, ImageFont

from ..errors import InputError
from ..result import Result
from .atomic import atomic_path

WINDOW_HU = (-500, 1100)
DIFFERENCE_HU = 400
PANEL = 420
"""The longest side of a panel, in pixels."""

_GAP, _CAPTION, _PAPER, _INK = 6, 30, (18, 18, 20), (225, 225, 225)
_BLUE_TO_ORANGE = ((150, 215, 255), (30, 100, 190), (0, 0, 0), (195, 90, 15), (255, 215, 140))


def comparison(result: Result) -> Image.Image:
    """An axial row, and an upright one along the metal, in radiological orientation."""
    (before, spacing), (after, _), (metal, _) = map(
        _upright, (result.uncorrected, result.volume, result.metal)
    )
    scale = PANEL / max(np.multiply(before.shape, spacing))
    from_above = metal.sum(axis=0, dtype=np.uint16)
    y, x, length = _line_through(from_above, spacing[1:])
    depth, height, width = np.multiply(before.shape, spacing)
    rows = []
    for plane, extent in (
        (_most_changed(before, after, metal), (width, height)),
        (np.s_[:, y, x], (length, depth)),
    ):
        old, new = before[plane].astype(np.float32), after[plane].astype(np.float32)
        size = max(round(extent[0] * scale), 1), max(round(extent[1] * scale), 1)
        panels = grey(old), grey(new), signed(new - old)
        rows.append([panel.resize(size, Image.Resampling.BICUBIC) for panel in panels])
    heights = [row[0].height + _GAP for row in rows]
    picture = Image.new("RGB", (3 * (PANEL + _GAP) + _GAP, _CAPTION + sum(heights)), _PAPER)
    window = f"{WINDOW_HU[0]} to {WINDOW_HU[1]} HU"
    titles = f"Before ({window})", "After", f"Difference (blue -{DIFFERENCE_HU}, orange +{DIFFERENCE_HU} HU)"
    for column, title in enumerate(titles):
        middle = _GAP + column * (PANEL + _GAP) + PANEL // 2
        _caption(picture, title, middle, 0)
        for number, row in enumerate(rows):
            picture.paste(row[column], (middle - row[column].width // 2, _CAPTION + sum(heights[:number])))
    return picture


def contact_sheet(pictures: Sequence[tuple[str, Path]]) -> Image.Image:
    """Titled pictures in a grid, smaller when there are many."""
    columns = max(math.ceil(math.sqrt(len(pictures) / 1.5)), 1)
    width = min(640, 6400 // columns)
    height = width * 2 // 3 + _CAPTION
    sheet = Image.new("RGB", (columns * width, max(math.ceil(len(pictures) / columns), 1) * height), _PAPER)
    for number, (title, path) in enumerate(pictures):
        tile = Image.new("RGB", (width, height), _PAPER)
        _caption(tile, title, width // 2, 0)
        with Image.open(path) as picture:
            picture.thumbnail((width, height - _CAPTION))
            tile.paste(picture, ((width - picture.width) // 2, _CAPTION))
        sheet.paste(tile, (number % columns * width, number // columns * height))
    return sheet


def check_picture_path(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"The picture {path} must end in .png or .jpg.")


def write_picture(picture: Image.Image, path: Path) -> None:
    check_picture_path(path)
    with atomic_path(path) as temporary:
        picture.save(temporary, quality=92)


def _upright(image: sitk.Image) -> tuple[np.ndarray, np.ndarray]:
    """A view of the voxels running down, back and left, as near as the grid allows, and their spacing."""
    letters = sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(image.GetDirection())[::-1]
    order = [next(axis for axis in range(3) if letters[axis] in pair) for pair in ("IS", "PA", "LR")]
    flipped = np.flip(
        sitk.GetArrayViewFromImage(image), tuple(axis for axis in range(3) if letters[axis] in "SAR")
    )
    return flipped.transpose(order), np.array(image.GetSpacing())[::-1][order]


def _most_changed(before: np.ndarray, after: np.ndarray, metal: np.ndarray) -> int:
    """The axial slice that changed most, among those with metal if there are any."""
    sparse = np.s_[:, :: max(before.shape[1] // 128, 1), :: max(before.shape[2] // 128, 1)]
    change = np.abs(after[sparse].astype(np.float32) - before[sparse]).mean(axis=(1, 2))
    levels = np.flatnonzero(metal.any(axis=(1, 2)))
    if len(levels):
        return int(levels[change[levels].argmax()])
    return int(change.argmax()) if change.any() else len(before) // 2


def _line_through(from_above: np.ndarray, spacing: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The y and x indices, and the length in mm, of the line across most metal, coronal if close."""
    step, extent = spacing.min(), np.multiply(from_above.shape, spacing)
    points = np.argwhere(from_above) * spacing - (extent - spacing) / 2
    weights = np.log1p(from_above[from_above > 0].astype(np.float32))
    best, along, anchor = 0.0, np.array([0.0, 1.0]), np.zeros(2)
    for angle in np.radians(np.arange(-87, 91, 3)) if len(points) else ():
        across = np.array([np.cos(angle), -np.sin(angle)])
        strips = ((points @ across + extent.sum()) / (3 * step)).astype(int)
        totals = np.bincount(strips, weights) * (1.5 if angle == 0 else 1)
        if totals.max() > best:
            chosen = strips == totals.argmax()
            best, along = totals.max(), np.array([np.sin(angle), np.cos(angle)])
            anchor = across * np.average(points[chosen] @ across, weights=weights[chosen])
    distances = np.arange(step - extent.max(), extent.max(), 2 * step) / 2
    indices = np.floor((anchor + distances[:, None] * along + extent / 2) / spacing).astype(int)
    y, x = indices[((indices >= 0) & (indices < from_above.shape)).all(axis=1)].T
    return y, x, float(len(x) * step)


def grey(hu: np.ndarray) -> Image.Image:
    return Image.fromarray(np.interp(np.nan_to_num(hu), WINDOW_HU, (0, 255)).astype(np.uint8))


def signed(hu: np.ndarray) -> Image.Image:
    stops = np.linspace(-DIFFERENCE_HU, DIFFERENCE_HU, len(_BLUE_TO_ORANGE))
    channels = [
        np.interp(np.nan_to_num(hu), stops, channel) for channel in zip(*_BLUE_TO_ORANGE, strict=True)
    ]
    return Image.fromarray(np.stack(channels, axis=-1).astype(np.uint8))


def _caption(picture: Image.Image, text: str, middle: int, top: int) -> None:
    font = ImageFont.load_default(16)
    ImageDraw.Draw(picture).text(
        (middle, top + _CAPTION // 2), " ".join(text.split()), _INK, font, anchor="mm"
    )
