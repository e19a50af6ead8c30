"""A contact sheet: a strip of pictures for each scan."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cbctmar.io.picture import grey, signed

from .cases import Case

_SIDE, _CAPTION = 300, 20
_HIT, _EXTRA, _MISSED = (40, 170, 90), (70, 150, 255), (255, 90, 40)


class Sheet:
    """Collects panels as scans are scored. A scan's panels all show the same view or the same slice."""

    def __init__(self) -> None:
        self._strips: dict[str, dict[str, Image.Image]] = {}

    def add_view(self, case: Case, title: str, views: np.ndarray) -> None:
        self._add(case.name, title, _view(case, views))

    def add_trace(self, case: Case, title: str, found: np.ndarray) -> None:
        """Green where the metal is found, orange where it is missed, blue where there is none."""
        picture = np.repeat(_view(case, case.sample.corrupted)[..., None], 3, axis=2)
        marked, metal = (mask[_busiest(case.sample.trace)][::-1] for mask in (found, case.sample.trace))
        picture[marked & metal], picture[marked & ~metal], picture[~marked & metal] = _HIT, _EXTRA, _MISSED
        self._add(case.name, title, picture)

    def add_slice(self, case: Case, title: str, hu: np.ndarray) -> None:
        seen = (case.metal_distance_mm == 0) & (case.reference > -1000)
        self._add(case.name, title, np.asarray(grey(hu[_busiest(seen)])))

    def add_change(
        self, name: str, before: np.ndarray, after: np.ndarray, truth: np.ndarray | None = None
    ) -> None:
        """Before, after and their difference, in the worst slice; with a truth, also the error left."""
        z = np.abs((after if truth is None else truth) - before).clip(max=500).mean(axis=(1, 2)).argmax()
        panels = {
            "before": grey(before[z]),
            "after": grey(after[z]),
            "difference": signed(after[z] - before[z]),
        }
        if truth is not None:
            panels["error left"] = signed(after[z] - truth[z])
        for title, panel in panels.items():
            self._add(name, title, np.asarray(panel))

    def picture(self) -> Image.Image:
        """All the strips, two abreast if they are short."""
        panels = max(map(len, self._strips.values()), default=1)
        abreast = 2 if panels <= 4 and len(self._strips) > 3 else 1
        lines = max(-(-len(self._strips) // abreast), 1)
        sheet = Image.new("RGB", (abreast * panels * _SIDE, lines * (_SIDE + _CAPTION)))
        draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
        for number, (name, strip) in enumerate(self._strips.items()):
            for place, (title, panel) in enumerate(strip.items()):
                left, top = (
                    (number % abreast * panels + place) * _SIDE,
                    number // abreast * (_SIDE + _CAPTION),
                )
                sheet.paste(panel, (left, top + _CAPTION))
                draw.text((left + 4, top + 3), title if place else f"{name}: {title}", "white", font)
        return sheet

    def _add(self, name: str, title: str, pixels: np.ndarray) -> None:
        size = np.maximum(np.array(pixels.shape[1::-1]) * (_SIDE - 4) // max(pixels.shape[:2]), 1)
        self._strips.setdefault(name, {})[title] = Image.fromarray(pixels).resize(tuple(size.tolist()))


def _busiest(mask: np.ndarray) -> int:
    """The view or slice with the most metal, or else the middle one."""
    counts = [np.count_nonzero(image) for image in mask]
    return int(np.argmax(counts)) if any(counts) else len(mask) // 2


def _view(case: Case, views: np.ndarray) -> np.ndarray:
    index = _busiest(case.sample.trace)
    return np.interp(views[index, ::-1], (0, 1.3 * case.sample.truth[index].max()), (0, 255)).astype(np.uint8)
