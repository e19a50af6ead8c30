"""Tables 2 to 4 of Agrawal et al. 2023: six ways to train the U-Net, three seeds, and three baselines."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from cbctmar.methods import MethodOptions, Segmenter, make_segmenter
from cbctmar.resampling import coarser
from cbctmar.scan import Scan

from ..evaluation.cases import Case
from ..evaluation.metrics import segmentation_scores
from ..evaluation.tables import Row, mean_and_error
from ..simulation.recipe import Recipe as DataRecipe
from ..simulation.sample import TRACE_MM
from ..training.paper_segmenter import SEEDS, STRATEGIES
from ..training.presets import recipe_of
from ..training.task import Recipe, Sources, Task
from .study import Study, summary, table

STEPS = 120
BINNING = 3
"""Training and test views alike are binned this many times, which makes 18 runs affordable on a CPU."""
SCORED_VIEWS = 10
"""As in the paper, of each scan."""
DATA = DataRecipe(
    scans=36,
    views=30,
    detector=(384, 192),
    pixel_at_axis=0.42,
    binning=BINNING,
    voxel=1.0,
    metal_free=0,
    seed=4,
)
CHECKED = "Noisy (full+crops)"
"""The model that the consistency check is applied to."""

# The paper's Dice and IoU in percent, and its false-positive rates times 1000.
PUBLISHED = {
    "CMAR": (90.5, 84.4, None),
    "MMAR": (89.1, 81.5, None),
    "Noisy (full)": (93.7, 88.6, 14),
    "Noisy (crops)": (94.4, 89.6, 0.85),
    "Noisy (full+crops)": (94.8, 90.2, 0.51),
    "Consistency check": (91.0, 85.0, None),
    "Clean (full)": (93.0, 87.4, 23),
    "Clean (crops)": (92.2, 86.5, 8),
    "Clean (full+crops)": (93.8, 88.6, 0.44),
}


def trained(study: Study) -> dict[tuple[str, int], Path]:
    """Simulate and train whatever is missing, and return the weights of each method and seed."""

    def task(recipe: Recipe, photons: str) -> Task:
        return recipe.task(Sources(training=[study.simulated(photons, replace(DATA, photons=photons))]))

    weights: dict[tuple[str, int], Path] = {}
    for photons, (preset, strategy) in product(("noisy", "clean"), STRATEGIES.items()):
        recipe = recipe_of(preset)
        # The paper's rate and schedule need tens of thousands of steps.
        short = replace(recipe.settings, learning_rate=5e-3, schedule="linear", warmup_steps=10)
        runs = {f"{photons}-{strategy}-{n}": replace(recipe, settings=replace(short, seed=n)) for n in SEEDS}
        files = study.trained(runs, partial(task, recipe, photons)).values()
        weights |= {
            (f"{photons.title()} ({strategy})", n): file for n, file in zip(SEEDS, files, strict=True)
        }
    return weights


def reproduce(study: Study) -> str:
    """Simulate, train and score, and return the tables as Markdown."""
    options = {key: MethodOptions(segmenter_weights=file) for key, file in trained(study).items()}
    networks = {key: make_segmenter("unet", value) for key, value in options.items()}
    baselines = {
        "CMAR": make_segmenter("cmar", MethodOptions()),
        "MMAR": make_segmenter("mmar", MethodOptions()),
        "Consistency check": make_segmenter("consistency", options[CHECKED, SEEDS[0]]),
    }
    rows = [row for case in study.cases() for row in _scored(case, networks, baselines)]
    text = tables(rows)
    study.write(text, rows)
    return text


def _scored(
    case: Case, networks: dict[tuple[str, int], Segmenter], baselines: dict[str, Segmenter]
) -> Iterator[Row]:
    sample = case.sample
    geometry = sample.geometry.binned(BINNING, BINNING)
    scan = Scan(coarser(sample.corrupted, (BINNING, BINNING)), geometry, mu_water=sample.mu_water)
    chosen = np.linspace(0, len(geometry), SCORED_VIEWS, endpoint=False).astype(int)
    truth = coarser(sample.path_mm[chosen], (BINNING, BINNING)) > TRACE_MM
    found = {key: unet.segment(Scan(scan.projections[chosen])) for key, unet in networks.items()}
    if case.has_metal:
        found |= {(name, SEEDS[0]): method.segment(scan)[chosen] for name, method in baselines.items()}
    for (name, seed), trace in found.items():
        scores = segmentation_scores(trace, truth)
        # The false-positive rate is for metal-free scans alone.
        yield Row(case.name, name, scores | ({"fpr": np.nan} if case.has_metal else {}), group=f"seed {seed}")


def tables(rows: Sequence[Row]) -> str:
    def of(method: str, seed: int = SEEDS[0]) -> list[Row]:
        return [row for row in rows if (row.method, row.group) == (method, f"seed {seed}")]

    overlap, false_alarms, repeats = [], [], []
    for name, (dice, iou, fpr) in PUBLISHED.items():
        ours = (summary(of(name), score, 1, 100) for score in ("dice", "iou"))
        overlap.append([name, *ours, f"{dice:.1f}", f"{iou:.1f}"])
        if fpr is not None:
            false_alarms.append([name, summary(of(name), "fpr", 2, 1000), f"{fpr:g}"])
            means = [100 * mean_and_error(row.scores["dice"] for row in of(name, seed))[0] for seed in SEEDS]
            by_seed = (summary(of(name, seed), "dice", 1, 100) for seed in SEEDS)
            repeats.append([name, *by_seed, f"{np.ptp(means):.1f}"])
    return "\n".join(
        [
            table(
                "Table 2: scans with metal, %",
                ["Method", "Dice", "IoU", "Paper's Dice", "Paper's IoU"],
                overlap,
            ),
            table("Table 3: scans without metal", ["Method", "FPR x 1000", "Paper's"], false_alarms),
            table("Table 4: Dice by seed, %", ["Method", *map(str, SEEDS), "Delta"], repeats),
        ]
    )
