"""Getting by when a GPU is full."""

from collections.abc import Callable
from typing import TypeVar

from ..errors import InputError

T = TypeVar("T")

_SIGNS = ("out of memory", "ALLOC_FAILED", "CUFFT_INTERNAL_ERROR")
"""torch's allocator has an error of its own, but CUDA's libraries raise plain ones."""


class GpuFull(InputError):
    """Not even the smallest part of a job fits."""


def if_it_fits(work: Callable[[], T]) -> T | None:
    """The result of `work`, or None if the GPU's memory ran out, in which case what it took is freed."""
    try:
        return work()
    except GpuFull:
        pass
    except RuntimeError as error:
        if not any(sign in str(error) for sign in _SIGNS):
            raise
    import torch

    torch.cuda.empty_cache()
    return None


def make_room(size: int) -> bool:
    """Whether so many bytes are free, if need be after torch has let go of those it keeps in reserve."""
    import torch

    if torch.cuda.mem_get_info()[0] < size:
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info()[0] >= size
    return True
