"""What the single-view inpainting networks share: their inputs, and how their features become a fill."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from .chords import CONTRAST

Body = Callable[[Tensor, Tensor], Tensor]


class ViewInpainter(nn.Module):
    """Fills square tiles of `tile` pixels, each about `pixel_mm` wide at the rotation axis.

    Subclasses give `body`, which takes `self.head.inputs` channels and returns `features` channels.
    """

    method: str
    """The name of the inpainter that these weights are for."""

    def __init__(self, *, tile: int, pixel_mm: float, features: int, residual: bool) -> None:
        super().__init__()
        self.tile, self.pixel_mm, self.residual = tile, pixel_mm, residual
        self.head = ResidualHead(features) if residual else DirectHead(features)

    def forward(self, views: Tensor, mask: Tensor) -> Tensor:
        """Refill line integrals [view, 1, tile, tile] that are roughly filled in the boolean mask."""
        return self.head(views, mask, self.body)

    def body(self, inputs: Tensor, mask: Tensor) -> Tensor:
        raise NotImplementedError


class DirectHead(nn.Module):
    """As in the paper: the view with the trace blanked goes in, and the fill comes out of a ReLU."""

    inputs = 1
    WINDOW = 5.0
    """The line integral that is scaled to 1."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.output = nn.Conv2d(features, 1, 3, padding=1)
        assert self.output.bias is not None
        nn.init.constant_(self.output.bias, 0.5)  # Start on the live side of the ReLU.

    def forward(self, views: Tensor, mask: Tensor, body: Body) -> Tensor:
        features = body(views.masked_fill(mask, 0) / self.WINDOW, mask.float())
        with torch.autocast(views.device.type, enabled=False):  # bfloat16 would leave steps of 0.4 %.
            return torch.where(mask, self.WINDOW * self.output(features.float()).relu(), views)


class ResidualHead(nn.Module):
    """The filled view's gradients, its level and the mask go in, and a correction comes out.

    Untrained, it corrects nothing. The body's features are at a quarter of the tile's size.
    """

    inputs = 4

    def __init__(self, features: int) -> None:
        super().__init__()
        self.output = nn.Conv2d(features, 4, 3, padding=1)
        for parameter in self.output.parameters():
            nn.init.zeros_(parameter)

    def forward(self, views: Tensor, mask: Tensor, body: Body) -> Tensor:
        slopes = [slope / CONTRAST for slope in torch.gradient(views[:, 0], dim=(1, 2))]
        squashed = [slope * (1 + slope.abs()).rsqrt() for slope in slopes]
        inputs = torch.stack([*squashed, torch.tanh(views[:, 0] / 3), mask[:, 0]], dim=3).permute(0, 3, 1, 2)
        coarse = functional.pixel_shuffle(self.output(body(inputs, mask.float())).float(), 2)
        return views + mask * 2 * CONTRAST * functional.interpolate(coarse, scale_factor=2, mode="bilinear")
