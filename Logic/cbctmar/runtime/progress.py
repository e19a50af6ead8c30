"""The one callback that long steps take."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

Progress = Callable[[str, float], None]
"""Called with a step's name and its finished fraction, 0 to 1. It cancels by raising `Cancelled`."""


def silent(step: str, fraction: float) -> None:
    """Report nothing and never cancel."""


def renamed(progress: Progress, step: str, start: float = 0.0, stop: float = 1.0) -> Progress:
    """A callback that reports an inner step as the part of `step` from `start` to `stop`."""
    return lambda _, fraction: progress(step, start + (stop - start) * fraction)


def tracked(items: Sequence[T], step: str, progress: Progress) -> Iterator[T]:
    """Yield the items, reporting after each."""
    for done, item in enumerate(items, 1):
        yield item
        progress(step, done / len(items))


def thread_count() -> int:
    """Threads to use: the cores this process may run on, or `NUMBA_NUM_THREADS`."""
    from numba import config

    return int(config.NUMBA_NUM_THREADS)


def run_threaded(
    work: Callable[[T], object], items: Iterable[T], step: str = "", progress: Progress = silent
) -> None:
    """Call `work`, which should release the GIL, on each item. Progress is reported from this thread."""
    pool = ThreadPoolExecutor(thread_count())
    try:
        for future in tracked([pool.submit(work, item) for item in items], step, progress):
            future.result()
    finally:
        pool.shutdown(cancel_futures=True)
