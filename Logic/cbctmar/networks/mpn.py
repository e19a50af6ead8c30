"""The mask pyramid network of Liao et al. 2019, with plain or gated convolutions."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from .decoder import with_mask
from .view_inpainter import ViewInpainter


class Resampling(nn.Module):
    """A 4 x 4 convolution of stride 2, down or up. Gated, it also learns how much of each output to pass."""

    def __init__(self, inputs: int, outputs: int, *, up: bool, gated: bool) -> None:
        super().__init__()
        self.gated = gated
        kind = nn.ConvTranspose2d if up else nn.Conv2d
        self.convolution = kind(inputs, 2 * outputs if gated else outputs, 4, stride=2, padding=1)
        nn.init.kaiming_normal_(self.convolution.weight, 0.2, mode="fan_out" if up else "fan_in")

    def forward(self, x: Tensor) -> Tensor:
        x = self.convolution(x)
        if not self.gated:
            return functional.leaky_relu(x, 0.2)
        features, gates = x.chunk(2, dim=1)
        return functional.leaky_relu(features, 0.2) * gates.sigmoid()


class MaskPyramidNetwork(ViewInpainter):
    """A U shape whose encoder is given the pooled mask at each level.

    Each of `encoder` halves the side and each of `decoder` doubles it.
    """

    def __init__(
        self,
        *,
        tile: int = 512,
        pixel_mm: float = 0.31,
        encoder: Sequence[int] = (64, 128, 256, 512, 512),
        decoder: Sequence[int] = (512, 256, 128, 64, 32),
        gated: bool = False,
        residual: bool = False,
    ) -> None:
        super().__init__(tile=tile, pixel_mm=pixel_mm, features=decoder[-1], residual=residual)
        self.method = "mpn-gated" if gated else "mpn"
        self.encoder = nn.ModuleList(
            Resampling(a + 1, b, up=False, gated=gated) for a, b in pairwise([self.head.inputs, *encoder])
        )
        self.decoder = nn.ModuleList(
            Resampling(below + skip + 1, width, up=True, gated=gated)
            for below, skip, width in zip([0, *decoder], encoder[::-1], decoder, strict=False)
        )

    def body(self, inputs: Tensor, mask: Tensor) -> Tensor:
        skips = [inputs]
        for block in self.encoder:
            skips.append(block(with_mask(skips[-1:], mask)))
        below: list[Tensor] = []
        for block in self.decoder:
            below = [block(with_mask([*below, skips.pop()], mask))]
        return below[0]
