"""What is drawn on and under a picture: orientation letters, a scale bar, and the motion."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

PAPER, INK = (18, 18, 20), (225, 225, 225)

_MARK, _FAINT = (255, 230, 90), (90, 90, 95)
_AXES = ((240, 110, 90), (120, 210, 120), (110, 170, 255))
_MARGIN, _PLOT_HEIGHT, _PLOT_INSET = 6, 190, 48
_NARROWEST = 60
"""Pixels. The letters and the bar would hide a panel that is any narrower."""


def add_bearings(panel: Image.Image, letters: Sequence[str], pixels_per_mm: float) -> None:
    """Draw the letters for the left, right, top and bottom edges, and a bar of a round length."""
    draw, (width, height) = ImageDraw.Draw(panel), panel.size
    style: dict[str, Any] = {"font": ImageFont.load_default(14), "stroke_width": 1, "stroke_fill": PAPER}
    right, bottom = width - _MARGIN, height - _MARGIN
    if width >= _NARROWEST:
        draw.text((_MARGIN, height // 2), letters[0], _MARK, anchor="lm", **style)
        draw.text((right, height // 2), letters[1], _MARK, anchor="rm", **style)
    if height >= _NARROWEST:
        draw.text((width // 2, _MARGIN), letters[2], _MARK, anchor="mt", **style)
        draw.text((width // 2, bottom), letters[3], _MARK, anchor="mb", **style)
    if min(width, height) >= _NARROWEST:
        mm = _round_down(width / 4 / pixels_per_mm)
        draw.rectangle((right - round(mm * pixels_per_mm) + 1, bottom - 2, right, bottom), _MARK)
        draw.text((right, bottom - 6), f"{mm:g} mm", _MARK, anchor="rb", **style)


def motion_plot(motion: Mapping[str, Any], width: int) -> Image.Image:
    """The report's shift and turn along x, y and z, view by view, side by side."""
    plot = Image.new("RGB", (width, _PLOT_HEIGHT), PAPER)
    draw, font = ImageDraw.Draw(plot), ImageFont.load_default(14)
    top, bottom = 32, _PLOT_HEIGHT - 26
    for column, (key, title) in enumerate((("shift_mm", "Shift, mm"), ("turn_deg", "Turn, degrees"))):
        values = np.asarray(motion[key], float)
        left, right = column * width // 2 + _PLOT_INSET, (column + 1) * width // 2 - 2 * _MARGIN
        reach = max(math.ceil(10 * np.abs(values).max()), 1) / 10
        for value in (-reach, 0, reach):
            y = float(np.interp(value, (-reach, reach), (bottom, top)))
            draw.line((left, y, right, y), _FAINT)
            draw.text((left - _MARGIN, y), f"{value:g}", INK, font, anchor="rm")
        draw.text((left, top - _MARGIN), title, INK, font, anchor="ld")
        draw.text((left, bottom + _MARGIN), "view 1", INK, font, anchor="la")
        draw.text((right, bottom + _MARGIN), f"view {len(values)}", INK, font, anchor="ra")
        for axis, (name, color) in enumerate(zip(("x (left)", "y (back)", "z (up)"), _AXES, strict=True)):
            heights = np.interp(values[:, axis], (-reach, reach), (bottom, top))
            draw.line(np.c_[np.linspace(left, right, len(values)), heights].ravel().tolist(), color, 2)
            draw.text((right - 70 * (2 - axis), top - _MARGIN), name, color, font, anchor="rd")
    return plot


def _round_down(length: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(length))
    return max(digit * power for digit in (1, 2, 5) if digit == 1 or digit * power <= length)
