"""The two networks of the learned prior: one cleans a volume, the other finishes a view."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from .folded_unet import FoldedUnet


def _softened(x: Tensor, scale: float) -> Tensor:
    """Linear near zero, and bounded by 3 for the huge values that metal gives."""
    return 3 * functional.softsign(x * (scale / 3))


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
            _softened(uncorrected - latest, 1.5),
            2 * hidden,
        ]
        return latest + 0.5 * self.unet(channels)


class ViewRefiner(nn.Module):
    """Predicts what the prior's fill still lacks, from the measured signal and the neighbouring views."""

    def __init__(self, widths: Sequence[int] = (32, 48, 64)) -> None:
        super().__init__()
        self.unet = FoldedUnet(dimensions=2, inputs=14, widths=widths)

    def forward(self, views: Tensor) -> Tensor:
        """[batch, 3, 5, row, column] to the middle view's fill, [batch, row, column].

        Each of three neighbouring views has its fill, its projected prior, its measurement, its trace,
        and a second opinion on the fill from that view alone.
        """
        fill, model, measured, trace, guess = views.unbind(2)
        misfit, metal = _softened(fill - model, 10), _softened(measured - fill, 2)
        # Only differences across the trace matter, so each image enters as its departure from a local mean.
        detail = torch.stack([fill[:, 1], measured[:, 1], fill[:, 0] + fill[:, 2] - fill[:, 1]], dim=1)
        padded = functional.pad(detail, [2] * 4, mode="replicate")
        mean = padded.unfold(-2, 5, 1).mean(-1).unfold(-1, 5, 1).mean(-1)
        channels = [*misfit.unbind(1), *metal.unbind(1), *_softened(detail - mean, 15).unbind(1)]
        channels += [trace[:, 1], trace[:, 0] + trace[:, 2] - 2 * trace[:, 1], fill[:, 1] / 2 - 1]
        doubt = guess - fill
        channels += [_softened(doubt[:, 1], 10), _softened(doubt[:, 0] + doubt[:, 2], 5)]
        return fill[:, 1] + 0.3 * doubt[:, 1] + 0.1 * trace[:, 1] * self.unet(channels)
