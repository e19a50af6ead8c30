"""What the networks of `correct-volume` are scored on in training."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from cbctmar.networks.slice_unet import grown

from .storing import Dice, Stored, stored


def losses(network: Any, examples: Tensor, leniency: Tensor | float = 0.0) -> dict[str, Tensor]:
    """The parts of the loss, each a value for every slice. `leniency`, up to 1, forgives faint errors."""
    *slices, metal, near = examples.float().unbind(1)
    scene = stored(torch.stack(slices[:3]), torch.stack(slices[3:]))
    logits = network.finder(scene.planes)
    mask, sources = _as_found(scene, metal, near, logits[:, 0].detach(), leniency)
    answers = network.estimator(scene.planes, mask, sources)
    return _finding(scene, metal, near, logits) | _estimating(scene, metal, mask, sources, answers, leniency)


def _finding(scene: Stored, metal: Tensor, near: Tensor, logits: Tensor) -> dict[str, Tensor]:
    """Cross-entropy over the width of the metal, so that a seed counts beside a hip."""
    known = scene.planes[:, 3]

    def entropy(logit: Tensor, label: Tensor, weight: Tensor, least: float) -> Tensor:
        errors = functional.binary_cross_entropy_with_logits(logit, label, weight, reduction="none")
        return errors.sum((1, 2)) / (((label * weight).sum((1, 2)) + least) * 4 * least).sqrt()

    # Metal that cannot be seen is asked for only where it is close and its streaks are plain.
    plain = _mean(scene.streaks.abs(), known)[:, None, None] > 0.012
    source = grown(near > 0.45, 3).float()
    asked = source * plain * grown(known > 0, 40) + ~grown(near > 0, 9)
    doubtless = (scene.strength[:, 0, 0] > 0.3) | (near.amax((1, 2)) == 0)
    return {
        "metal": 0.7 * entropy(logits[:, 0], metal, known, 40) * (0.2 + 0.8 * doubtless),
        "sources": 0.15 * entropy(logits[:, 1], source, asked, 200),
    }


def _as_found(
    scene: Stored, metal: Tensor, near: Tensor, logit: Tensor, leniency: Tensor | float
) -> tuple[Tensor, Tensor]:
    """The metal and the sources of streaks as the search, a threshold or a user might give them."""
    dice, here, known = Dice(metal), scene.planes[:, 1], scene.planes[:, 3]
    top = here.amax((1, 2), keepdim=True)
    bright = (here >= torch.minimum(dice.between(3, 4.5), 0.97 * top)) & (top > 2.2)
    kind = dice.between()
    mask = torch.where(kind < 0.3 * (1 - leniency), logit > 0, metal > 0)
    mask = torch.where(kind > 0.85, (metal > 0) | (bright & grown(metal > 0, 5)), mask)
    mask = torch.where(kind > 0.97, grown(metal > 0, 1), mask)
    mask = mask & ~(dice.chance(0.15) & (grown(1 - metal, 1) > 0) & (here < 0.9 * top))
    # What is marked by mistake casts no streaks, and nothing must come of it.
    mistaken = (dice.chance(0.05) | (near.amax((1, 2), keepdim=True) == 0)) & (dice.between() > leniency)
    mask = (mask | (bright & mistaken)) * known
    outside = grown(near * (1 - known), 3) * (1 - known)
    return mask, functional.max_pool2d(torch.maximum(torch.maximum(near, mask), outside), 2)


def _estimating(
    scene: Stored,
    metal: Tensor,
    mask: Tensor,
    sources: Tensor,
    answers: tuple[Tensor, ...],
    leniency: Tensor | float,
) -> dict[str, Tensor]:
    """Each error is taken over the uncorrected one, so harm under faint streaks costs as much as any."""
    (artifact, streaks, guess), here, truth = answers, scene.planes[:, 1], scene.truth
    slack = 0.005 + 0.06 * leniency

    def size(error: Tensor) -> Tensor:
        return (error.square() + (slack / 5) ** 2).sqrt() - slack / 5

    scored = scene.planes[:, 3] * (1 - mask)  # Metal that the mask misses must stay too.
    before, after = (here - truth).abs(), size((here - artifact).clamp(scene.floor, scene.ceiling) - truth)
    smooth = functional.avg_pool2d(truth, 3, 1, 1)
    close = grown(metal > 0, 14)
    regions = {
        "tissue": (1.0, scored * (0.2 + (smooth > 0.5)), slack),
        "close": (0.5, scored * close * (0.3 + (smooth > 1.25)), 4 * slack),
        "edges": (
            0.5 - 0.5 * leniency,
            scored * ~close * (grown(smooth, 1) - smooth - 0.1).clamp(0, 0.4),
            slack,
        ),
    }
    parts = {
        name: weight * _mean(after, region) / (_mean(before, region) + least)
        for name, (weight, region, least) in regions.items()
    }
    body, wanted = regions["tissue"][1], scene.streaks.clamp(-3, 3)
    body = body * (sources.amax((1, 2), keepdim=True) > 0)
    early = _mean(size(guess - wanted) + size(streaks - wanted), body) / (
        _mean(wanted.abs(), body) + slack + 0.02
    )
    return parts | {"early": (0.2 + 0.6 * leniency) * early}


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum((1, 2)) / (weights.sum((1, 2)) + 1)
