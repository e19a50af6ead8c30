"""Arrays that are costly to derive from whole scans, kept on disk and read in place."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from torch import nn

from cbctmar.errors import InputError
from cbctmar.io.atomic import atomic_path
from cbctmar.progress import Progress, tracked
from cbctmar.segmentation.margin import with_margin

from ..simulation.dataset import Entry
from ..simulation.sample import Sample
from .task import Sources
from .views import split_entries

_FEWEST_VIEWS = 60


Derivation = Callable[[Sample, np.random.Generator], np.ndarray | None]


def derived(sources: Sources, derive: Derivation, name: str) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """`derive` of each training scan and each validation scan with metal, as float16. None skips a scan."""
    training, validation = split_entries(sources)
    folder, progress = sources.cache / name, sources.progress
    return _cached(training, derive, folder, progress), _cached(validation, derive, folder, progress)


def _cached(entries: list[Entry], derive: Derivation, folder: Path, progress: Progress) -> list[np.ndarray]:
    arrays = []
    for entry in tracked(entries, "Preparing the scans", progress):
        status = entry.path.stat()
        key = hashlib.sha256(f"{entry.path.name} {status.st_size} {status.st_mtime_ns}".encode()).hexdigest()
        path = folder / f"{key[:16]}.npy"
        if not path.exists():
            sample = entry.load()
            usable = len(sample.geometry) >= _FEWEST_VIEWS and sample.trace.any()
            array = derive(sample, np.random.default_rng(sample.notes.get("seed", 0))) if usable else None
            with atomic_path(path) as temporary, open(temporary, "wb") as file:
                np.save(file, np.zeros(1) if array is None else np.clip(array, -1e4, 1e4).astype(np.float16))
        arrays.append(np.load(path, mmap_mode="r"))
    if not any(array.ndim > 1 for array in arrays):
        raise InputError(
            f"This preset needs training and validation scans with metal and at least {_FEWEST_VIEWS} views."
        )
    return [array for array in arrays if array.ndim > 1]


def varied_trace(sample: Sample, rng: np.random.Generator) -> np.ndarray:
    """The true trace with one of the margins that users give it."""
    return with_margin(sample.trace, int(rng.choice([0, 1, 1, 1, 2])))


def fingerprint(network: nn.Module) -> str:
    """A short name for a network's weights."""
    first = next(network.parameters())
    return hashlib.sha256(first.detach().cpu().numpy().tobytes()).hexdigest()[:8]
