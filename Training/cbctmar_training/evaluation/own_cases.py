"""A user's folder of cases: samples that `simulate` wrote, or measured scans with their truth."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from cbctmar.calibration.hounsfield import usual_water, water_attenuation
from cbctmar.errors import InputError
from cbctmar.grid import Grid
from cbctmar.io.atomic import is_litter
from cbctmar.io.scans import read_scan
from cbctmar.io.stacks import read_trace
from cbctmar.methods import make_projector
from cbctmar.runtime.progress import Progress, silent, tracked
from cbctmar.segmentation.margin import with_margin
from cbctmar.tomography.fdk import fdk
from cbctmar.tomography.field_of_view import default_grid

from ..simulation.dataset import MANIFEST, read_dataset
from ..simulation.sample import Sample
from .cases import Case, distance_to

TASKS = ("segment", "inpaint", "correct", "volume")
_LEAST_SHARE = 0.25
"""Of a voxel. Below this, a reconstruction of the metal's path lengths shows its streaks as well."""
_AGREEING = 0.97
"""The share of its views in which a voxel of metal must be traced. A drawn trace may miss a few."""
_RIM_SHARE = 0.4
"""Under a half, so that the rim counts neither as tissue nor as metal that should be bright."""


def load_own_cases(
    folder: Path,
    names: Sequence[str] | None = None,
    *,
    task: str = "correct",
    voxel: float | None = None,
    progress: Progress = silent,
) -> Iterator[Case]:
    """The cases one at a time, with as much as `task` needs. Nothing is cached, since they may be patients'.

    `names` are those of cases or, in a data set, "train" or "validation".
    """
    if task not in TASKS:
        raise InputError(f"Your own cases can be scored on {', '.join(TASKS)}, but not on '{task}'.")
    known = _groups(folder)
    if unknown := [name for name in names or () if name not in known]:
        raise InputError(f"{folder} has no case named {unknown[0]!r}.")
    chosen = list(dict.fromkeys(path for name in names or known for path in known[name]))
    if not chosen:
        raise InputError(f"{folder} holds no such cases: .npz samples, or folders with a scan and its trace.")
    parts = {path: _parts_of(path, task) for path in chosen if path.is_dir()}
    return _loaded(folder, chosen, parts, task, voxel, progress)


def _loaded(
    folder: Path,
    chosen: list[Path],
    parts: dict[Path, dict[str, Path]],
    task: str,
    voxel: float | None,
    progress: Progress,
) -> Iterator[Case]:
    for path in tracked(chosen, "Evaluating", progress):
        sample = _measured(path.name, task, **parts[path]) if path in parts else Sample.load(path)
        sample = replace(sample, notes={"scanner": {"motion_mm": 0}} | sample.notes)
        if task in ("segment", "inpaint"):  # These need no volume, so a few views will do.
            grid, share = Grid.of(size=(1, 1, 1), voxel=1), np.zeros((1, 1, 1), np.float32)
        else:
            grid = default_grid(sample.geometry, voxel)
            share = _inside_trace(sample, grid) if path in parts else _metal_share(sample, grid)
        yield Case(_name(path, folder), sample, grid, distance_to(share > 0, grid), share)


def _name(path: Path, folder: Path) -> str:
    return path.relative_to(folder).as_posix().removesuffix(".npz")


def _groups(folder: Path) -> dict[str, list[Path]]:
    if (folder / MANIFEST).is_file():
        splits = {name: [one.path for one in read_dataset(folder, name)] for name in ("train", "validation")}
        return splits | {_name(path, folder): [path] for paths in splits.values() for path in paths}
    entries = (entry for entry in sorted(folder.iterdir()) if not is_litter(entry))
    return {_name(entry, folder): [entry] for entry in entries if entry.is_dir() or entry.suffix == ".npz"}


def _parts_of(case: Path, task: str) -> dict[str, Path]:
    """Each is a folder of that name, a scan.toml of that stem, or else the one file of that stem."""
    parts = {}
    for name in ("scan", "trace", *["reference"] * (task != "segment")):
        found = [*case.glob(f"{name}.toml")] or [*case.glob(name)] or [*case.glob(f"{name}.*")]
        found = [path for path in found if path.suffix not in (".json", ".raw", ".zraw")]
        if len(found) != 1:
            raise InputError(f"{case} needs one file or folder named '{name}', but has {len(found)}.")
        parts[name] = found[0]
    return parts


def _measured(name: str, task: str, scan: Path, trace: Path, reference: Path | None = None) -> Sample:
    """The metal-free scan is both the truth and the twin, so no noise floor is taken off the errors."""
    with_metal, marks = read_scan(scan).with_gaps_filled(), read_trace(trace)
    geometry = with_metal.require_geometry()
    without = read_scan(reference).with_gaps_filled() if reference else with_metal
    for what, stack in (("trace", marks), ("reference", without.projections)):
        if stack.shape != with_metal.projections.shape:
            raise InputError(
                f"The {what} of {name} has the shape {stack.shape}, but its scan has "
                f"{with_metal.projections.shape} (views, rows, columns)."
            )
    without = replace(with_metal, projections=without.projections)
    return Sample(
        corrupted=with_metal.projections,
        twin=without.projections,
        truth=without.projections,
        path_mm=marks.astype(np.float32),
        geometry=geometry,
        mu_water=usual_water(without) if task == "segment" else water_attenuation(without, make_projector()),
        kv=with_metal.kv or 0.0,
    )


def _metal_share(sample: Sample, grid: Grid) -> np.ndarray:
    """Path lengths are the line integrals of the metal's share of each voxel."""
    share = fdk(sample.path_mm, sample.geometry, grid, make_projector("cpu"))
    return np.where(share >= _LEAST_SHARE, share.clip(max=1), 0)


def _inside_trace(sample: Sample, grid: Grid) -> np.ndarray:
    """All metal where a voxel's centre is well inside the trace, and partly where any of it may be."""
    back = partial(make_projector("cpu").back, geometry=sample.geometry, grid=grid)
    seen = back(np.ones_like(sample.path_mm))
    reach = math.ceil(grid.spacing[0] / 2 / sample.geometry.pixel_at_axis)
    core, touched = (
        back(with_margin(sample.trace, margin).astype(np.float32)) >= _AGREEING * seen
        for margin in (0, reach)
    )
    # A voxel that few views see lies inside their traces by chance.
    return (np.maximum(core, _RIM_SHARE * touched) * (seen > seen.max() / 4)).astype(np.float32)
