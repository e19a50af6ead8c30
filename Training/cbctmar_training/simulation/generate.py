"""Writing a data set: seeded, resumable, and on as many workers as there are."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cbctmar import __version__
from cbctmar.batch.cluster import run_all
from cbctmar.errors import InputError
from cbctmar.io.atomic import atomic_path, refuse_occupied, refuse_overwriting
from cbctmar.io.simulated import FORMAT_VERSION
from cbctmar.runtime.progress import Progress, silent

from .dataset import MANIFEST, Entry, read_dataset, read_manifest
from .implants import KINDS, random_implant
from .implants.stl import read_stl
from .radiographs import read_radiograph
from .recipe import Recipe
from .sample import Sample
from .simulator import check_mode, simulate
from .subjects import Job, Source, find_sources, plan_jobs


def write_dataset(
    folder: str | Path,
    recipe: Recipe,
    *,
    scheduler: str | None = None,
    workers: int | None = None,
    progress: Progress = silent,
) -> list[Entry]:
    """Simulate whichever of the recipe's samples the folder lacks, and list them all.

    The folder must be new, empty, or begun with the same recipe; only the number of scans may grow.
    """
    folder = Path(folder).resolve()
    refuse_overwriting([folder], [recipe.ct, recipe.radiographs, *recipe.from_scan])
    check_mode(recipe.mode)
    if recipe.scanner or not recipe.from_scan:
        recipe.draw_scanner(np.random.default_rng(0))
    meshes = [Path(kind) for kind in recipe.implants if kind not in KINDS]
    for mesh in meshes:
        read_stl(mesh)
    sources = find_sources(recipe)
    jobs = plan_jobs(recipe, sources)
    manifest = _manifest(recipe, sources, meshes, jobs)
    is_new = not folder.exists()
    _claim(folder, manifest)

    def run(function: Callable[[Any], None], items: Sequence[Any], step: str) -> None:
        done = 0
        outcomes = run_all(
            function,
            items,
            scheduler=scheduler,
            workers=workers,
            waiting=lambda: progress(step, done / len(items)),
        )
        for _, outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
            done += 1
            progress(step, done / len(items))

    # Workers elsewhere do not share this process's working folder.
    recipe = _absolute(recipe)
    missing = [job for job in jobs if not (folder / job.file).exists()]
    try:
        if recipe.from_scan:
            needed = sorted({source for job in missing for source in job.sources}, key=sources.index)
            run(partial(_rebuild, folder, recipe), needed, "Rebuilding the scans")
        run(partial(_write_sample, folder, recipe), missing, "Simulating")
    except InputError:
        # A recipe that made nothing must not stand in the way of its correction.
        if not any(folder.glob("*/*.npz")):
            (folder / MANIFEST).unlink()
            if is_new and not any(folder.iterdir()):
                folder.rmdir()
        raise
    return read_dataset(folder)


def _absolute(recipe: Recipe) -> Recipe:
    implants = tuple(kind if kind in KINDS else str(Path(kind).resolve()) for kind in recipe.implants)
    reading = {
        name: value.resolve() if isinstance(value, Path) else value for name, value in recipe.reading.items()
    }
    return replace(recipe, implants=implants, reading=reading)


def _manifest(recipe: Recipe, sources: list[Source], meshes: list[Path], jobs: list[Job]) -> dict[str, Any]:
    """Inputs are known by name and content, not by place, so they may move between runs."""
    settings = asdict(recipe) | {"implants": [Path(kind).name for kind in recipe.implants]}
    settings |= {name: bool(settings[name]) for name in ("ct", "from_scan", "radiographs")}
    inputs = [
        {
            "subject": source.subject,
            "split": source.split,
            "sha256": _checksum(_files_of(source, recipe)),
        }
        for source in sources
    ]
    inputs += [{"mesh": mesh.name, "sha256": _checksum([mesh])} for mesh in meshes]
    samples = [
        {
            "file": job.file,
            "subject": job.subject,
            "split": job.split,
            "more_metal_from": [source.subject for source in job.sources[1:]],
        }
        for job in jobs
    ]
    manifest = {"format": FORMAT_VERSION, "cbctmar": __version__, "recipe": settings, "inputs": inputs}
    return json.loads(json.dumps(manifest | {"samples": samples}, default=lambda path: Path(path).name))


def _files_of(source: Source, recipe: Recipe) -> list[Path]:
    if not recipe.from_scan:
        return [source.path]
    from cbctmar.io.scans import input_files

    return list(input_files(source.path, **recipe.reading))


def _checksum(paths: Sequence[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        for file in sorted(path.glob("[!.]*")) if path.is_dir() else [path]:
            if file.is_file():
                with file.open("rb") as opened:
                    digest.update(hashlib.file_digest(opened, "sha256").digest())
    return digest.hexdigest()


def _claim(folder: Path, manifest: dict[str, Any]) -> None:
    """Write the manifest, unless the folder holds anything but the beginning of this same data set."""
    if (folder / MANIFEST).exists():
        begun = read_manifest(folder)
        for name, value in manifest["recipe"].items():
            if name != "scans" and begun["recipe"].get(name) != value:
                raise InputError(
                    f"{folder} was begun with {name} = {begun['recipe'].get(name)}, not {value}; "
                    "repeat its settings to resume it, or choose a new folder."
                )
        if begun["inputs"] != manifest["inputs"]:
            raise InputError(f"The inputs have changed since {folder} was begun; choose a new folder.")
        if len(begun["samples"]) >= len(manifest["samples"]):
            return
    else:
        refuse_occupied(folder)
    with atomic_path(folder / MANIFEST) as temporary:
        temporary.write_text(json.dumps(manifest, indent=1) + "\n")


def _rebuilt_path(folder: Path, source: Source) -> Path:
    return folder / "rebuilt" / f"{source.number:03d}.npz"


def _rebuild(folder: Path, recipe: Recipe, source: Source) -> None:
    from .rebuilt import rebuild

    if not _rebuilt_path(folder, source).exists():
        rebuild(source.path, recipe, _rebuilt_path(folder, source))


def _write_sample(folder: Path, recipe: Recipe, job: Job) -> None:
    if not (folder / job.file).exists():
        sample = _make_sample(folder, recipe, job)
        replace(sample, notes=sample.notes | {"subject": job.subject}).save(folder / job.file)


def _make_sample(folder: Path, recipe: Recipe, job: Job) -> Sample:
    for_scanner, rng = np.random.default_rng([recipe.seed, job.index, 1]).spawn(2)
    if recipe.radiographs:
        from .on_radiograph import sample_on_radiograph

        count = 0 if rng.random() < recipe.metal_free else rng.integers(1, 4)
        kinds = [str(rng.choice(recipe.implants)) if recipe.implants else None for _ in range(count)]
        implants = [random_implant(rng, kind) for kind in kinds]
        return sample_on_radiograph(rng, read_radiograph(job.sources[0].path), implants)
    if recipe.from_scan:
        from .rebuilt import load_rebuilt

        phantom, own = load_rebuilt([_rebuilt_path(folder, source) for source in job.sources])
        scanner = recipe.draw_scanner(for_scanner, own)
        if rng.random() < recipe.metal_free:
            phantom = replace(phantom, metal=())
    else:
        scanner = recipe.draw_scanner(for_scanner)
        phantom = recipe.draw_phantom(rng, scanner.geometry, job.sources[0].path if job.sources else None)
    return simulate(phantom, scanner, seed=int(rng.integers(2**53)), mode=recipe.mode)
