"""What the single-view inpainting networks share: their inputs, and how their features become a fill."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from .chords import BOW, DIRECTIONS, LINE, NEAR, chords

Body = Callable[[Tensor, Tensor], Tensor]


class ViewInpainter(nn.Module):
    """Fills square tiles of `tile` pixels, each about `pixel_mm` wide at the rotation axis.

    Subclasses give `body`, which takes `self.head.inputs` channels and returns `features` channels.
    """

    method: str
    """The name of the inpainter that these weights are for."""

    def __init__(self, *, tile: int, pixel_mm: float, features: int, residual: bool) -> None:
        super().__init__()
        self.tile, self.pixel_mm = tile, pixel_mm
        self.head = ResidualHead(features) if residual else DirectHead(features)

    def forward(self, views: Tensor, mask: Tensor) -> Tensor:
        """Takes line integrals [view, 1, tile, tile], interpolated in the boolean mask, and refills them."""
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
    """Adds to the interpolation a learned blend of the chords through each pixel, and a free term.

    Untrained, it adds nothing. The body's features may be coarser than the pixels.
    """

    inputs = 8
    CONTRAST = 0.03
    """A typical small difference between line integrals."""

    def __init__(self, features: int, hidden: int = 96) -> None:
        super().__init__()
        self.output = nn.Linear(hidden, 2 * len(DIRECTIONS) + 1)
        self.mlp = nn.Sequential(
            nn.Linear(features + 6 * len(DIRECTIONS) + self.inputs, hidden),
            nn.SiLU(),
            nn.Linear(hidden, hidden),
            nn.SiLU(),
        )
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, views: Tensor, mask: Tensor, body: Body) -> Tensor:
        view, row, column = mask[:, 0].nonzero(as_tuple=True)
        smooth = _box(views, 3)
        measures = torch.from_numpy(chords(smooth[:, 0].cpu().numpy(), mask[:, 0].cpu().numpy())).to(
            views.device
        )
        measures[:, LINE] -= views[view, 0, row, column, None]
        cues = torch.cat([self._squashed(measures[:, :NEAR]), measures[:, NEAR:].log() / 2 - 1], dim=1)

        down, right = torch.gradient(smooth, dim=(2, 3))
        detail = self._squashed(torch.stack([2 * down, 2 * right, 2 * (views - smooth)], dim=-1)[:, 0])
        inputs = torch.cat([detail, detail.new_zeros(*detail.shape[:3], 5)], dim=-1)
        inputs[..., 3] = torch.tanh(smooth[:, 0] / 3)
        guides = [cues[:, LINE, 0], cues[:, LINE, 1], cues[:, BOW].mean(1), torch.ones_like(cues[:, 0, 0])]
        inputs[view, row, column, 4:] = torch.stack(guides, dim=1)

        features = body(inputs.permute(0, 3, 1, 2), mask.float())
        if features.shape[-1] < views.shape[-1] // 2:
            features = functional.interpolate(features, views.shape[-1] // 2, mode="bilinear")
        side = features.shape[-1]
        factor = views.shape[-1] // side
        places = (view * side + row // factor) * side + column // factor
        context = features.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, places)
        own = torch.cat([cues.flatten(1), inputs[view, row, column]], dim=1).to(context.dtype)
        weights = self.output(self.mlp(torch.cat([context, own], dim=1))).float()
        blend = (weights[:, 1:] * measures[:, : BOW + 1].flatten(1)).sum(1) / len(DIRECTIONS)
        return views.masked_scatter(mask, views[mask] + blend + self.CONTRAST * weights[:, 0])

    def _squashed(self, differences: Tensor) -> Tensor:
        scaled = differences / self.CONTRAST
        return scaled * (1 + scaled.abs()).rsqrt() / 2


def _box(views: Tensor, size: int) -> Tensor:
    return functional.avg_pool2d(functional.pad(views, [size // 2] * 4, mode="replicate"), size, 1)
