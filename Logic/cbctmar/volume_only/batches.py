"""Running a network over many slices, a few at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..networks.runtime import device_of, inference
from ..runtime.progress import Progress, run_threaded, thread_count, tracked

_PIXELS_AT_ONCE, _PIXELS_AT_ONCE_ON_GPU = 2 * 512**2, 16 * 512**2


def each_batch(
    work: Callable[[Sequence[int], Any], None],
    network: nn.Module,
    levels: np.ndarray,
    pixels: int,
    progress: Progress,
) -> None:
    """Call `work(some levels, run)` for slices of so many pixels. `run` is the network, on CPU tensors."""
    on_gpu = device_of(network).type != "cpu"
    count = max((_PIXELS_AT_ONCE_ON_GPU if on_gpu else _PIXELS_AT_ONCE) // pixels, 1)
    batches = [levels[first : first + count].tolist() for first in range(0, len(levels), count)]

    def run(*inputs: Tensor) -> Tensor:
        with inference(network) as device:
            answer = network(*(each.to(device) for each in inputs))
        return (answer[0] if isinstance(answer, tuple) else answer).cpu()

    if on_gpu:
        for batch in tracked(batches, "", progress):
            work(batch, run)
        return
    # A thread for each batch keeps the cores busier than threads inside each of its many small operations.
    threads = torch.get_num_threads()
    torch.set_num_threads(max(threads // thread_count(), 1))
    try:
        run_threaded(lambda batch: work(batch, run), batches, "", progress)
    finally:
        torch.set_num_threads(threads)
