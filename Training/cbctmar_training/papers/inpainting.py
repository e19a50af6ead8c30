"""Tables 1 and 2 of Fan et al. 2023: nine networks at one budget, with interpolation and NMAR."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cbctmar.calibration.hounsfield import to_hu
from cbctmar.grid import Grid
from cbctmar.inpainting.view_filler import ViewFiller, shipped_first_guess
from cbctmar.methods import Inpainter, MethodOptions, make_inpainter, make_projector
from cbctmar.segmentation.margin import with_margin
from cbctmar.tomography.fdk import fdk

from ..evaluation.cases import Case
from ..evaluation.metrics import trace_scores
from ..evaluation.tables import Row, ratio_of_means
from ..evaluation.tasks import INPAINTING_MARGIN
from ..simulation.recipe import Recipe as DataRecipe
from ..training.inpainting import InpaintingTask
from ..training.inpainting_recipes import COMPACT_TILING
from ..training.presets import SINGLE_VIEW, recipe_of
from ..training.task import Sources
from .study import Study, shown, summary, table

STEPS = 400
VIEW_STEP, VOXEL_STEP = 6, 2
"""Every sixth view is scored, and reconstructed into voxels of twice the case's size."""
DATA = DataRecipe(
    scans=200,
    views=10,
    detector=(192, 112),
    pixel_at_axis=0.8,
    voxel=0.9,
    metal_free=0,
    validation=0.06,
    seed=6,
)

# The paper's MAE in the trace.
TABLE_1 = {
    "Interpolation": 0.135,
    "NMAR": None,
    "First guess alone": None,
    "MPN": 0.111,
    "MPN (gated)": 0.096,
    "ViT16-CNN": 0.295,
    "Swin-CNN": 0.098,
}
TABLE_2 = {
    "Swin-CNN (SE)": 0.088,
    "Swin-CNN (NE W4)": 0.092,
    "Swin-CNN (NE W8)": 0.087,
    "Swin-CNN (NE W16)": 0.079,
    "Swin-CNN (NE W32)": 0.088,
}


def trained(study: Study) -> dict[str, Path]:
    """Simulate and train whatever is missing, and return each preset's weights."""

    def task() -> InpaintingTask:
        return InpaintingTask(Sources(training=[study.simulated("scans", DATA)]), **COMPACT_TILING)

    return study.trained({preset: recipe_of(preset) for preset in SINGLE_VIEW}, task)


def reproduce(study: Study) -> str:
    """Simulate, train and score, and return the tables as Markdown."""
    inpainters = {
        "Interpolation": make_inpainter("interpolation", MethodOptions()),
        "First guess alone": ViewFiller(shipped_first_guess(), None),
    }
    for preset, weights in trained(study).items():
        options = MethodOptions(inpainter_weights=weights)
        inpainters[SINGLE_VIEW[preset]] = make_inpainter(preset.partition("-w")[0], options)
    rows = [row for case in study.cases() if case.has_metal for row in _scored(case, inpainters)]
    text = tables(rows)
    study.write(text, rows)
    return text


def _scored(whole: Case, inpainters: dict[str, Inpainter]) -> Iterator[Row]:
    hole = with_margin(whole.sample.trace, INPAINTING_MARGIN)
    case = _thinned(whole)
    sample, projector = case.sample, make_projector()
    fills = {name: method.inpaint(sample.scan(), hole[::VIEW_STEP]) for name, method in inpainters.items()}
    # NMAR makes its prior from every view.
    fills["NMAR"] = make_inpainter("nmar", MethodOptions()).inpaint(whole.sample.scan(), hole)[::VIEW_STEP]
    baseline = trace_scores(fills["Interpolation"], sample.truth, sample.trace)["mae"]
    for name, filled in fills.items():
        hu = to_hu(fdk(np.ascontiguousarray(filled), sample.geometry, case.grid, projector), sample.mu_water)
        scores = trace_scores(filled, sample.truth, sample.trace) | case.score(hu)
        yield Row(case.name, name, scores, {"mae_vs_interpolation": (scores["mae"], baseline)})


def _thinned(case: Case) -> Case:
    names = ("corrupted", "twin", "truth", "path_mm", "geometry")
    views: dict[str, Any] = {name: getattr(case.sample, name)[::VIEW_STEP] for name in names}
    voxels = (slice(None, None, VOXEL_STEP),) * 3
    distance = case.metal_distance_mm[voxels]
    size, voxel = np.array(distance.shape[::-1]), case.voxel * VOXEL_STEP
    grid = Grid.of(size=size, voxel=voxel, center=case.grid.origin + (size - 1) / 2 * voxel)
    return Case(case.name, replace(case.sample, **views), grid, distance, case.metal_share[voxels])


def tables(rows: Sequence[Row]) -> str:
    def line(name: str, published: float | None) -> list[str]:
        own = [row for row in rows if row.method == name]
        ratio = shown(ratio_of_means(row.ratios["mae_vs_interpolation"] for row in own), 3)
        scores = (
            summary(own, *score) for score in (("mae", 4), ("psnr", 1), ("hu_error", 1), ("hu_psnr", 1))
        )
        return [name, *scores, ratio, f"{published / 0.135:.3f}" if published else ""]

    header = ["Method", "MAE", "PSNR", "Volume MAE, HU", "Volume PSNR", "MAE over interpolation's", "Paper's"]
    return "\n".join(
        table(title, header, [line(*method) for method in methods.items()])
        for title, methods in (("Table 1: methods", TABLE_1), ("Table 2: embeddings", TABLE_2))
    )
