"""Each step's examples on the training device: drawn from a pool, or made afresh."""

import logging
import time
from collections import defaultdict
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing

import numpy as np
import torch
from torch import Tensor

from cbctmar.errors import InputError
from cbctmar.runtime.limits import check_memory
from cbctmar.runtime.progress import Progress

from .forked_workers import Groups, made_ahead
from .process_pools import usual_workers
from .processes import Processes
from .settings import Settings
from .task import Task

logger = logging.getLogger(__name__)

CHUNK_BYTES, CHUNK_EXAMPLES = 2**24, 128
"""The most that a worker makes at a time."""
_SAMPLED = 8


class Pool:
    """`size` examples, made when first needed. They depend on their number alone, so runs can share them."""

    def __init__(self, task: Task, size: int) -> None:
        self.task, self.size = task, size
        self._rows: list[tuple[list[Tensor], int]] = []

    def fill(self, device: torch.device, workers: int, progress: Progress) -> None:
        if self._rows:
            return
        started = time.perf_counter()
        # Making a few here also compiles the task's kernels once, for all the workers.
        sampled = self._made(range(_SAMPLED))
        each = sum(part.nbytes for group in sampled for part in group) / _SAMPLED
        _check_room(each * self.size, device)
        chunk = int(np.clip(CHUNK_BYTES // each, 1, CHUNK_EXAMPLES))
        chunks = [range(self.size)[first : first + chunk] for first in range(0, self.size, chunk)]
        rows: list[tuple[list[Tensor], int]] = []
        with closing(made_ahead(self._made, chunks, min(workers, len(chunks)), device)) as made:
            for groups in made:
                rows += [(group, row) for group in groups for row in range(len(group[0]))]
                progress("Making examples", len(rows) / self.size)
        self._rows = rows
        seconds = time.perf_counter() - started
        logger.info("Made %d examples, about %.2f GB, in %.1f s", self.size, each * self.size / 1e9, seconds)

    def _made(self, numbers: range) -> Groups:
        return _stacked(self.task.example(_seeded([1, number])) for number in numbers)

    def drawn(self, count: int, rng: np.random.Generator) -> Groups:
        """Stacking views of the pool takes one kernel a part, and sends no indices to the device."""
        rows = (self._rows[number] for number in rng.integers(self.size, size=count).tolist())
        return _stacked([part[row] for part in group] for group, row in rows)


def batches(
    task: Task, pool: Pool | None, settings: Settings, processes: Processes, first_step: int
) -> Generator[Groups, None, None]:
    """This process's share of each batch from `first_step` on, which no number of processes changes."""
    if own := getattr(task, "batches", None):
        yield from own(settings, processes, first_step)
        return
    size, device = settings.batch_size, processes.device
    steps = range(first_step, settings.steps)
    varied = getattr(task, "varied", None)
    # `varied` draws for a whole batch, so every process then needs all of it.
    is_whole = pool is not None or varied is not None
    indices = range(size) if is_whole else range(processes.rank, size, processes.count)

    def fresh(step: int) -> Groups:
        return _stacked(task.example(_seeded([settings.seed, step, index])) for index in indices)

    if pool is not None:
        source = (pool.drawn(size, np.random.default_rng([settings.seed, step, size, 1])) for step in steps)
    else:
        workers = settings.workers or (usual_workers() if device.type == "cuda" else 1)
        if workers > 1:
            task.example(_seeded([0]))  # What a task prepares on first use is then prepared only once.
        source = made_ahead(fresh, steps, workers, device)
    with closing(source):
        for step, groups in zip(steps, source, strict=True):
            if varied is not None:
                rng = _seeded([settings.seed, step, size, 2], device)
                groups = [list(varied(group, rng)) for group in groups]
            yield _share(groups, processes) if is_whole and processes.count > 1 else groups


def _seeded(key: Sequence[int], device: torch.device | None = None) -> np.random.Generator:
    """A generator for `key`, which also seeds torch."""
    rng = np.random.default_rng(key)
    seed = int(rng.integers(2**63))
    torch.default_generator.manual_seed(seed)
    if device is not None and device.type == "cuda":
        torch.cuda.manual_seed(seed)
    return rng


def _stacked(examples: Iterable[Sequence[Tensor]]) -> Groups:
    by_shape = defaultdict(list)
    for example in examples:
        by_shape[tuple(part.shape for part in example)].append(example)
    return [[torch.stack(parts) for parts in zip(*by_shape[key], strict=True)] for key in sorted(by_shape)]


def _share(groups: Groups, processes: Processes) -> Groups:
    """The examples are dealt out in turn, across the groups."""
    shares, dealt = [], 0
    for group in groups:
        shares.append([part[(processes.rank - dealt) % processes.count :: processes.count] for part in group])
        dealt += len(group[0])
    return [share for share in shares if len(share[0])]


def _check_room(needed: float, device: torch.device) -> None:
    if device.type != "cuda":
        check_memory(needed, "use a smaller --pool")
        return
    free = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    if needed > 0.9 * free:
        raise InputError(
            f"The pool needs {needed / 1e9:,.1f} GB, and training some more, but the GPU has "
            f"{free / 1e9:,.1f} GB free: use a smaller --pool."
        )
