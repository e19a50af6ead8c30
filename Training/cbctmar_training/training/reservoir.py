"""Examples that workers keep making while training draws from the most recent of them."""

import itertools
import queue
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress

import numpy as np
import torch
from torch import Tensor

from cbctmar.runtime.limits import available_memory

from .forked_workers import made_ahead
from .process_pools import usual_workers
from .processes import Processes
from .settings import Settings

_MEMORY_SHARE = 0.6
_STEPS_A_LOT = 8
"""With no workers, a new lot is made after so many steps."""


class _Ring:
    """Examples of one shape, of which the newest replace the oldest."""

    def __init__(self, like: Tensor, size: float, device: torch.device) -> None:
        self._rows = like.new_empty((max(int(size / like[0].nbytes), 1), *like.shape[1:]), device=device)
        self._added = 0

    def add(self, lot: Tensor) -> None:
        for example in lot.to(self._rows.device):
            self._rows[self._added % len(self._rows)] = example
            self._added += 1

    def drawn(self, count: int, rng: np.random.Generator) -> Tensor:
        held = min(self._added, len(self._rows))
        return torch.stack([self._rows[row] for row in rng.integers(held, size=count).tolist()])


def renewed(
    make: Callable[[np.random.Generator, int], Tensor],
    kinds: Sequence[int],
    settings: Settings,
    processes: Processes,
    first_step: int,
) -> Generator[Callable[[int, int, np.random.Generator], Tensor], None, None]:
    """Before each step, yields `draw(kind, count, rng)`, which stacks so many examples of one kind.

    `make(rng, kind)` gives a lot of examples of one shape, and lots follow the cycle `kinds`. Workers deliver
    at their own pace, so a run with several cannot be repeated bit for bit.
    """
    device = processes.device
    workers = settings.workers or (usual_workers() if device.type == "cuda" else 1)
    room = torch.cuda.mem_get_info()[0] if device.type == "cuda" else available_memory() / processes.count
    rings: dict[int, _Ring] = {}

    def lot(number: int) -> list[list[Tensor]]:
        rng = np.random.default_rng([settings.seed, processes.rank, first_step, number])
        return [[make(rng, kinds[number % len(kinds)])]]

    def keep(number: int, examples: Tensor) -> None:
        kind = kinds[number % len(kinds)]
        if kind not in rings:
            rings[kind] = _Ring(examples, _MEMORY_SHARE * room / len(set(kinds)), device)
        rings[kind].add(examples)

    def draw(kind: int, count: int, rng: np.random.Generator) -> Tensor:
        return rings.get(kind, rings[kinds[0]]).drawn(count, rng)

    with closing(made_ahead(lot, itertools.count(), workers, torch.device("cpu"))) as made:
        lots = enumerate(groups[0][0] for groups in made)
        keep(*next(lots))  # The workers are forked here, before there is another thread.
        if workers == 1:
            while True:
                yield from itertools.repeat(draw, _STEPS_A_LOT)
                keep(*next(lots))

        arrived: queue.SimpleQueue[tuple[int, Tensor] | Exception] = queue.SimpleQueue()
        ended = threading.Event()

        def receive() -> None:
            try:
                while not ended.is_set():
                    arrived.put(next(lots))
            except Exception as error:
                arrived.put(error)

        receiver = threading.Thread(target=receive, daemon=True)
        receiver.start()
        try:
            while True:
                with suppress(queue.Empty):
                    if isinstance(item := arrived.get_nowait(), Exception):
                        raise item
                    keep(*item)
                yield draw
        finally:
            ended.set()
            receiver.join()
