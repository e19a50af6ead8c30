"""Weights rounded to a grid and compressed, to about a third of their size as float16."""

import zlib

import safetensors.torch
import torch
from torch import Tensor

from ..errors import InputError

FINENESS = 10.0
"""Steps of the grid to one root mean square of a row. Twice as many cost one more bit a weight."""
_LEAST_ROUNDED = 2048
_STEP = ":step"
_MOST_BYTES = 2**31


def packed(tensors: dict[str, Tensor], fineness: float) -> Tensor:
    """The tensors as bytes. Each row of a large matrix or kernel becomes int8 multiples of its own step."""
    if not 1 <= fineness <= 127:
        raise InputError(f"The fineness of packed weights must be from 1 to 127, not {fineness:g}.")
    parts = {}
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        if tensor.is_floating_point() and tensor.dim() > 1 and tensor.numel() >= _LEAST_ROUNDED:
            rows = tensor.float().flatten(1)
            step = torch.maximum(rows.square().mean(1).sqrt() / fineness, rows.abs().amax(1) / 126)
            parts[name + _STEP] = step = step.clamp_min(1e-20).bfloat16()
            taps = (rows / step.float()[:, None]).view(*tensor.shape[:2], -1)
            tensor = _rounded(taps).to(torch.int8).view(tensor.shape)
        parts[name] = tensor
    # This strategy ignores short repeats, which in weights are chance and cost more than they save.
    compressor = zlib.compressobj(9, memLevel=9, strategy=zlib.Z_FILTERED)
    data = compressor.compress(safetensors.torch.save(parts)) + compressor.flush()
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def _rounded(taps: Tensor) -> Tensor:
    """Whole numbers whose sums over the last axis are also the nearest whole numbers.

    Features are smooth, so a kernel's sum matters most: an error in it shifts whole regions of the output.
    """
    below = taps.floor()
    ranks = (taps - below).argsort(dim=-1, descending=True, stable=True).argsort(dim=-1)
    return below + (ranks < (taps - below).sum(-1, keepdim=True).round())


def unpacked(data: Tensor) -> dict[str, Tensor]:
    """What `packed` was given, as rounded. Raises ValueError for other bytes."""
    try:
        parts = safetensors.torch.load(zlib.decompressobj().decompress(data.numpy().tobytes(), _MOST_BYTES))
        for name in [name.removesuffix(_STEP) for name in parts if name.endswith(_STEP)]:
            rows = parts[name].flatten(1) * parts.pop(name + _STEP).float()[:, None]
            parts[name] = rows.view(parts[name].shape)
    except (zlib.error, safetensors.SafetensorError, LookupError, RuntimeError, TypeError) as error:
        raise ValueError("These are not packed weights.") from error
    return parts
