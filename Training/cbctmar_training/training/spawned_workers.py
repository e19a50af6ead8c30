"""Workers in fresh processes, which unlike forked ones may use a GPU."""

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import contextmanager
from typing import TypeVar

from .process_pools import process_pool, tie_to_parent, usual_workers

Item = TypeVar("Item")


def each_done(
    work: Callable[[Item], object], items: Sequence[Item], workers: int
) -> Generator[None, None, None]:
    """Call a picklable `work` on each item in fresh processes, and yield whenever one is done."""
    workers = min(workers, len(items))
    if workers <= 1:
        for item in items:
            work(item)
            yield
        return
    with process_pool(workers, "spawn", tie_to_parent) as executor:
        with _threads_of_new_processes(max(usual_workers() // workers, 1)):
            futures = [executor.submit(work, item) for item in items]
        for future in as_completed(futures):
            future.result()
            yield


@contextmanager
def _threads_of_new_processes(count: int) -> Iterator[None]:
    before = {name: os.environ.get(f"{name}_NUM_THREADS") for name in ("NUMBA", "OMP", "MKL", "OPENBLAS")}
    os.environ.update({f"{name}_NUM_THREADS": str(count) for name in before})
    try:
        yield
    finally:
        for name, value in before.items():
            del os.environ[f"{name}_NUM_THREADS"]
            if value is not None:
                os.environ[f"{name}_NUM_THREADS"] = value
