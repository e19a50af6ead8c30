"""Before, after and difference pictures through the metal, and sheets of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from PIL import Image, ImageDraw, ImageFont

from ..errors import InputError
from ..result import Result
from .annotations import INK, PAPER, add_bearings, motion_plot
from .atomic import atomic_path

WINDOW_HU = (-500, 1100)
DIFFERENCE_HU = 400
PANEL = 420
"""The longest side of a panel, in pixels."""

_GAP, _CAPTION = 6, 30
_BLUE_TO_ORANGE = ((150, 215, 255), (30, 100, 190), (0, 0, 0), (195, 90, 15), (255, 215, 140))


@dataclass(frozen=True)
class Framing:
    """`window` holds the values that are black and white. The planes meet at `position`, in LPS mm.

    By default the window shows bone, and the planes are chosen to show the metal.
    """

    window: Sequence[float] | None = None
    position: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if self.window is not None and not self.window[0] < self.window[1]:
            raise InputError("The picture's window must run from a lower value to a higher one.")


class Cuts:
    """An axial plane and an upright one through a result's grid, in radiological orientation."""

    def __init__(self, result: Result, framing: Framing | None = None) -> None:
        framing = framing or Framing()
        (before, spacing), (after, _), (metal, _) = map(
            _upright, (result.uncorrected, result.volume, result.metal)
        )
        self._scale = PANEL / max(np.multiply(before.shape, spacing))
        depth, height, width = np.multiply(before.shape, spacing)
        if framing.position is None:
            level = _most_changed(before, after, metal)
            y, x, length = _line_through(metal.sum(axis=0, dtype=np.uint16), spacing[1:])
        else:
            level, row = _upright_index(result.volume, framing.position)[:2]
            y, x, length = np.full(before.shape[2], row), np.arange(before.shape[2]), width
        self.window, self.change, self.unit = _grey_scale(*result.grey_levels, framing)
        doubt = "" if result.report.get("handedness_known", True) else "?"
        ends = _ends_of((y[-1] - y[0]) * spacing[1], (x[-1] - x[0]) * spacing[2], doubt)
        self._indices = np.s_[level], np.s_[:, y, x]
        self._extents = (width, height), (length, depth)
        self._letters = (f"R{doubt}", f"L{doubt}", "A", "P"), (*ends, "S", "I")

    def planes(self, image: sitk.Image) -> list[np.ndarray]:
        """Copies of the two planes of any image on that grid."""
        return [_upright(image)[0][index].astype(np.float32) for index in self._indices]

    def panels(self, planes: Sequence[np.ndarray], less: Sequence[np.ndarray] = ()) -> list[Image.Image]:
        """The planes in grey or, with planes to take from them, their differences in colour."""
        panels = []
        for number, (plane, extent) in enumerate(zip(planes, self._extents, strict=True)):
            panel = signed(plane - less[number], self.change) if less else grey(plane, self.window)
            width, height = (max(round(mm * self._scale), 1) for mm in extent)
            panels.append(panel.convert("RGB").resize((width, height), Image.Resampling.BICUBIC))
            add_bearings(panels[-1], self._letters[number], self._scale)
        return panels


def side_by_side(
    cuts: Cuts, columns: Sequence[tuple[str, list[np.ndarray]]], reference: list[np.ndarray] | None
) -> Image.Image:
    """A titled column of planes each, above their differences from the reference or else from the first."""
    base_name, base = ("reference", reference) if reference else columns[0]
    columns = [*columns, *[(base_name, base)] * bool(reference)]
    heights = [panel.height + _GAP for panel in cuts.panels(base)]
    half = _CAPTION + sum(heights)
    picture = Image.new("RGB", (len(columns) * (PANEL + _GAP) + _GAP, 2 * half), PAPER)
    for number, (name, planes) in enumerate(columns):
        middle = _GAP + number * (PANEL + _GAP) + PANEL // 2
        blocks = [(0, name, cuts.panels(planes))]
        if planes is base:
            _caption(picture, f"Grey: {cuts.window[0]:g} to {cuts.window[1]:g}{cuts.unit}", middle, half)
            scale = f"Blue -{cuts.change:g}, orange +{cuts.change:g}{cuts.unit}"
            _caption(picture, scale, middle, half + _CAPTION)
        else:
            blocks.append((half, f"minus {base_name}", cuts.panels(planes, base)))
        for top, title, panels in blocks:
            _caption(picture, title, middle, top)
            for row, panel in enumerate(panels):
                picture.paste(panel, (middle - panel.width // 2, top + _CAPTION + sum(heights[:row])))
    return picture


def comparison(result: Result, framing: Framing | None = None) -> Image.Image:
    """An axial row and an upright one, in radiological orientation, and the motion if it was corrected."""
    cuts = Cuts(result, framing)
    window, change, unit = cuts.window, cuts.change, cuts.unit
    old, new = cuts.planes(result.uncorrected), cuts.planes(result.volume)
    rows = list(zip(cuts.panels(old), cuts.panels(new), cuts.panels(new, old), strict=True))
    heights = [shown[0].height + _GAP for shown in rows]
    breadth = 3 * (PANEL + _GAP) + _GAP
    motion = result.report.get("motion", {})
    plots = [motion_plot(motion, breadth)] if motion.get("corrected") else []
    bottom = _CAPTION + sum(heights)
    picture = Image.new("RGB", (breadth, bottom + sum(plot.height for plot in plots)), PAPER)
    titles = (
        f"Before ({window[0]:g} to {window[1]:g}{unit})",
        "After",
        f"Difference (blue -{change:g}, orange +{change:g}{unit})",
    )
    for column, title in enumerate(titles):
        middle = _GAP + column * (PANEL + _GAP) + PANEL // 2
        _caption(picture, title, middle, 0)
        for number, shown in enumerate(rows):
            top = _CAPTION + sum(heights[:number])
            picture.paste(shown[column], (middle - shown[column].width // 2, top))
    for plot in plots:
        picture.paste(plot, (0, bottom))
    return picture


def _grey_scale(air: float, water: float, framing: Framing) -> tuple[Sequence[float], float, str]:
    """The window and the difference's range in the volume's own values, and their unit."""
    step = (water - air) / 1000
    window = framing.window or [float(f"{water + step * hu:.3g}") for hu in WINDOW_HU]
    return window, float(f"{step * DIFFERENCE_HU:.2g}"), " HU" * ((air, water) == (-1000, 0))


def _ends_of(back: float, left: float, doubt: str) -> tuple[str, str]:
    """The letters for the start and the end of a line that runs so far to the back and to the left."""
    start = end = ""
    for run, letters in sorted(
        [(left, (f"R{doubt}", f"L{doubt}")), (back, ("A", "P"))], key=lambda r: -abs(r[0])
    ):
        if abs(run) > 0.4 * math.hypot(
            back, left
        ):  # A line within 24 degrees of an axis takes its letter alone.
            start, end = start + letters[int(run < 0)], end + letters[int(run > 0)]
    return start, end


def contact_sheet(pictures: Sequence[tuple[str, Path]]) -> Image.Image:
    """Titled pictures in a grid, smaller when there are many."""
    columns = max(math.ceil(math.sqrt(len(pictures) / 1.5)), 1)
    width = min(640, 6400 // columns)
    height = width * 2 // 3 + _CAPTION
    sheet = Image.new("RGB", (columns * width, max(math.ceil(len(pictures) / columns), 1) * height), PAPER)
    for number, (title, path) in enumerate(pictures):
        tile = Image.new("RGB", (width, height), PAPER)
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
    flips, order = _flips_and_order(image)
    flipped = np.flip(sitk.GetArrayViewFromImage(image), flips)
    return flipped.transpose(order), np.array(image.GetSpacing())[::-1][order]


def _upright_index(image: sitk.Image, position: Sequence[float]) -> list[int]:
    """Where a point lies in the array that `_upright` gives."""
    shape = image.GetSize()[::-1]
    index = image.TransformPhysicalPointToIndex([float(mm) for mm in position])[::-1]
    if not all(0 <= at < side for at, side in zip(index, shape, strict=True)):
        middle = image.TransformContinuousIndexToPhysicalPoint([(side - 1) / 2 for side in shape[::-1]])
        raise InputError(
            "The picture's position lies outside the volume, whose centre in LPS is "
            f"{' '.join(f'{mm:.0f}' for mm in middle)}."
        )
    flips, order = _flips_and_order(image)
    return [shape[axis] - 1 - index[axis] if axis in flips else index[axis] for axis in order]


def _flips_and_order(image: sitk.Image) -> tuple[tuple[int, ...], list[int]]:
    letters = sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(image.GetDirection())[::-1]
    order = [next(axis for axis in range(3) if letters[axis] in pair) for pair in ("IS", "PA", "LR")]
    return tuple(axis for axis in range(3) if letters[axis] in "SAR"), order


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


def grey(hu: np.ndarray, window: Sequence[float] = WINDOW_HU) -> Image.Image:
    return Image.fromarray(np.interp(np.nan_to_num(hu), window, (0, 255)).astype(np.uint8))


def signed(hu: np.ndarray, reach: float = DIFFERENCE_HU) -> Image.Image:
    stops = np.linspace(-reach, reach, len(_BLUE_TO_ORANGE))
    channels = [
        np.interp(np.nan_to_num(hu), stops, channel) for channel in zip(*_BLUE_TO_ORANGE, strict=True)
    ]
    return Image.fromarray(np.stack(channels, axis=-1).astype(np.uint8))


def _caption(picture: Image.Image, text: str, middle: int, top: int) -> None:
    font = ImageFont.load_default(16)
    ImageDraw.Draw(picture).text(
        (middle, top + _CAPTION // 2), " ".join(text.split()), INK, font, anchor="mm"
    )
