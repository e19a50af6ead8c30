"""Choosing cases from a fixed set, and building those that are not yet in the cache."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from cbctmar.errors import InputError
from cbctmar.grid import Grid
from cbctmar.runtime.progress import Progress, renamed, silent
from cbctmar.tomography.field_of_view import default_grid

from ..simulation.sample import Sample
from ..simulation.voxels import metal_share
from .cases import Case, distance_from, read_arrays, write_arrays
from .measured import MEASURED_RECIPES, MeasuredRecipe
from .recipes import LESION_RECIPES, RECIPES, SUBJECTS, LesionRecipe, Recipe
from .torsos import TORSO_RECIPES, TorsoRecipe

DATA = Path("../shared/data")
CACHE = Path("runs")
VERSION = 3
"""Raise it when a change to the phantoms or the simulator should replace the scans in every cache."""

_AnyRecipe = Recipe | TorsoRecipe | LesionRecipe | MeasuredRecipe
_SETS: dict[str, Mapping[str, _AnyRecipe]] = {
    name: {**RECIPES, **TORSO_RECIPES[name], **LESION_RECIPES} for name in SUBJECTS
}
_SETS |= {name: {name: recipe} for name, recipe in MEASURED_RECIPES.items()}


def case_names(set_name: str, names: Sequence[str] | None = None) -> list[str]:
    """The cases that names and groups ("metal", "clean", "lesions") stand for; by default the first two."""
    if set_name not in _SETS:
        raise InputError(f"There is no set named {set_name!r}; choose from {', '.join(_SETS)}.")
    recipes = _SETS[set_name]
    lesions = [name for name in recipes if name in LESION_RECIPES]
    clean = [name for name in recipes if name in RECIPES and not RECIPES[name].implants]
    groups = {
        "metal": [name for name in recipes if name not in lesions + clean],
        "clean": clean,
        "lesions": lesions,
    }
    known = {name: members for name, members in groups.items() if members} | {
        name: [name] for name in recipes
    }
    for name in names or ():
        if name not in known:
            raise InputError(
                f"The {set_name} set has no case named {name!r}; choose from {', '.join(known)}."
            )
    return list(dict.fromkeys(case for name in names or ("metal", "clean") for case in known.get(name, ())))


def load_cases(
    set_name: str,
    names: Sequence[str] | None = None,
    *,
    data: Path = DATA,
    cache: Path = CACHE,
    progress: Progress = silent,
) -> Iterator[Case]:
    """The cases of "test", "validation" or a measured set, one at a time, since each takes about 0.5 GB.

    A case is simulated from the folder `data` when first asked for, and kept under `cache`.
    """
    chosen = case_names(set_name, names)
    for done, name in enumerate(chosen):
        progress("Evaluating", done / len(chosen))
        report = renamed(progress, "Evaluating", done / len(chosen), (done + 0.5) / len(chosen))
        yield _load(set_name, name, Path(data), Path(cache) / f"{set_name}-set" / name, report)
    progress("Evaluating", 1.0)


def _load(set_name: str, name: str, data: Path, folder: Path, progress: Progress) -> Case:
    recipe = _SETS[set_name][name]
    stamp = repr((VERSION, recipe, SUBJECTS.get(set_name)))
    kept = read_arrays(folder / "case.npz")
    if kept.get("stamp") == stamp:
        grid = Grid.of(size=kept["distance"].shape[::-1], voxel=recipe.voxel, center=kept["center"])
        with suppress(InputError):  # A damaged sample is made again.
            return Case(
                name, Sample.load(folder / "sample.npz"), grid, kept["distance"], kept["share"], folder
            )

    procedural = isinstance(recipe, LesionRecipe) or getattr(recipe, "body", None) == "jaws"
    if not procedural and not data.is_dir():
        raise InputError(
            f"The case {name} is made from real data, but there is no folder {data}; give --data."
        )
    sample, phantom = recipe.simulated(set_name, name, data, progress)
    grid = default_grid(sample.geometry, recipe.voxel)
    distance = distance_from(phantom.metal, grid)
    for outdated in folder.glob("*.npz"):
        outdated.unlink(missing_ok=True)
    sample.save(folder / "sample.npz")
    share = metal_share(phantom.metal, grid)
    write_arrays(
        folder / "case.npz", {"stamp": stamp, "center": grid.center, "distance": distance, "share": share}
    )
    return Case(name, sample, grid, distance, share, folder)
