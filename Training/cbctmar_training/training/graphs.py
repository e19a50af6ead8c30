"""Replaying a training step as a CUDA graph: one launch in place of a thousand small ones."""

import gc
import logging
import warnings
from collections import Counter
from collections.abc import Callable
from itertools import chain

import torch

from cbctmar.errors import InputError

from .forked_workers import Groups

logger = logging.getLogger(__name__)

MOST_GRAPHS = 8
"""Batches of further shapes run eagerly, since each graph keeps its own memory."""


class Graphed:
    """Calls `step`, which must change tensors only in place, through one graph for each shape of batch.

    A shape's first call lets the libraries choose their kernels and the optimizers make their state. The
    second shows whether the step waits for the GPU, which rules a graph out. The third is recorded.
    """

    def __init__(self, step: Callable[[Groups], None]) -> None:
        self._step = step
        self._stream = torch.cuda.Stream()
        self._calls: Counter[object] = Counter()
        self._graphs: dict[object, tuple[torch.cuda.CUDAGraph, Groups]] = {}
        self._waits = False

    def __call__(self, groups: Groups) -> None:
        key = tuple((part.shape, part.dtype) for part in chain(*groups))
        self._calls[key] += 1
        if key not in self._graphs:
            if self._waits or len(self._graphs) == MOST_GRAPHS or self._calls[key] <= 2:
                self._rehearse(groups, watched=self._calls[key] == 2 and not self._waits)
                return
            self._graphs[key] = self._recorded(groups)
        graph, inputs = self._graphs[key]
        for kept, part in zip(chain(*inputs), chain(*groups), strict=True):
            kept.copy_(part)
        graph.replay()

    def _rehearse(self, groups: Groups, *, watched: bool) -> None:
        """An ordinary step, on the stream that records, with inputs laid out as a graph's are."""
        inputs = _copied(groups)
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            (self._watch if watched else self._step)(inputs)
        torch.cuda.current_stream().wait_stream(self._stream)

    def _watch(self, groups: Groups) -> None:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                self._step(groups)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        if waits := [one for one in caught if "called a synchronizing" in str(one.message)]:
            self._waits = True
            place = f"{waits[0].filename}:{waits[0].lineno}"
            logger.warning("Training runs without CUDA graphs, because %s waits for the GPU.", place)

    def _recorded(self, groups: Groups) -> tuple[torch.cuda.CUDAGraph, Groups]:
        graph, inputs = torch.cuda.CUDAGraph(), _copied(groups)
        gc.disable()  # Collecting an earlier run's graphs would spoil the recording.
        try:
            with torch.cuda.graph(graph, stream=self._stream):
                self._step(inputs)
        except torch.cuda.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise InputError("The training step cannot be recorded as a CUDA graph; use --eager.") from error
        finally:
            gc.enable()
        logger.info("Recorded the step as a CUDA graph")
        return graph, inputs


def _copied(groups: Groups) -> Groups:
    return [[part.clone(memory_format=torch.contiguous_format) for part in group] for group in groups]
