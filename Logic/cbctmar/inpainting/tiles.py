"""Running a network that takes fixed tiles on views of any size, only where there is metal."""

import math
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..networks.runtime import inference
from ..networks.view_inpainter import ViewInpainter

BATCH_PIXELS = 140_000


def padded(views: Tensor, trace: Tensor, tile: int) -> tuple[Tensor, Tensor]:
    """Views [view, channel, row, column] and their trace, extended to at least one tile."""
    padding = (0, max(tile - views.shape[3], 0), 0, max(tile - views.shape[2], 0))
    return functional.pad(views, padding, mode="replicate"), functional.pad(trace, padding)


def refill(network: ViewInpainter, views: np.ndarray, trace: np.ndarray) -> None:
    """Run the network over the trace of roughly filled views [view, row, column], in place."""
    with inference(network) as device:
        images, mask = (torch.tensor(stack[:, None], device=device) for stack in (views, trace))
        correction = _correction(network, *padded(images, mask, network.tile))
        views += correction[:, 0, : views.shape[1], : views.shape[2]].cpu().numpy()


def tile_corners(trace: np.ndarray, tile: int) -> list[tuple[int, int]]:
    """The (top, left) of overlapping tiles that cover one view's trace, with some of its surroundings."""
    if not trace.any():
        return []
    corners = product(_starts(trace.max(axis=1), tile), _starts(trace.max(axis=0), tile))
    return [(top, left) for top, left in corners if trace[top : top + tile, left : left + tile].any()]


def _starts(is_hit: np.ndarray, tile: int) -> list[int]:
    hits = np.flatnonzero(is_hit)
    low, high = max(hits[0] - tile // 8, 0), min(hits[-1] + 1 + tile // 8, len(is_hit))
    if high - low <= tile:
        return [int(np.clip((low + high - tile) // 2, 0, len(is_hit) - tile))]
    count = 1 + math.ceil((high - low - tile) / (0.625 * tile))
    return np.linspace(low, high - tile, count).round().astype(int).tolist()


def _correction(network: ViewInpainter, views: Tensor, mask: Tensor) -> Tensor:
    """The tiles' corrections, each faded towards its edges."""
    tile = network.tile
    places = [
        (view, slice(None), slice(top, top + tile), slice(left, left + tile))
        for view, trace in enumerate(mask[:, 0].cpu().numpy())
        for top, left in tile_corners(trace, tile)
    ]
    fade = torch.hann_window(tile + 2, periodic=False, device=views.device)[1:-1] + 1e-3
    fade = fade[:, None] * fade
    total, weight = torch.zeros_like(views), torch.zeros_like(views)
    step = max(BATCH_PIXELS // tile**2, 1)
    for first in range(0, len(places), step):
        batch = places[first : first + step]
        tiles = torch.stack([views[place] for place in batch])
        corrections = network(tiles, torch.stack([mask[place] for place in batch])) - tiles
        for place, correction in zip(batch, corrections, strict=True):
            total[place] += fade * correction
            weight[place] += fade
    return total / weight.clamp_min(1e-12)
