"""Running a 3D network over volumes of any depth."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from ..progress import Progress, silent, tracked
from .runtime import inference

_VOXELS_AT_ONCE = 8_000_000
_OVERLAP = 8


def run_in_slabs(
    network: nn.Module, volumes: Sequence[np.ndarray], progress: Progress = silent
) -> np.ndarray:
    """The network's [z, y, x] answer for its input volumes, made in overlapping slabs along z."""
    depth = len(volumes[0])
    slabs = -(-depth // max(_VOXELS_AT_ONCE // volumes[0][0].size, 5 * _OVERLAP))
    step = -(-depth // (slabs * _OVERLAP)) * _OVERLAP
    answer = np.empty(volumes[0].shape, np.float32)
    with inference(network) as device:
        for start in tracked(range(0, depth, step), "Running the network", progress):
            low, stop = max(start - _OVERLAP, 0), start + step
            slab = np.stack([volume[low : stop + _OVERLAP] for volume in volumes], dtype=np.float32)
            answer[start:stop] = (
                network(torch.from_numpy(slab)[None].to(device))[0, start - low : stop - low].cpu().numpy()
            )
    return answer
