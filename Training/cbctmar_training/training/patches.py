"""Random blocks of a stack of volumes."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

STRIDE = 3


class Patches:
    """`stack` is [volume, z, y, x]. `chances` weighs every `STRIDE`th voxel as a block's rough centre."""

    def __init__(self, stack: np.ndarray, chances: np.ndarray, shape: tuple[int, int, int]) -> None:
        self.stack, self._shape = stack, shape
        weights = chances.ravel().astype(np.float64) + 1e-9
        drawn = np.random.default_rng(0).choice(len(weights), 500, p=weights / weights.sum())
        self._centres = STRIDE * np.transpose(np.unravel_index(drawn, chances.shape))

    def draw(self, volumes: list[int], rng: np.random.Generator, *, thickness: int = 1) -> Tensor:
        """A block of these volumes, flipped and turned about z, with slices `thickness` times as thick."""
        shape = np.multiply(self._shape, (thickness, 1, 1))
        corner = rng.choice(self._centres) - rng.uniform(0.25, 0.75, 3) * shape
        corner = np.maximum(np.minimum(corner, self.stack.shape[1:] - shape), 0).astype(int)
        box = [slice(start, start + side) for start, side in zip(corner, shape, strict=True)]
        block = torch.from_numpy(np.stack([self.stack[index][tuple(box)] for index in volumes])).float()
        missing = (shape - block.shape[1:])[::-1].tolist()
        block = functional.pad(block, [amount for side in missing for amount in (0, side)], mode="replicate")
        block = block.unflatten(1, (-1, thickness)).mean(2) if thickness > 1 else block
        block = flipped(block, (1, 2, 3), rng)
        return block.transpose(2, 3) if rng.random() < 0.5 else block


def shifted(batch: Tensor, shape: Sequence[int], rng: np.random.Generator) -> Tensor:
    """A random part of this shape from the last axes."""
    starts = rng.integers(np.subtract(batch.shape[-len(shape) :], shape) + 1).tolist()
    for axis, (start, side) in enumerate(zip(starts, shape, strict=True), -len(shape)):
        batch = batch.narrow(axis, start, side)
    return batch


def flipped(batch: Tensor, axes: Sequence[int], rng: np.random.Generator) -> Tensor:
    return batch.flip([axis for axis in axes if rng.random() < 0.5])
