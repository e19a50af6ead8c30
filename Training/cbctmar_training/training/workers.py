"""Worker processes for a run's data: forked ones that make examples, and fresh ones that may use a GPU."""

import gc
import mmap
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor

from cbctmar.errors import InputError
from cbctmar.progress import thread_count

Item = TypeVar("Item")
Groups = list[list[Tensor]]
"""For each shape of example, the parts of those examples, stacked."""

CAN_FORK = sys.platform == "linux"
SLOT_BYTES = 2**26

_inherited: tuple[Callable[[Any], Groups], list[Tensor]]


def usual_workers() -> int:
    """This process's share of the cores."""
    return max(thread_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)


def made_ahead(
    make: Callable[[Item], Groups], items: Iterable[Item], workers: int, device: torch.device
) -> Generator[Groups, None, None]:
    """`make` of each item in turn, on `device`. `make` itself must keep to the CPU.

    Forked workers inherit the task's data and its compiled kernels, so they start at once. They answer
    through anonymous shared memory, which the size of /dev/shm does not limit. Where forking is not safe,
    this process does the work.
    """
    if workers == 1 or not CAN_FORK:
        for item in items:
            yield [[part.to(device) for part in group] for group in make(item)]
        return
    slots = [torch.frombuffer(mmap.mmap(-1, SLOT_BYTES), dtype=torch.uint8) for _ in range(2 * workers)]
    waiting: deque[tuple[Tensor, Future[Any]]] = deque()

    def oldest() -> Groups:
        slot, future = waiting.popleft()
        # Memory that is not pinned has been read by the time the call returns, so the slot is free again.
        return [
            [_taken(slot, *part).to(device, copy=True, non_blocking=True) for part in group]
            for group in future.result()
        ]

    gc.collect()  # Collecting it in a worker could call CUDA, which a forked process cannot.
    with _executor(workers, "fork", _inherit, make, slots) as executor:
        for number, item in enumerate(items):
            if len(waiting) == len(slots):
                yield oldest()
            index = number % len(slots)
            waiting.append((slots[index], executor.submit(_make_into, index, item)))
        while waiting:
            yield oldest()


def _inherit(make: Callable[[Any], Groups], slots: list[Tensor]) -> None:
    global _inherited
    _inherited = make, slots
    gc.freeze()  # Scanning the parent's objects would copy their pages.
    torch.set_num_threads(1)  # The parent's threads did not come along.
    _tie_to_parent()


def _make_into(index: int, item: Any) -> list[list[tuple[Any, ...]]]:
    """Where each part lies in the slot, with its type and shape. What does not fit goes through the pipe."""
    make, slots = _inherited
    answer: list[list[tuple[Any, ...]]] = []
    start = 0
    for group in make(item):
        answer.append([])
        for part in group:
            data = part.reshape(-1).view(torch.uint8)
            place: Any = slice(start, start + len(data))
            if place.stop <= len(slots[index]):
                slots[index][place] = data
                start = place.stop + -place.stop % 64
            else:
                place = data.numpy()
            answer[-1].append((place, part.dtype, tuple(part.shape)))
    return answer


def _taken(slot: Tensor, place: Any, dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
    return (slot[place] if isinstance(place, slice) else torch.tensor(place)).view(dtype).view(shape)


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
    with _executor(workers, "spawn", _tie_to_parent) as executor:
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


@contextmanager
def _executor(
    workers: int, method: str, start: Callable[..., None], *arguments: Any
) -> Iterator[ProcessPoolExecutor]:
    executor = ProcessPoolExecutor(workers, multiprocessing.get_context(method), start, arguments)
    try:
        yield executor
    except BrokenProcessPool as error:
        raise InputError(
            "A worker process died, probably for lack of memory; use fewer --workers."
        ) from error
    finally:
        executor.shutdown(cancel_futures=True)


def _tie_to_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()
