"""Transformer layers on square grids of tokens, [view, row, column, channel]."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def to_windows(tokens: Tensor, window: int) -> Tensor:
    """The grid as [view * windows, window * window, channel]."""
    views, side, _, channels = tokens.shape
    blocks = tokens.reshape(views, side // window, window, side // window, window, channels)
    return blocks.transpose(2, 3).reshape(-1, window * window, channels)


def from_windows(windows: Tensor, window: int, side: int) -> Tensor:
    """The inverse of `to_windows`."""
    blocks = windows.reshape(-1, side // window, side // window, window, window, windows.shape[-1])
    return blocks.transpose(2, 3).reshape(-1, side, side, windows.shape[-1])


def positions(side: int, channels: int) -> nn.Parameter:
    """A learned vector for each place of a grid. Each channel starts as a faint wave across the grid."""
    places = torch.cartesian_prod(torch.arange(side), torch.arange(side)).view(1, side, side, 2) / side
    return nn.Parameter(0.1 * torch.sin(places @ (6 * torch.randn(2, channels)) + 6.3 * torch.rand(channels)))


class PatchEmbedding(nn.Module):
    """An image as a grid of tokens, one for each square of `patch` pixels."""

    def __init__(self, inputs: int, channels: int, patch: int) -> None:
        super().__init__()
        self.projection = nn.Conv2d(inputs, channels, patch, stride=patch)

    def forward(self, image: Tensor) -> Tensor:
        return self.projection(image).permute(0, 2, 3, 1)


class Attention(nn.Module):
    """Multi-head self-attention on [window, token, channel], with no output projection."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(channels, 3 * channels)

    def forward(self, tokens: Tensor, bias: Tensor | None = None) -> Tensor:
        """`bias` is added to the scores: [windows of one view or 1, head, token, token]."""
        query, key, value = self.qkv(tokens).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if bias is None:
            attended = functional.scaled_dot_product_attention(query, key, value)
        else:
            # On the CPU the fused kernel gives a learned bias no gradient, and its fallback is slow.
            scores = (query * query.shape[-1] ** -0.5) @ key.transpose(2, 3)
            scores = scores.unflatten(0, (-1, len(bias))) + bias.to(scores.dtype)
            attended = scores.flatten(0, 1).softmax(-1, dtype=value.dtype) @ value
        return attended.transpose(1, 2).flatten(2)


class TransformerLayer(nn.Module):
    """A pre-norm layer whose tokens attend within windows, as in Swin (Liu et al. 2021).

    With no `window`, or one that covers the grid, every token sees every other. With none there is also no
    relative position bias, as in ViT.
    """

    offsets: Tensor
    barrier: Tensor

    def __init__(
        self,
        channels: int,
        *,
        heads: int,
        side: int,
        expansion: int,
        window: int | None = None,
        shift: int = 0,
    ) -> None:
        super().__init__()
        self.window = min(window or side, side)
        self.shift = shift if self.window < side else 0
        self.attention = Attention(channels, heads)
        self.projection = nn.Linear(channels, channels)
        self.norm = nn.LayerNorm(channels)
        self.mlp = nn.Sequential(
            nn.LayerNorm(channels),
            nn.Linear(channels, expansion * channels),
            nn.GELU(),
            nn.Linear(expansion * channels, channels),
        )
        self.relative_bias = None
        if window is not None:
            span = 2 * self.window - 1
            self.relative_bias = nn.Parameter(torch.zeros(heads, span * span))
            places = (torch.arange(self.window)[:, None] * span + torch.arange(self.window)).flatten()
            self.register_buffer("offsets", places[:, None] - places + span * span // 2, persistent=False)
            self.register_buffer("barrier", _barrier(side, self.window, self.shift), persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        bias = None
        if self.relative_bias is not None:
            # The gradient of index_select is one kernel; that of plain indexing sorts.
            bias = self.relative_bias.index_select(1, self.offsets.flatten())
            bias = bias.unflatten(1, self.offsets.shape) + self.barrier
        windows = to_windows(_rolled(self.norm(tokens), -self.shift), self.window)
        attended = from_windows(self.projection(self.attention(windows, bias)), self.window, tokens.shape[1])
        tokens = tokens + _rolled(attended, self.shift)
        return tokens + self.mlp(tokens)


def _rolled(tokens: Tensor, shift: int) -> Tensor:
    return tokens.roll((shift, shift), (1, 2)) if shift else tokens


def _barrier(side: int, window: int, shift: int) -> Tensor:
    """Scores that keep apart the tokens that rolling brought together from opposite edges."""
    if not shift:
        return torch.zeros(1, 1, 1, 1)
    wrapped = (torch.arange(side) >= side - shift).float()
    regions = to_windows((2 * wrapped[:, None] + wrapped).view(1, side, side, 1), window)
    return -60.0 * (regions != regions.transpose(1, 2)).unsqueeze(1)
