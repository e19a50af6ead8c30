"""The stacked augmentations of Agrawal et al. 2023, section II-E. The paper gives no ranges; these are ours.

Each takes a pair [2, row, column] of a view scaled to a maximum of 1 and its label.
"""

from collections.abc import Callable

import numpy as np
import torch
from kornia.geometry import transform
from scipy import ndimage
from torch import Tensor

CHANCE = 0.2
Augmentation = Callable[[Tensor, np.random.Generator], Tensor]


def augmented(pair: Tensor, rng: np.random.Generator) -> Tensor:
    """Apply each of `AUGMENTATIONS` with a chance of `CHANCE`. The label stays 0 or 1."""
    for augment in AUGMENTATIONS:
        if rng.random() < CHANCE:
            pair = augment(pair, rng)
    return torch.stack([pair[0], (pair[1] >= 0.5).float()])


def flip_horizontally(pair: Tensor, rng: np.random.Generator) -> Tensor:
    return pair.flip(2)


def flip_vertically(pair: Tensor, rng: np.random.Generator) -> Tensor:
    return pair.flip(1)


def shift(pair: Tensor, rng: np.random.Generator) -> Tensor:
    pixels = rng.uniform(-0.1, 0.1, (1, 2)) * (pair.shape[2], pair.shape[1])
    return transform.translate(pair[None], torch.tensor(pixels).float(), padding_mode="reflection")[0]


def rescale(pair: Tensor, rng: np.random.Generator) -> Tensor:
    return transform.scale(pair[None], torch.full((1, 2), rng.uniform(0.8, 1.2)), padding_mode="reflection")[
        0
    ]


def rotate(pair: Tensor, rng: np.random.Generator) -> Tensor:
    return transform.rotate(pair[None], torch.tensor([rng.uniform(-45, 45)]), padding_mode="reflection")[0]


def add_noise(pair: Tensor, rng: np.random.Generator) -> Tensor:
    return torch.stack([pair[0] + rng.uniform(0, 0.02) * _normal(pair[0].shape, rng), pair[1]])


def multiply_noise(pair: Tensor, rng: np.random.Generator) -> Tensor:
    return torch.stack([pair[0] * (1 + rng.uniform(0, 0.05) * _normal(pair[0].shape, rng)), pair[1]])


def deform(pair: Tensor, rng: np.random.Generator) -> Tensor:
    """A smooth displacement of about 1.5 % of the view."""
    field = transform.resize(
        0.03 * _normal((1, 2, 5, 5), rng), tuple(pair.shape[1:]), interpolation="bicubic"
    )
    return transform.elastic_transform2d(pair[None], field, (3, 3), (1.0, 1.0), padding_mode="reflection")[0]


def drop_mask(pair: Tensor, rng: np.random.Generator) -> Tensor:
    """Blank one connected piece of metal, in the view and in the label."""
    pieces, count = ndimage.label(pair[1].numpy() >= 0.5)
    return pair * torch.from_numpy(pieces != 1 + rng.integers(count)) if count else pair


def _normal(shape: tuple[int, ...], rng: np.random.Generator) -> Tensor:
    return torch.from_numpy(rng.standard_normal(shape, np.float32))


AUGMENTATIONS: tuple[Augmentation, ...] = (
    *(flip_horizontally, flip_vertically, shift, rescale, rotate),
    *(add_noise, multiply_noise, deform, drop_mask),
)
