"""What the two comparisons share: where things are kept, training a preset, and writing the result."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cbctmar.io.atomic import atomic_path
from cbctmar.networks.weights import pack_weights
from cbctmar.runtime.progress import Progress, renamed, silent

from ..evaluation.cases import Case
from ..evaluation.sets import case_names, load_cases
from ..evaluation.tables import Row, as_csv, mean_and_error
from ..simulation.generate import write_dataset
from ..simulation.recipe import Recipe as DataRecipe
from ..training.batches import Pool
from ..training.loop import PACKED, WEIGHTS, is_trained, train
from ..training.task import Recipe, Task

HELD_OUT = ("STS_042", "STS_032", "STS_039")
"""The subjects of the fixed validation set."""
LARGEST_USUAL_POOL = 20_000


@dataclass(frozen=True, kw_only=True)
class Study:
    """Each run trains for `steps`. `data` holds the CT, and `cache` the fixed sets. A repeat resumes."""

    folder: Path
    steps: int
    data: Path
    cache: Path
    set_name: str = "test"
    case_names: Sequence[str] | None = None
    scans: int | None = None
    """The scans in each training set, if not the study's own number."""
    changes: Mapping[str, Any] = field(default_factory=dict)
    """Fields of `Settings` that replace those of every run."""
    fineness: float | None = None
    """If given, each run's weights are packed, and scored as packed."""
    progress: Progress = silent

    def __post_init__(self) -> None:
        case_names(self.set_name, self.case_names)

    def simulated(self, name: str, recipe: DataRecipe) -> Path:
        """The folder of a training set, which is written if need be."""
        recipe = replace(recipe, scans=self.scans or recipe.scans)
        recipe = replace(recipe, ct=self.data / "ct" / "train", hold_out=HELD_OUT)
        folder = self.folder / "data" / name
        progress = renamed(self.progress, f"Simulating {name}")
        write_dataset(folder, recipe, workers=self.changes.get("workers", 1), progress=progress)
        return folder

    def trained(self, recipes: Mapping[str, Recipe], make_task: Callable[[], Task]) -> dict[str, Path]:
        """The weights of runs that share a task and a pool, which are made only if some run is unfinished.

        A finished run needs only its summary and its weights, so it may have been trained elsewhere.
        """
        pool, weights = None, {}
        for name, recipe in recipes.items():
            settings = replace(recipe.settings, steps=self.steps, **self.changes)
            size = settings.pool or min(2 * self.steps * settings.batch_size, LARGEST_USUAL_POOL)
            settings, folder = replace(settings, pool=size), self.folder / f"{name}-{self.steps}-steps"
            weights[name] = folder / (PACKED if self.fineness else WEIGHTS)
            if not (is_trained(folder, settings) and ((folder / WEIGHTS).exists() or weights[name].exists())):
                pool = pool or Pool(make_task(), size)
                progress = renamed(self.progress, f"Training {name}")
                train(recipe.blueprint, pool.task, settings, folder, pool=pool, progress=progress)
            if self.fineness and (folder / WEIGHTS).exists():
                pack_weights(folder / WEIGHTS, folder / PACKED, self.fineness)
        return weights

    def cases(self) -> Iterator[Case]:
        return load_cases(
            self.set_name, self.case_names, data=self.data, cache=self.cache, progress=self.progress
        )

    def write(self, tables: str, rows: Sequence[Row]) -> None:
        """Keep the tables, and the scores of each scan."""
        for name, text in (("tables.md", tables), ("scores.csv", as_csv(rows))):
            with atomic_path(self.folder / name) as temporary:
                temporary.write_text(text, encoding="utf-8")


def summary(rows: Iterable[Row], score: str, digits: int, scale: float = 1.0) -> str:
    """A score's mean over the scans that have it, with its standard error."""
    return shown(mean_and_error(scale * row.scores[score] for row in rows), digits)


def shown(mean_and_error: tuple[float, float], digits: int) -> str:
    return (
        " ± ".join(f"{value:.{digits}f}" for value in mean_and_error).replace(" ± nan", "").replace("nan", "")
    )


def table(title: str, header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    cells = [header, ["---"] * len(header), *lines]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in cells)
