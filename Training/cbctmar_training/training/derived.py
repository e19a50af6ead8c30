"""Arrays that are costly to derive from whole scans, kept on disk and read in place."""

import hashlib
import random
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import torch

from cbctmar.errors import InputError
from cbctmar.io.atomic import atomic_path
from cbctmar.runtime.limits import available_memory
from cbctmar.runtime.progress import thread_count

from ..simulation.dataset import Entry
from ..simulation.sample import Sample
from .process_pools import own_share
from .spawned_workers import each_done
from .task import Sources
from .views import split_entries

FEWEST_VIEWS = 60
_BYTES_A_WORKER = 4e9
"""Of main memory, and as much again of a GPU's."""
_GPU_SHARE = 0.5
"""Of a GPU's free memory. The rest is left to other jobs."""

Derivation = Callable[[Sample, np.random.Generator], np.ndarray | None]


def derived(sources: Sources, derive: Derivation, name: str) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """`derive` of each training scan and each validation scan with metal, as float16. None skips a scan.

    `derive` runs in fresh worker processes, so it must be picklable and may use a GPU.
    """
    training, validation = split_entries(sources)
    folder = sources.cache / name
    missing = [entry for entry in training + validation if not _path(entry, folder).exists()]
    random.Random().shuffle(missing)  # Runs that share the cache then share the work.
    workers = sources.workers or affordable_workers()
    with closing(each_done(partial(_prepare, derive, folder), missing, workers)) as finished:
        for done, _ in enumerate(finished, 1):
            sources.progress("Preparing the scans", done / len(missing))
    return _mapped(training, folder), _mapped(validation, folder)


def affordable_workers() -> int:
    """One a core, as far as the free memory allows, both main and on the GPU."""
    room: float = available_memory()
    if torch.cuda.is_available():
        room = min(room, _GPU_SHARE * torch.cuda.mem_get_info()[0])
    return own_share(min(thread_count(), int(room / _BYTES_A_WORKER)))


def _path(entry: Entry, folder: Path) -> Path:
    status = entry.path.stat()
    key = hashlib.sha256(f"{entry.path.name} {status.st_size} {status.st_mtime_ns}".encode()).hexdigest()
    return folder / f"{key[:16]}.npy"


def _prepare(derive: Derivation, folder: Path, entry: Entry) -> None:
    path = _path(entry, folder)
    if path.exists():
        return
    sample = entry.load()
    usable = len(sample.geometry) >= FEWEST_VIEWS and sample.trace.any()
    array = derive(sample, np.random.default_rng(sample.notes.get("seed", 0))) if usable else None
    torch.cuda.empty_cache()  # Otherwise each worker keeps the most that any of its scans needed.
    if not path.exists():  # Another run may have mapped it by now.
        with atomic_path(path) as temporary, open(temporary, "wb") as file:
            np.save(file, np.zeros(1) if array is None else np.clip(array, -1e4, 1e4).astype(np.float16))


def _mapped(entries: list[Entry], folder: Path) -> list[np.ndarray]:
    arrays = [np.load(_path(entry, folder), mmap_mode="r") for entry in entries]
    if not any(array.ndim > 1 for array in arrays):
        raise InputError(
            f"This preset needs training and validation scans with metal and at least {FEWEST_VIEWS} views; "
            "run `cbctmar simulate` without --views, which makes 180."
        )
    return [array for array in arrays if array.ndim > 1]
