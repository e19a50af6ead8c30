"""The CNN decoder behind the transformer encoders."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional


def with_mask(features: Sequence[Tensor], mask: Tensor) -> Tensor:
    """Join the features and the mask, max-pooled to their size: one level of a mask pyramid."""
    pooled = functional.max_pool2d(mask, mask.shape[-1] // features[0].shape[-1]).to(features[0].dtype)
    return torch.cat([x.permute(0, 2, 3, 1) for x in (*features, pooled)], dim=3).permute(0, 3, 1, 2)


class Decoder(nn.Module):
    """One block for each of `widths`, from the coarsest level on, each twice as fine as the last.

    `skips` are the channels of the encoder's outputs, coarsest first. Each passes a convolution of its own.
    """

    def __init__(self, *, skips: Sequence[int], widths: Sequence[int], convolutions: int) -> None:
        super().__init__()
        self.adapters = nn.ModuleList(
            nn.Conv2d(skip, width, 1) for skip, width in zip(skips, widths, strict=False)
        )
        self.blocks = nn.ModuleList()
        for level, width in enumerate(widths):
            inputs = 1 + (widths[level - 1] if level else 0) + (width if level < len(skips) else 0)
            layers: list[nn.Module] = []
            for number in range(convolutions):
                layers += [nn.Conv2d(width if number else inputs, width, 3, padding=1), nn.LeakyReLU(0.2)]
            self.blocks.append(nn.Sequential(*layers))

    def forward(self, skips: Sequence[Tensor], mask: Tensor) -> Tensor:
        """`skips` are grids of tokens, [view, row, column, channel]."""
        x = None
        for level, block in enumerate(self.blocks):
            features = [] if x is None else [functional.interpolate(x, scale_factor=2)]
            if level < len(skips):
                features.append(self.adapters[level](skips[level].permute(0, 3, 1, 2)))
            x = block(with_mask(features, mask))
        assert x is not None
        return x
