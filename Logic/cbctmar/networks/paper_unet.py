"""The U-Net of Agrawal, Hietanen and Särkkä 2023 (arXiv:2208.08288), section II-D."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


def scaled_by_maximum(views: Tensor) -> Tensor:
    """Each of [view, 1, row, column] over its own maximum, as section II-E normalises."""
    return views / views.amax(dim=(-2, -1), keepdim=True).clamp_min(1e-6)


class PaperUnet(nn.Module):
    """Line integrals [view, 1, row, column] of any size to the logits of metal, in the same shape."""

    def __init__(self, *, channels: int = 16, depth: int = 4) -> None:
        super().__init__()
        widths = [channels * 2**level for level in range(depth + 1)]
        self.encoder = nn.ModuleList(_two_convolutions(a, b) for a, b in pairwise([1, *widths]))
        self.narrowing = nn.ModuleList(nn.Conv2d(2 * width, width, 3, padding=1) for width in widths[-2::-1])
        self.decoder = nn.ModuleList(_two_convolutions(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(channels, 1, 1)

    def forward(self, views: Tensor) -> Tensor:
        return self.logits(scaled_by_maximum(views))

    def metal_logits(self, views: Tensor, pixel_mm: float | None) -> Tensor:
        """As every segmenter is called. This one takes each view at its own pixel size."""
        return self(views)

    def logits(self, scaled: Tensor) -> Tensor:
        """The network proper. Training calls it, because augmentation follows the scaling."""
        rows, columns = scaled.shape[-2:]
        least = 2 ** len(self.encoder)  # The deepest normalisation needs more than one pixel.
        x = functional.pad(scaled, (0, max(least - columns, 0), 0, max(least - rows, 0)), mode="replicate")
        skips = []
        for level, block in enumerate(self.encoder):
            x = block(functional.max_pool2d(x, 2) if level else x)
            skips.append(x)
        for narrow, block, skip in zip(self.narrowing, self.decoder, skips[-2::-1], strict=True):
            x = narrow(functional.interpolate(x, scale_factor=2, mode="bilinear"))
            x = functional.pad(x, (0, skip.shape[-1] - x.shape[-1], 0, skip.shape[-2] - x.shape[-2]))
            x = block(torch.cat([skip, x], dim=1))
        return self.head(x)[..., :rows, :columns]


def _two_convolutions(inputs: int, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for width in (inputs, outputs):
        # One group a channel is instance normalisation, in a kernel that keeps channels last.
        layers += [
            nn.Conv2d(width, outputs, 3, padding=1),
            nn.ReLU(),
            nn.GroupNorm(outputs, outputs, affine=False),
        ]
    return nn.Sequential(*layers)
