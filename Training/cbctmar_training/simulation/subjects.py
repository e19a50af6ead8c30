"""Whose anatomy each sample of a data set shows, and which split it is in."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cbctmar.errors import InputError
from cbctmar.io.image_headers import IMAGE_FORMATS

from .anatomy.ct import find_ct, read_ct
from .implants import DENTAL_KINDS
from .radiographs import is_held_out, radiograph_files, read_radiograph
from .recipe import Recipe
from .scenes import ANATOMIES

SPLITS = ("train", "validation")
COMBINED_SHARE = 2 / 12
"""Of the twelve volumes of Agrawal et al., two combine the metal of several scans."""


@dataclass(frozen=True)
class Source:
    """A CT, a scan or a radiograph. A subject may have several."""

    path: Path
    subject: str
    split: str = "train"
    number: int = 0


@dataclass(frozen=True)
class Job:
    """One sample to make. With no sources it is procedural; any after the first lend only their metal."""

    index: int
    split: str
    sources: tuple[Source, ...]

    @property
    def subject(self) -> str:
        return self.sources[0].subject if self.sources else f"procedural-{self.index}"

    @property
    def file(self) -> str:
        return f"{self.split}/{self.index:05d}.npz"


def find_sources(recipe: Recipe) -> list[Source]:
    """The recipe's inputs, split by subject. The seed plays no part, so data sets can be mixed."""
    sources = []
    if recipe.ct:
        for path in find_ct(recipe.ct):
            read_ct(path)
            sources.append(Source(path, _subject_of(path, recipe.ct)))
    elif recipe.radiographs:
        # Jewellery and lead markers are metal that the trace would leave out.
        files = [
            file for file in radiograph_files(recipe.radiographs) if not read_radiograph(file).foreign.any()
        ]
        sources = [Source(file, file.stem.split("_")[0]) for file in files]
    elif recipe.from_scan:
        scans = [path.resolve() for path in recipe.from_scan]
        common = Path(os.path.commonpath([path.parent for path in scans]))
        sources = [Source(path, _subject_of(path, common)) for path in scans]
    if recipe.anatomy == "ct" and not recipe.ct:
        raise InputError("The anatomy 'ct' needs a folder of CT volumes.")
    held_out = _held_out(recipe, sources)
    return [
        Source(source.path.resolve(), source.subject, SPLITS[source.subject in held_out], number)
        for number, source in enumerate(sources)
    ]


def plan_jobs(recipe: Recipe, sources: list[Source]) -> list[Job]:
    """Each job depends on its index alone, so a longer data set begins with the shorter one."""
    pools = {split: [source for source in sources if source.split == split] for split in SPLITS}
    taken = dict.fromkeys(SPLITS, 0)
    jobs = []
    for index in range(recipe.scans):
        rng = np.random.default_rng([recipe.seed, index, 0])
        # The second scan is the first for validation, so that even a tiny data set has one.
        split = SPLITS[int(np.ceil(index * recipe.validation) > np.ceil((index - 1) * recipe.validation))]
        split = "validation" if recipe.validation == 1 else split
        if not sources or (recipe.ct and rng.random() >= _ct_share(recipe)):
            jobs.append(Job(index, split, ()))
            continue
        split = split if pools[split] else sources[0].split
        pool = pools[split]
        chosen = [pool[taken[split] % len(pool)]]
        taken[split] += 1
        if recipe.from_scan and len(pool) > 1 and rng.random() < COMBINED_SHARE:
            chosen.append(pool[(taken[split] + rng.integers(len(pool) - 1)) % len(pool)])
        jobs.append(Job(index, split, tuple(chosen)))
    return jobs


def _ct_share(recipe: Recipe) -> float:
    if recipe.anatomy:
        return float(recipe.anatomy == "ct")
    return 0.0 if recipe.implants and set(recipe.implants) <= set(DENTAL_KINDS) else ANATOMIES["ct"]


def _held_out(recipe: Recipe, sources: list[Source]) -> set[str]:
    subjects = {source.subject for source in sources}
    if recipe.hold_out:
        held_out = set()
        for name in map(_without_suffix, recipe.hold_out):
            matches = {s for s in subjects if s == name or s.startswith(f"{name}_")}
            if not matches:
                raise InputError(f"There is no subject named {name!r} to hold out.")
            held_out |= matches
        return held_out
    if recipe.validation in (0, 1):
        return subjects if recipe.validation else set()
    if recipe.radiographs:
        return {source.subject for source in sources if is_held_out(source.path)}
    ranked = sorted(subjects, key=lambda subject: hashlib.sha256(subject.encode(errors="replace")).digest())
    return set(ranked[: min(max(round(recipe.validation * len(ranked)), 1), len(ranked) - 1)])


def _subject_of(path: Path, folder: Path) -> str:
    """The file or subfolder of `folder` that holds `path`."""
    return _without_suffix((*path.relative_to(folder).parts, folder.resolve().name)[0])


def _without_suffix(name: str) -> str:
    for suffix in (*IMAGE_FORMATS, ".tiff", ".tif", ".npy", ".toml"):
        if name.lower().endswith(suffix):
            return name[: -len(suffix)]
    return name
