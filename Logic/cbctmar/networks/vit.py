"""The ViT16-CNN baseline of Fan et al. 2023: a plain vision transformer before the same decoder."""

from collections.abc import Sequence

from torch import Tensor, nn

from .attention import PatchEmbedding, TransformerLayer, positions
from .decoder import Decoder
from .view_inpainter import ViewInpainter

PATCH = 16


class VitCnn(ViewInpainter):
    """The defaults are ViT-Base's."""

    method = "vit-cnn"

    def __init__(
        self,
        *,
        tile: int = 512,
        pixel_mm: float = 0.31,
        channels: int = 768,
        heads: int = 12,
        depth: int = 12,
        expansion: int = 4,
        decoder: Sequence[int] = (512, 256, 128, 64, 32),
        convolutions: int = 2,
        residual: bool = False,
    ) -> None:
        super().__init__(tile=tile, pixel_mm=pixel_mm, features=decoder[-1], residual=residual)
        side = tile // PATCH
        self.patches = PatchEmbedding(self.head.inputs, channels, PATCH)
        self.positions = positions(side, channels)
        layers = [
            TransformerLayer(channels, heads=heads, side=side, expansion=expansion) for _ in range(depth)
        ]
        self.encoder = nn.Sequential(*layers, nn.LayerNorm(channels))
        self.decoder = Decoder(skips=[channels], widths=decoder, convolutions=convolutions)

    def body(self, inputs: Tensor, mask: Tensor) -> Tensor:
        return self.decoder([self.encoder(self.patches(inputs) + self.positions)], mask)
