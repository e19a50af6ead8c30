"""The networks of the learned prior: one cleans a volume, one revises it, and one finishes a view."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from .folded_unet import FoldedUnet
from .slice_unet import softened


class VolumeCleaner(nn.Module):
    """Estimates the metal-free anatomy. Volumes are in units of water's attenuation."""

    def __init__(self, widths: Sequence[int] = (32, 64, 96)) -> None:
        super().__init__()
        self.unet = FoldedUnet(dimensions=3, inputs=4, widths=widths)

    def forward(self, volumes: Tensor) -> Tensor:
        """[batch, 4, z, y, x] to [batch, z, y, x].

        The four are the best correction so far, a plainer correction, the uncorrected volume, and the share
        of the views in which each voxel lies behind metal.
        """
        latest, first, uncorrected, hidden = volumes.unbind(1)
        channels = [
            1.5 * (latest - 1),
            4 * (latest - first),
            softened(uncorrected - latest, 1.5),
            2 * hidden,
        ]
        return latest + 0.5 * self.unet(channels)


class PriorReviser(nn.Module):
    """Corrects a prior with the signal under the metal. Volumes are in units of water's attenuation."""

    def __init__(self, widths: Sequence[int] = (48, 64, 96)) -> None:
        super().__init__()
        self.unet = FoldedUnet(dimensions=3, inputs=8, widths=widths)

    def forward(self, volumes: Tensor) -> Tensor:
        """[batch, 8, z, y, x] to [batch, z, y, x].

        The eight are the prior; the reconstructions of its fill, of the change that the signal under the
        metal asks for, of the first guess and of the measured views; the share of the views in which each
        voxel lies behind metal; the part of that share which still has a signal; and the share of metal.
        """
        prior, corrected, change, guessed, uncorrected, hidden, recovered, metal = volumes.unbind(1)
        channels = [
            1.5 * (prior - 1),
            softened(corrected - prior, 8),
            softened(change, 8),
            softened(guessed - corrected, 5),
            softened(uncorrected - prior, 1.5),
            2 * hidden,
            2 * recovered,
            2 * metal,
        ]
        return prior + 0.25 * self.unet(channels)


class ViewRefiner(nn.Module):
    """Predicts what the prior's fill still lacks, from the measured signal and the neighbouring views."""

    def __init__(self, widths: Sequence[int] = (32, 48, 64), under_metal: bool = False) -> None:
        super().__init__()
        self.under_metal = under_metal
        self.unet = FoldedUnet(dimensions=2, inputs=20 if under_metal else 14, widths=widths)

    def forward(self, views: Tensor) -> Tensor:
        """[batch, 3, 7, row, column] to the middle view's fill, [batch, row, column].

        Each of three neighbouring views has its fill, its projected prior, its measurement, its trace,
        a second opinion on the fill from that view alone, and the two stacks of `under_metal.Evidence`.
        """
        fill, model, measured, trace, guess, change, trust = views.unbind(2)
        misfit, metal = softened(fill - model, 10), softened(measured - fill, 2)
        # Only differences across the trace matter, so each image enters as its departure from a local mean.
        detail = torch.stack([fill[:, 1], measured[:, 1], fill[:, 0] + fill[:, 2] - fill[:, 1]], dim=1)
        channels = [*misfit.unbind(1), *metal.unbind(1), *softened(_detail(detail), 15).unbind(1)]
        channels += [trace[:, 1], trace[:, 0] + trace[:, 2] - 2 * trace[:, 1], fill[:, 1] / 2 - 1]
        doubt = guess - fill
        channels += [softened(doubt[:, 1], 10), softened(doubt[:, 0] + doubt[:, 2], 5)]
        if not self.under_metal:
            return fill[:, 1] + 0.3 * doubt[:, 1] + 0.1 * trace[:, 1] * self.unet(channels)
        finest = _detail(torch.stack([model[:, 1], fill[:, 0] + fill[:, 2] - 2 * fill[:, 1]], dim=1))
        channels += [*softened(change, 25).unbind(1), trust[:, 1], *softened(finest, 40).unbind(1)]
        return fill[:, 1] + 0.05 * trace[:, 1] * self.unet(channels)


def _detail(images: Tensor) -> Tensor:
    """[batch, image, row, column], less the mean over 5 x 5."""
    padded = functional.pad(images, [2] * 4, mode="replicate")
    return images - padded.unfold(-2, 5, 1).mean(-1).unfold(-1, 5, 1).mean(-1)
