"""Where networks run, and in which precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import nn

from .apple import offload

Network = TypeVar("Network", bound=nn.Module)


def best_device() -> torch.device:
    """The current CUDA GPU when there is one, else the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def device_of(network: nn.Module) -> torch.device:
    return next(network.parameters()).device


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulated, it is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    # ATEN_CPU_CAPABILITY=avx2 lowers the first answer. Older versions of torch cannot give the second.
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    return getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()


def autocast(device: torch.device, *, enabled: bool = True) -> torch.autocast:
    """A context in which convolutions and products run in bfloat16 if that is fast on `device`."""
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled and has_fast_bfloat16(device))


def placed(network: Network, device: torch.device | None = None) -> Network:
    """Move the network to `device` (the best by default), with 2D kernels stored channels last.

    On Apple silicon the default is the CPU, from which inference is handed to the GPU: see `apple.py`.
    """
    for parameter in network.to(device or best_device()).parameters():
        if parameter.dim() == 4:
            parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
    if device is None and torch.backends.mps.is_available():
        offload(network, torch.device("mps"))
    return network


@contextmanager
def inference(network: nn.Module) -> Iterator[torch.device]:
    """Run without gradients, in the fastest precision, in this thread. Yields the device for the inputs.

    Outputs may be bfloat16, which keeps three digits: predict residuals, and call `.float()` on them.
    """
    device = device_of(network)
    with torch.no_grad(), autocast(device):
        yield device
