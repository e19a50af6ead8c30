"""The networks of `correct-volume`. Slices are in units of water's attenuation.

Both take `planes` [batch, 5, y, x]: the slice below, the slice itself and the slice above; 1 where the slice
holds data and 0 in its padding; and 1 or -1 where its value is clipped at the top or the bottom.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..boxes import bounding_box
from ..tomography.slice_radon import SliceRadon, radon_pair
from .slice_unet import SliceUnet, channels, grown, softened

MULTIPLE = 32
"""The sides of a slice must be multiples of this."""
_BRIGHTEST = 5.0
"""Streaks are sought in values up to this, so that scanners that clip and those that do not look alike."""
_MARGIN = 3
"""Pixels of the half-size slice by which the trace is wider than the metal."""
_FINE_PIXELS = 2.5
"""Detail in a view is what a Gaussian of this width removes."""
FAR_FREEDOM, NEAR_FREEDOM = 0.25, 6.0
"""A voxel's change may depart from the streaks by so many times their local strength: the first number
anywhere, plus the second times the square of the share of the views in which the voxel is behind metal."""


def _encoded(planes: Tensor) -> list[Tensor]:
    below, here, above, known, clipped = planes.unbind(1)
    tissue = here - 1
    neighbours = [softened(other - here, 6) for other in (below, above)]
    return [softened(tissue, 0.8), softened(tissue, 12), *neighbours, known - 1, clipped]


class MetalFinder(nn.Module):
    """Tells metal from what is merely bright, by the streaks that it casts."""

    def __init__(self, widths: Sequence[int] = (16, 32, 48, 64, 96)) -> None:
        super().__init__()
        self.unet = SliceUnet(inputs=6, outputs=2, widths=widths)

    def forward(self, planes: Tensor) -> Tensor:
        """Two logits [batch, 2, y, x]: that a voxel is metal, and that the slice's streaks come from there.

        The second also points to metal in the padding or in a nearby slice.
        """
        return 4 * self.unet(channels(*_encoded(planes)))[0] - 6


class StreakEstimator(nn.Module):
    """Estimates what metal has added to a slice, as the back-projection of an error in the metal's trace."""

    def __init__(
        self,
        widths: Sequence[int] = (32, 64, 80, 112, 128),
        view_widths: Sequence[int] = (32, 48, 64),
        last_widths: Sequence[int] = (16, 32),
    ) -> None:
        super().__init__()
        self.in_slice = SliceUnet(inputs=8, context=6, outputs=5, widths=widths)
        self.in_views = SliceUnet(inputs=3, context=3, outputs=4, widths=view_widths, block=4)
        self.last = SliceUnet(inputs=4, context=widths[0], outputs=1, widths=last_widths)

    def forward(self, planes: Tensor, metal: Tensor, sources: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The artifact, the part of it that is streaks through `sources`, and a first guess, for training.

        `metal` [batch, y, x] is 1 in the slice's own metal. `sources` is half as large. It is 1 there too,
        and falls towards 0 over metal in slices that lie further and further away.
        """
        fine, coarse = radon_pair((planes.shape[2], planes.shape[3]), planes.device)
        here, known, clipped = planes[:, 1].clamp(max=_BRIGHTEST), planes[:, 3], planes[:, 4]
        tissue = known * (1 - metal)
        with torch.no_grad():
            trace, path, hidden, plain, change, clues = _physics(here, metal, sources, coarse)

        detail = here - _doubled(plain)
        answers, features = self.in_slice(channels(*_encoded(planes), metal, softened(detail, 8)), clues)
        guess = _widened(answers[:, 0], 0.05) + 0.25 * answers[:, 1] * detail
        guess = (guess + (0.3 + 0.5 * answers[:, 4]) * _doubled(change)) * tissue
        doubt = (_widened(answers[:, 2], 0.05) + (0.25 * answers[:, 3] + 0.5) * detail) * tissue

        streaks = fine.fbp(self._error_in_trace(guess, doubt, trace, path, fine))

        left = here - streaks - 1
        inputs = softened(streaks, 8), softened(guess - streaks, 20), softened(left, 12), softened(left, 1)
        free = _widened(self.last(channels(*inputs), features)[0][:, 0], 0.05)
        # A clipped value has lost part of its streak, so there the whole streak may be set aside.
        bound = _doubled(_strength(streaks) * (FAR_FREEDOM + NEAR_FREEDOM * hidden**2))
        bound = bound + (clipped * streaks).abs() + 1e-9
        return (streaks + bound * torch.tanh(free / bound.clamp(min=1e-3))) * tissue, streaks, guess

    def _error_in_trace(
        self, guess: Tensor, doubt: Tensor, trace: Tensor, path: Tensor, radon: SliceRadon
    ) -> Tensor:
        """Along a whole ray a streak adds up, and noise and anatomy do not."""
        span, offsets = self._offsets_in_use(trace), radon.shape[1]
        sharp = 1 - torch.exp(-2 * (torch.pi * _FINE_PIXELS * radon.frequency) ** 2)
        guessed, doubted = radon.spectra(guess), radon.spectra(doubt)
        whole, detail, more = (
            radon.views(spectra)[..., 2 * span.start : 2 * span.stop]
            for spectra in (guessed, guessed * sharp, doubted * sharp.sqrt())
        )
        trace, path = trace[..., span], path[..., span]
        context = functional.avg_pool2d(channels(trace, softened(path, 1), softened(path, 0.1)), 2)
        inputs = channels(softened(whole, 0.15), softened(detail, 1), softened(more, 1))
        gains = self.in_views(inputs, context)[0]
        error = whole + 0.25 * (gains[:, 0] * whole + gains[:, 1] * detail + (gains[:, 2] + 0.4) * more)
        error = (error + _widened(gains[:, 3], 0.2)) * _doubled(trace)
        return functional.pad(error, (2 * span.start, offsets - 2 * span.stop))

    def _offsets_in_use(self, trace: Tensor) -> slice:
        """A round number of the half-size offsets that holds the trace; in training, all of them."""
        count = trace.shape[-1]
        box = None if self.training else bounding_box(trace.amax((0, 1)) > 0, 8)
        if not box:
            return slice(0, count)
        start = box[0].start // 8 * 8
        length = min(-(-(box[0].stop - start) // 32) * 32, count)
        return slice(min(start, count - length), min(start + length, count))


class VolumeCorrector(nn.Module):
    """The two networks, which are trained and stored together."""

    def __init__(self, finder: dict | None = None, estimator: dict | None = None) -> None:
        super().__init__()
        self.finder, self.estimator = MetalFinder(**finder or {}), StreakEstimator(**estimator or {})


def _physics(here: Tensor, metal: Tensor, sources: Tensor, radon: SliceRadon) -> tuple[Tensor, ...]:
    """What geometry alone says, at half size.

    These are the trace of the sources; the path through the slice's metal; the share of the views in which
    each voxel is behind that metal; the slice after NMAR, and what that removes; and the first network's
    context.
    """
    small, share = (functional.avg_pool2d(image, 2) for image in (here.lerp(here.new_ones(()), metal), metal))
    wide = grown(sources > 0, _MARGIN).float()
    smooth = torch.exp(-2 * (0.9 * torch.pi * radon.frequency) ** 2)  # so that a mask's edge does not ring
    path, reach = (radon.views(radon.spectra(mask) * smooth).clamp(min=0) for mask in (share, wide))
    trace = (reach / 2 - 0.25).clamp(0, 1)
    behind = (path > 0.03 + 0.003 * path.amax(-1, keepdim=True)).float()

    views = radon.views(radon.spectra(small))
    rest = views - radon.views(radon.spectra(_prior(small - _bridged(views, behind > 0, radon))))
    change = _bridged(rest, behind > 0, radon)
    hardening = radon.fbp(path**2 / (path + path.amax((1, 2), keepdim=True) + 1))
    hidden = radon.mean_back(torch.maximum(behind, trace / 2)).clamp(0, 1)
    plain = small - change
    clues = channels(
        softened(plain - 1, 4), softened(change, 8), softened(hardening, 20), 3 * hidden, sources, wide
    )
    return trace, 2 * path, hidden, plain, change, clues


def _prior(slices: Tensor) -> Tensor:
    """Air and soft tissue made even, with lung and bone as they are."""
    smooth = functional.avg_pool2d(slices, 3, 1, 1)
    return torch.where((smooth > 0.5) & (smooth < 1.3), 1, slices * (smooth > 0.1))


def _bridged(views: Tensor, holes: Tensor, radon: SliceRadon) -> Tensor:
    """What the slices lose when straight lines are drawn across the holes in their views."""
    last = views.shape[-1] - 1
    places = torch.arange(last + 1, device=views.device)
    left = (places * ~holes).cummax(-1)[0]
    right = last - (places * ~holes.flip(-1)).cummax(-1)[0].flip(-1)
    share = (places - left) / (right - left).clamp(min=1)
    return radon.fbp(views - views.gather(-1, left).lerp(views.gather(-1, right), share))


def _strength(streaks: Tensor) -> Tensor:
    """The mean size of the streaks over 10 x 10 pixels, at half size."""
    return functional.avg_pool2d(functional.avg_pool2d(streaks.abs(), 2), 5, 1, 2)


def _doubled(images: Tensor) -> Tensor:
    return functional.interpolate(images[:, None], scale_factor=2, mode="bilinear")[:, 0]


def _widened(answer: Tensor, scale: float) -> Tensor:
    """Finely graded near zero for faint streaks, and quadratic beyond for severe ones."""
    return answer * (scale + scale * answer.abs())
