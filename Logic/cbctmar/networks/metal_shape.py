"""The network that tells metal from its halo and streaks in a volume."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .folded_unet import FoldedUnet


class MetalShape(nn.Module):
    def __init__(self, widths: Sequence[int] = (24, 32, 48)) -> None:
        super().__init__()
        self.unet = FoldedUnet(dimensions=3, inputs=4, widths=widths)

    def forward(self, volumes: Tensor) -> Tensor:
        """[batch, 3, z, y, x] to the logit of each voxel's share of metal, [batch, z, y, x].

        The three are the uncorrected and the corrected volume, in units of water's attenuation, and the
        share of the views in which each voxel lies behind metal.
        """
        uncorrected, corrected, hidden = volumes.unbind(1)
        channels = [
            torch.asinh(uncorrected / 2),
            (uncorrected - corrected).clamp(-2, 3) / 2,
            hidden,
            (10 * hidden - 9).clamp(min=0),
        ]
        return 4 * self.unet(channels) - 4
