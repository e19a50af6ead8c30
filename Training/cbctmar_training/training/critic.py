"""The least-squares patch discriminator of Liao et al. 2019, which counts only patches that touch metal."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional


class PatchCritic(nn.Sequential):
    """Views [view, 1, row, column] to one score for each patch of 8 x 8 pixels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        for inputs, outputs in pairwise([1, channels, 2 * channels, 4 * channels]):
            self.extend([nn.Conv2d(inputs, outputs, 4, stride=2, padding=1), nn.LeakyReLU(0.2)])
        self.append(nn.Conv2d(4 * channels, 1, 3, padding=1))


def least_squares(scores: Tensor, target: float, mask: Tensor) -> Tensor:
    """The mean squared distance from `target` of the patches that touch the mask."""
    touching = functional.adaptive_max_pool2d(mask.float(), list(scores.shape[2:]))
    return masked_mean((scores.float() - target).square(), touching)


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean over the views of each one's mean in its mask. An empty mask counts as zero."""
    return ((values * mask).sum((1, 2, 3)) / mask.sum((1, 2, 3)).clamp_min(1)).mean()
