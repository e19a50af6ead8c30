"""Running a 3D network over volumes of any depth."""

from collections.abc import Sequence

import torch
from torch import nn

from ..arrays import Kind, as_tensor, like
from ..runtime.progress import Progress, silent, tracked
from .runtime import inference

_VALUES_AT_ONCE = 40_000_000
_OVERLAP = 8


def run_in_slabs(network: nn.Module, volumes: Sequence[Kind], progress: Progress = silent) -> Kind:
    """The network's [z, y, x] answer for its input volumes, made in overlapping slabs along z."""
    inputs = [as_tensor(volume) for volume in volumes]
    depth = len(inputs[0])
    slabs = -(-depth // max(_VALUES_AT_ONCE // (len(inputs) * inputs[0][0].numel()), 5 * _OVERLAP))
    step = -(-depth // (slabs * _OVERLAP)) * _OVERLAP
    answer = torch.empty_like(inputs[0], dtype=torch.float32, memory_format=torch.contiguous_format)
    with inference(network) as device:
        for start in tracked(range(0, depth, step), "Running the network", progress):
            low, stop = max(start - _OVERLAP, 0), start + step
            slab = torch.stack([volume[low : stop + _OVERLAP].to(device, torch.float32) for volume in inputs])
            answer[start:stop] = network(slab[None])[0, start - low : stop - low]
    return like(answer, volumes[0])
