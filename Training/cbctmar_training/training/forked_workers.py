"""Forked workers that make examples on the CPU, ahead of the training that needs them."""

import gc
import mmap
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from typing import Any, TypeVar

import torch
from torch import Tensor

from .process_pools import process_pool, tie_to_parent

Item = TypeVar("Item")
Groups = list[list[Tensor]]
"""For each shape of example, the parts of those examples, stacked."""

CAN_FORK = sys.platform == "linux"
SLOT_BYTES = 2**26

_inherited: tuple[Callable[[Any], Groups], list[Tensor]]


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
    with process_pool(workers, "fork", _inherit, make, slots) as executor:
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
    tie_to_parent()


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
