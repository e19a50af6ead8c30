"""The processes that `torchrun` starts to share one run. Without it there is just one."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as distributed
from torch import Tensor

from cbctmar.networks.runtime import best_device


@dataclass(frozen=True)
class Processes:
    rank: int
    count: int
    device: torch.device

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its sum over the processes."""
        if self.count == 1:
            return
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
        distributed.all_reduce(flat)
        for tensor, part in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(part.view(tensor.shape))

    def from_first(self, value: float) -> float:
        """The first process's value."""
        if self.count == 1:
            return value
        shared = torch.tensor(value if self.rank == 0 else 0.0, dtype=torch.float64, device=self.device)
        self.add_up([shared])
        return shared.item()


@contextmanager
def joined() -> Iterator[Processes]:
    device = best_device()
    if not distributed.is_available() or not distributed.is_torchelastic_launched():
        yield Processes(0, 1, device)
        return
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Processes(distributed.get_rank(), distributed.get_world_size(), device)
        # gloo's threads need the GIL to let go of the last tensors, and abort if Python has begun to exit.
        distributed.barrier()
    finally:
        distributed.destroy_process_group()
