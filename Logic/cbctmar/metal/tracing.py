"""The trace: the network's marks, checked and completed by the fitted metal."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..arrays import as_tensor
from ..grid import Grid
from ..inpainting.interpolation import interpolate
from ..segmentation.classical.cmar import project_mask
from ..segmentation.margin import with_margin
from . import tuning
from .model import Metal, Piece
from .neighbours import blurred
from .subsets import subsets
from .working import Views, Working


def completed(work: Working, marks: Tensor, metal: Metal) -> Tensor:
    """`marks`, of the scan's size, without those that the metal does not explain and with those that it adds.

    What stays is kept as the network drew it, so metal that moves is not eaten into.
    """
    if not metal.pieces:
        return torch.zeros_like(marks)
    views, marked = work.views, work.binned(marks)
    filled, shadow = interpolate(views.measured, with_margin(marked, 1)), torch.empty_like(views.measured)
    for subset in subsets(views, filled, marked):
        shadow[subset.which] = metal.shadow(subset)
    explained = _explained(views, (views.measured - filled) * marked, shadow)
    missed = (shadow > tuning.MISSED) & ~marked
    if missed.any():
        added = views.measured - interpolate(views.measured, with_margin(marked | missed, 1))
        missed &= added > shadow.clamp(3 * tuning.MISSED, 1) / 2
    return marks & work.enlarged_trace(explained) | work.enlarged_trace(missed)


def overruled(work: Working, trace: Tensor, metal: Metal, mask: np.ndarray, grid: Grid) -> Tensor:
    """The shadow of a user's mask, and the part of a trace that belongs to it or to metal beyond its grid."""
    pieces = []
    for piece in metal.pieces:
        if not piece.far and (box := grid.box_of(piece.grid)):
            unmarked = ~as_tensor(mask[box], piece.mu.device)
            erased = Piece(grid.cropped(box), unmarked.float(), unmarked).on(piece.grid).mu
            piece = replace(piece, mu=piece.mu * (1 - erased))
        pieces += [piece] if piece.mu.max() > tuning.FAINTEST * work.views.water else []
    shadow = project_mask(mask, grid, work.full.geometry, work.full.projector)
    return as_tensor(shadow, trace.device) | completed(work, trace, replace(metal, pieces=pieces))


def _explained(views: Views, added: Tensor, shadow: Tensor) -> Tensor:
    """Both are summed over the neighbourhood, which a moving implant's shadow does not leave."""
    side = max(round(tuning.EXPLAINED_MM / 3 / views.geometry.pixel_at_axis), 1)
    cast, seen = (
        blurred(functional.avg_pool2d(stack.clamp(0, 1), side, ceil_mode=True), 3, axes=(1, 2))
        for stack in (shadow, added)
    )
    cells = cast > tuning.EXPLAINED * seen + 1e-4
    return cells.repeat_interleave(side, 1).repeat_interleave(side, 2)[:, : added.shape[1], : added.shape[2]]
