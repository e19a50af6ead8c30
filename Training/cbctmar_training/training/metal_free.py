"""The metal-free volumes that a task's data hold."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from cbctmar.calibration.hounsfield import to_hu
from cbctmar.errors import InputError
from cbctmar.methods import make_projector
from cbctmar.tomography.fdk import fdk
from cbctmar.tomography.field_of_view import default_grid

from ..simulation.anatomy.ct import Ct, as_ct, find_ct, read_ct
from ..simulation.dataset import MANIFEST, Entry, read_dataset
from .derived import FEWEST_VIEWS
from .task import Sources


def metal_free_volumes(sources: Sources) -> tuple[list[Ct], list[Ct]]:
    """Those to train on and those to validate on, from CT files, folders of them, and simulated data sets."""
    held_out = dict(_found(sources.validation))
    training: list[Ct] = []
    validation = [_read(each) for each in held_out.values()]
    for path, each in _found(sources.training):
        if path not in held_out:
            is_held_out = not held_out and isinstance(each, Entry) and each.split == "validation"
            (validation if is_held_out else training).append(_read(each))
    return training, validation


def _found(paths: Sequence[Path]) -> Iterator[tuple[Path, Path | Entry]]:
    for path in paths:
        if (path / MANIFEST).is_file():
            yield from ((entry.path.resolve(), entry) for entry in read_dataset(path))
        else:
            yield from ((file.resolve(), file) for file in ([path] if path.is_file() else find_ct(path)))


def _read(source: Path | Entry) -> Ct:
    """A simulated scan gives the reconstruction of its twin without metal."""
    if isinstance(source, Path):
        return read_ct(source)
    sample = source.load()
    if len(sample.geometry) < FEWEST_VIEWS:
        raise InputError(f"{source.path} has under {FEWEST_VIEWS} views, too few to make a volume from.")
    grid = default_grid(sample.geometry, max(sample.geometry.pixel_at_axis, 0.4))
    mu = fdk(sample.twin, sample.geometry, grid, make_projector("cpu"))
    return as_ct(to_hu(mu, sample.mu_water), np.array(grid.spacing), source.path)
