"""The single views of simulated data sets, in any number."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from cbctmar.errors import InputError
from cbctmar.runtime.progress import thread_count

from ..simulation.dataset import Entry, read_dataset
from ..simulation.sample import Sample
from .task import Sources

MOST_READERS = 4
"""Each holds a whole scan in memory."""


@dataclass(frozen=True)
class Stacks:
    """What a task takes from one scan, as float32 [view, kind, row, column]."""

    views: np.ndarray
    pixel_at_axis: float
    notes: dict[str, Any]
    """The sample's own."""


def split_entries(sources: Sources) -> tuple[list[Entry], list[Entry]]:
    """The training scans and the validation scans."""
    if not sources.training:
        raise InputError("This preset needs a data set; `cbctmar simulate` writes one.")
    entries = [entry for folder in sources.training for entry in read_dataset(folder)]
    training = [entry for entry in entries if entry.split == "train"]
    validation = [entry for folder in sources.validation for entry in read_dataset(folder)]
    validation = validation or [entry for entry in entries if entry.split == "validation"]
    if not training:
        raise InputError("Every scan of the data set is held out, so none is left to train on.")
    if not validation:
        raise InputError("The data set holds out no subject; simulate more scans, or give --validation.")
    if {entry.path.resolve() for entry in training} & {entry.path.resolve() for entry in validation}:
        raise InputError(
            "The validation data holds training scans; leave out --validation to use held-out ones."
        )
    return training, validation


def read_stacks(entries: Sequence[Entry], choose: Callable[[Sample], np.ndarray]) -> list[Stacks]:
    """What `choose` takes from each scan, mapped from a temporary file so that it need not fit in memory.

    `choose` is called from several threads, in no fixed order. Scans that it takes nothing from are left out.
    """

    def read(entry: Entry) -> Stacks:
        sample = entry.load()
        views = np.ascontiguousarray(choose(sample), dtype=np.float32)
        return Stacks(views, sample.geometry.pixel_at_axis, sample.notes)

    readers = min(thread_count(), MOST_READERS)
    with tempfile.TemporaryFile() as file, ThreadPoolExecutor(readers) as threads:
        layout = []
        for first in range(0, len(entries), readers):
            for scan in threads.map(read, entries[first : first + readers]):
                if scan.views.size:
                    layout.append((file.tell() // 4, scan.views.shape, scan.pixel_at_axis, scan.notes))
                    file.write(scan.views.data)
        if not layout:
            raise InputError("No view of the training or validation data shows metal.")
        file.flush()
        values = np.asarray(np.memmap(file, np.float32, "r"))
    return [
        Stacks(values[at : at + np.prod(shape)].reshape(shape), pixel, notes)
        for at, shape, pixel, notes in layout
    ]


def spread(scans: Sequence[Stacks], count: int) -> Iterator[tuple[Stacks, int]]:
    """Up to `count` views, evenly spread over the scans."""
    views = [(scan, index) for scan in scans for index in range(len(scan.views))]
    for number in np.linspace(0, len(views) - 1, min(count, len(views))).round().astype(int):
        yield views[number]
