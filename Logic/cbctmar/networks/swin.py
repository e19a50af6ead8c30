"""The hybrid Swin-CNN of Fan et al. 2023, section 2.1, with its two metal-conscious embeddings."""

from collections.abc import Sequence
from itertools import cycle, islice

from torch import Tensor, nn
from torch.nn import functional

from .attention import Attention, PatchEmbedding, TransformerLayer, from_windows, positions, to_windows
from .decoder import Decoder
from .view_inpainter import ViewInpainter

PATCH = 4


class SelfEmbedding(nn.Module):
    """The mask's own patches."""

    def __init__(self, channels: int, patch: int) -> None:
        super().__init__()
        self.patches = PatchEmbedding(1, channels, patch)

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        return self.patches(mask)


class NeighbourhoodEmbedding(nn.Module):
    """Equation 2: a patch with metal attends to the image's patches in its window. The others get zero."""

    def __init__(self, inputs: int, channels: int, patch: int, *, heads: int, window: int) -> None:
        super().__init__()
        self.patch, self.window = patch, window
        self.patches = PatchEmbedding(inputs, channels, patch)
        self.positions = positions(window, channels)
        self.attention = Attention(channels, heads)

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        tokens = self.patches(image)
        windows = to_windows(tokens, self.window) + self.positions.flatten(1, 2)
        attended = from_windows(self.attention(windows), self.window, tokens.shape[1])
        # Each row of the metal attention matrix is all ones or all zeros, so it can act on the result.
        return attended * functional.max_pool2d(mask, self.patch).permute(0, 2, 3, 1)


class PatchMerging(nn.Module):
    """Half the grid's side and twice the channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduction = nn.Sequential(
            nn.LayerNorm(4 * channels), nn.Linear(4 * channels, 2 * channels, bias=False)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        views, side = tokens.shape[:2]
        return self.reduction(to_windows(tokens, 2).reshape(views, side // 2, side // 2, -1))


class SwinCnn(ViewInpainter):
    """The defaults are the paper's. `embedding` is "none", "self" or "neighbourhood"."""

    def __init__(
        self,
        *,
        tile: int = 512,
        pixel_mm: float = 0.31,
        channels: int = 128,
        heads: int = 8,
        depths: Sequence[int] = (2, 4, 6),
        window: int = 8,
        expansion: int = 4,
        embedding: str = "none",
        embedding_window: int = 16,
        decoder: Sequence[int] = (512, 256, 128, 64, 32),
        convolutions: int = 2,
        residual: bool = False,
    ) -> None:
        super().__init__(tile=tile, pixel_mm=pixel_mm, features=decoder[-1], residual=residual)
        self.method = {"none": "swin", "self": "swin-se", "neighbourhood": "swin-ne"}[embedding]
        self.patches = PatchEmbedding(self.head.inputs, channels, PATCH)
        self.positions = positions(tile // PATCH, channels)
        self.mergings, self.embeddings, self.stages = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for stage, depth in enumerate(depths):
            width, count, patch = channels << stage, heads << stage, PATCH << stage
            side = tile // patch
            self.mergings.append(PatchMerging(width // 2) if stage else nn.Identity())
            if embedding == "self":
                self.embeddings.append(SelfEmbedding(width, patch))
            elif embedding == "neighbourhood":
                reach = min(embedding_window, side)
                self.embeddings.append(
                    NeighbourhoodEmbedding(self.head.inputs, width, patch, heads=count, window=reach)
                )
            layers = [
                TransformerLayer(
                    width, heads=count, side=side, expansion=expansion, window=window, shift=shift
                )
                for shift in islice(cycle((0, window // 2)), depth)
            ]
            self.stages.append(nn.Sequential(*layers))
        skips = [channels << stage for stage in reversed(range(len(depths)))]
        self.decoder = Decoder(skips=skips, widths=decoder, convolutions=convolutions)

    def body(self, inputs: Tensor, mask: Tensor) -> Tensor:
        tokens = self.patches(inputs) + self.positions
        skips = []
        for stage, (merge, layers) in enumerate(zip(self.mergings, self.stages, strict=True)):
            tokens = merge(tokens)
            if self.embeddings:
                tokens = tokens + self.embeddings[stage](inputs, mask)
            tokens = layers(tokens)
            skips.append(tokens)
        return self.decoder(skips[::-1], mask)
