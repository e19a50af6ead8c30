"""Fitting the metal to measured minus filled: weighted least squares, with no negative attenuation."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle

import torch
from torch import Tensor

from ..runtime.progress import Progress, silent, tracked
from . import tuning
from .curve import Curve
from .model import Metal, Piece
from .neighbours import blurred, labelled, local_max, ramp
from .subsets import Subset


def fitted(
    metal: Metal, subsets: Sequence[Subset], water: float, rounds: Sequence[int], progress: Progress = silent
) -> Metal:
    """Each round fits the curve, then the alloys, and then the voxels in so many steps."""
    turns = cycle(subsets)
    for done, steps in enumerate(tracked(rounds, "Fitting the metal", progress), 1):
        if metal.pieces:
            metal = _with_curve(metal, subsets[0])
            metal = _with_alloys(metal, turns, water)
            metal = _with_voxels(metal, turns, steps, water)
            metal = _trimmed(metal, water, metal_only=done == len(rounds))
    return metal


def _with_curve(metal: Metal, subset: Subset) -> Metal:
    shadow = metal.shadow(subset).take(subset.index)
    curve, scale = metal.curve.fitted(shadow, subset.rays, float(subset.means[0]))
    return replace(metal, pieces=[replace(piece, mu=piece.mu * scale) for piece in metal.pieces], curve=curve)


def _with_alloys(metal: Metal, turns: Iterator[Subset], water: float) -> Metal:
    """Scale each connected object as a whole. The inside of an opaque one then follows its surface."""
    labels = [labelled(piece.mu > water)[0].flatten().long() for piece in metal.pieces]
    for _ in range(tuning.LEVEL_STEPS):
        subset = next(turns)
        shadow = metal.shadow(subset)
        pull, weight = _pull(metal.curve, shadow, subset)
        gradients, bounds = (subset.back(views, metal.grids) for views in (pull, weight * shadow))
        pieces = []
        for piece, label, *both in zip(metal.pieces, labels, gradients, bounds, strict=True):
            gradient, bound = (label.bincount((piece.mu * each).flatten()) for each in both)
            factor = (1 - gradient / bound.clamp(min=1e-9)).clamp(0.3, 3).float()
            pieces.append(replace(piece, mu=piece.mu * factor[label].view_as(piece.mu)))
        metal = replace(metal, pieces=pieces)
    return metal


def _with_voxels(metal: Metal, turns: Iterator[Subset], steps: int, water: float) -> Metal:
    """Steps of SIRT with Nesterov's momentum, each on the next subset of the views.

    A ray's misfit goes mostly to the metal that already lies on it, so that little haze is spread.
    """
    subset, grids = next(turns), metal.grids
    steel = tuning.STEEL * water
    shares = [p.free * (tuning.ELSEWHERE + blurred(p.mu / steel).clamp_(max=1)) for p in metal.pieces]
    weight = _pull(metal.curve, metal.shadow(subset), subset)[1] + tuning.DAMPING
    bounds = subset.back(weight * subset.projected(shares, grids), grids)
    rates = [share * (bound > 0) / (bound + 1e-9) for share, bound in zip(shares, bounds, strict=True)]
    # Those rates hold only while opaque rays stay opaque, so no step may be large.
    limits = [tuning.LARGEST_STEP * local_max(p.mu, 2).clamp_(min=steel) for p in metal.pieces]
    now = ahead = mean = [piece.mu for piece in metal.pieces]
    for step in range(steps):
        subset = next(turns)
        gradients = subset.back(_pull(metal.curve, subset.projected(ahead, grids), subset)[0], grids)
        moves = (g.mul_(r).clamp_(-most, most) for g, r, most in zip(gradients, rates, limits, strict=True))
        new = [(mu - move).clamp_(min=0) for mu, move in zip(ahead, moves, strict=True)]
        now, ahead = new, [a.lerp(b, 1 + step / (step + 3)) for a, b in zip(now, new, strict=True)]
        # Each step follows its own views' noise, so the result is the mean of the later half.
        mean = [old.lerp(mu, 1 / max(step + 1 - steps // 2, 1)) for old, mu in zip(mean, now, strict=True)]
    return replace(metal, pieces=[replace(p, mu=mu) for p, mu in zip(metal.pieces, mean, strict=True)])


def _pull(curve: Curve, shadow: Tensor, subset: Subset) -> tuple[Tensor, Tensor]:
    """Whole views of the misfit's gradient and of its curvature. Outside the trace, no metal is wanted."""
    rays = subset.rays
    model, implied = curve(shadow.take(subset.index), rays), curve(curve.inverse(rays), rays)
    slope = torch.maximum(model.slope, implied.slope)
    counts = torch.maximum(
        ramp(model.clear, *tuning.MODEL_CLEAR), ramp(implied.clear, *tuning.MEASURED_CLEAR)
    )
    weight = counts * slope * (1 + tuning.EDGE_SLOPE**2) / (slope**2 + tuning.EDGE_SLOPE**2)
    pull = shadow.clamp(max=tuning.OUTSIDE).put_(subset.index, weight * (model.added - rays.added))
    return pull, subset.stack(weight * slope, 1.0)


def _trimmed(metal: Metal, water: float, *, metal_only: bool) -> Metal:
    """Drop the haze round what the fit has found, and if asked the bone and the plastic that it has taken up.

    Those stay until the last round, or their shadows would be heaped onto the voxels that are left.
    """
    pieces: list[Piece] = []
    for piece in metal.pieces:
        kept = piece.mu > 0 if piece.far else piece.solid(tuning.FAINTEST * water)
        if metal_only:
            kept &= piece.like_metal(water)
        rimmed = local_max(kept) & piece.free
        pieces += replace(piece, mu=piece.mu * rimmed, free=local_max(rimmed) & piece.free).split()
    return replace(metal, pieces=pieces)
