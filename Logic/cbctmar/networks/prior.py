"""The networks of the learned prior: one cleans a volume, and one revises it."""

from collections.abc import Sequence

from torch import Tensor, nn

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
