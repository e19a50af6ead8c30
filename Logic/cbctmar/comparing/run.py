"""Running the methods in turn. Of each result only its numbers and two planes are kept."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
import SimpleITK as sitk
from PIL import Image

from ..errors import InputError
from ..io.picture import Cuts, Framing, side_by_side
from ..methods import Inpainter, MethodOptions, Segmenter, make_inpainter, make_segmenter, name_of
from ..pipeline import correct
from ..result import Result
from ..runtime.progress import Progress, silent
from ..scan import Scan
from ..volume_only.pipeline import correct_volume
from .regions import Regions
from .virtual_views import with_other_fill

_Runs = Iterator[tuple[str, Callable[[], Result]]]


@dataclass(frozen=True)
class Comparison:
    """`rows` hold one method in one region each, the uncorrected volume first."""

    rows: list[dict[str, Any]]
    picture: Image.Image
    warnings: list[str]

    @property
    def table(self) -> list[list[Any]]:
        """The columns' names, and then the rows, with None where a row has no value."""
        columns = list(self.rows[-1])
        return [columns, *([row.get(name) for name in columns] for row in self.rows)]


def compare(
    source: Scan | sitk.Image,
    *,
    segmenters: Sequence[str | Segmenter] = ("auto",),
    inpainters: Sequence[str | Inpainter] = ("auto", "nmar", "interpolation"),
    reference: sitk.Image | None = None,
    regions: sitk.Image | None = None,
    spheres: Sequence[Sequence[float]] = (),
    framing: Framing | None = None,
    backend: str | None = None,
    options: MethodOptions | None = None,
    progress: Progress = silent,
    **settings: Any,
) -> Comparison:
    """Correct a scan with each pair of a segmenter and an inpainter, or a volume with each inpainter.

    `regions` is a label map, and each of `spheres` is x, y, z and a radius in LPS mm. They and the
    `reference` are placed by their positions in space. `settings` go to `correct` or `correct_volume`.
    """
    options = MethodOptions.of(options, backend)
    if not segmenters or not inpainters:
        raise InputError("A comparison needs at least one segmenter and one inpainter.")
    if any(len(sphere) != 4 or not sphere[3] > 0 for sphere in spheres):
        raise InputError("A sphere is x, y, z and a radius above 0, in mm.")
    if not isinstance(source, Scan) and list(segmenters) != ["auto"]:
        raise InputError("A volume has no views to segment; give a threshold or a mask for its metal.")
    if settings.get("given_metal") is not None and list(segmenters) != ["auto"]:
        raise InputError("A given mask replaces the segmenter; give one or the other.")
    # A misspelt name should not wait for the methods before it.
    for make, choices in ((make_segmenter, segmenters), (make_inpainter, inpainters)):
        for choice in choices:
            if choice != "auto":
                make(choice, options)  # type: ignore[arg-type]
    settings |= {"options": options, "progress": progress}
    runs = (
        _on_scan(source, segmenters, inpainters, settings)
        if isinstance(source, Scan)
        else _on_volume(source, inpainters, settings)
    )
    rows: list[dict[str, Any]] = []
    columns: list[tuple[str, list[np.ndarray]]] = []
    warnings: list[str] = []

    def add(name: str, image: sitk.Image, seconds: float | None) -> None:
        found = places.measured(sitk.GetArrayViewFromImage(image))
        rows.extend({"method": name, "seconds": seconds, **scores} for scores in found or [{}])
        columns.append((name, cuts.planes(image)))

    for name, run in runs:
        started = time.perf_counter()
        result = run()
        seconds = time.perf_counter() - started
        if not rows:
            places, cuts = Regions(result, regions, spheres, reference), Cuts(result, framing)
            add("uncorrected", result.uncorrected, None)
            true = None if places.reference is None else cuts.planes(_like(places.reference, result.volume))
        add(name, result.volume, seconds)
        warnings += [f"{name}: {sentence}" for sentence in result.report.get("warnings", ())]
        del result
    return Comparison(rows, side_by_side(cuts, columns, true), warnings)


def _on_scan(scan: Scan, segmenters: Sequence[Any], inpainters: Sequence[Any], settings: dict) -> _Runs:
    for segmenter, inpainter in product(segmenters, inpainters):
        finder = "given" if settings.get("given_metal") is not None else name_of(segmenter)
        yield (
            f"{finder} + {name_of(inpainter)}",
            partial(correct, scan, segmenter=segmenter, inpainter=inpainter, **settings),
        )


def _on_volume(image: sitk.Image, inpainters: Sequence[Any], settings: dict) -> _Runs:
    """The other inpainters work on the metal that `correct_volume` finds, which is not part of their time."""
    default = cache(partial(correct_volume, image, **settings))
    if "auto" in inpainters:
        yield "correct-volume", default
    for inpainter in inpainters:
        if inpainter != "auto":
            run = partial(with_other_fill, default(), inpainter, settings["options"], settings["progress"])
            yield name_of(inpainter), run


def _like(values: np.ndarray, grid: sitk.Image) -> sitk.Image:
    image = sitk.GetImageFromArray(values)
    image.CopyInformation(grid)
    return image
