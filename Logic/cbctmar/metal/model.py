"""`Metal`: what the metal adds to the anatomy's attenuation, and what that adds to the views."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..boxes import bounding_box
from ..grid import Grid
from ..resampling import coarser
from ..tomography.operator import Box
from . import tuning
from .curve import Curve
from .neighbours import blurred, labelled, local_max, thick_parts, touching
from .subsets import Subset

_BLOCK = 8
"""Voxels. Objects in blocks that touch share a piece."""


@dataclass(frozen=True, eq=False)
class Piece:
    """A box of voxels. `mu` is per mm, and only the `free` voxels can hold any.

    A `far` piece lies outside the field of view, where few views see it: it tells where shadows fall, but
    not how dense the metal is.
    """

    grid: Grid
    mu: Tensor
    free: Tensor
    far: bool = False

    def solid(self, least: Tensor | float) -> Tensor:
        """The voxels above `least` that are mostly metal."""
        beside = local_max(self.mu)
        solid = (self.mu > least) & (self.mu > tuning.SURFACE * beside)
        return touching(solid, self.mu > tuning.SURFACE * local_max(beside, tuning.HALO_VOXELS - 1))

    def like_metal(self, water: float) -> Tensor:
        """The voxels in or beside what is dense, or as thin as a wire, once the noise is smoothed away."""
        smooth = blurred(self.mu / water)
        if self.far:
            return local_max(smooth > tuning.FAR_FAINTEST)
        least = max(tuning.FAINTEST, tuning.WIRE_MM2 / self.grid.spacing[0] ** 2)
        wire = (smooth > least) & (blurred(smooth, tuning.WIRE_BLURS) < tuning.WIRE_SHARE * smooth)
        core = (smooth > tuning.DENSE) | wire
        return local_max(core) | (local_max(core, 3) & (smooth > tuning.SKIRT * local_max(smooth, 3)))

    def bulk(self, water: float) -> Tensor:
        """The voxels inside thick metal, which the fit leaves dim and uneven."""
        smooth = blurred(self.mu) > tuning.BULK_FAINTEST * water
        return thick_parts(~local_max(~smooth), tuning.BULK_MM / self.grid.spacing[0])

    def split(self) -> list[Piece]:
        """Smaller boxes round the free voxels, so that no time goes into the space between implants."""
        padding = [amount for side in self.free.shape[::-1] for amount in (0, -side % _BLOCK)]
        labels, boxes = labelled(coarser(functional.pad(self.free, padding), [_BLOCK] * 3) > 0)
        pieces = []
        for number, blocks in enumerate(boxes, 1):
            box = tuple(slice(span.start * _BLOCK, span.stop * _BLOCK) for span in blocks)
            own, free = labels[blocks] == number, self.free[box]
            for axis, side in enumerate(free.shape):
                own = own.repeat_interleave(_BLOCK, axis).narrow(axis, 0, side)
            tight = bounding_box(free := free & own, 1) or ()
            grid = self.grid.cropped(box).cropped(tight)
            pieces.append(Piece(grid, self.mu[box][tight] * free[tight], free[tight].clone(), self.far))
        return pieces

    def on(self, grid: Grid) -> Piece:
        """The same attenuation on other voxels, each of which gets the mean over its volume."""
        parts = np.maximum(np.rint(np.divide(grid.spacing, self.grid.spacing)), 1).astype(int)
        fine = Grid.of(size=grid.size * parts, voxel=grid.spacing / parts, center=grid.center)
        mu = self.mu
        for axis, places in enumerate(fine.axes()[::-1]):
            index = (places.ravel() - self.grid.origin[2 - axis]) / self.grid.spacing[2 - axis]
            weights = np.maximum(1 - np.abs(index.round(3)[:, None] - np.arange(mu.shape[axis])), 0)
            weights = weights.reshape(grid.shape[axis], -1, mu.shape[axis]).mean(1, dtype=np.float32)
            mu = (mu.movedim(axis, -1) @ torch.from_numpy(weights.T).to(mu.device)).movedim(-1, axis)
        mu = mu.contiguous()
        return Piece(grid, mu, local_max(mu > 0), self.far)


@dataclass(frozen=True, eq=False)
class Metal:
    """The pieces add up. With none, there is no metal. `drawn` is the shape that the network saw."""

    pieces: Sequence[Piece] = ()
    curve: Curve = Curve()  # noqa: RUF009
    drawn: Sequence[Piece] = ()

    @property
    def grids(self) -> list[Grid]:
        return [piece.grid for piece in self.pieces]

    def shadow(self, subset: Subset) -> Tensor:
        """The metal's line integrals in a subset's whole views, before hardening and scatter."""
        return subset.projected([piece.mu for piece in self.pieces], self.grids)

    def within(self, grid: Grid) -> Iterator[tuple[Piece, Box]]:
        """Each piece in the field of view on the voxels of a grid, and which voxels those are."""
        for piece in self.pieces:
            if not piece.far and (box := grid.box_of(piece.grid)):
                yield piece.on(grid.cropped(box)), box

    def share(self, grid: Grid, device: torch.device) -> Tensor:
        """Roughly the share of each voxel that is metal."""
        share = torch.zeros(grid.shape, device=device)
        for piece, box in self.within(grid):
            share[box] += piece.mu / (0.8 * local_max(piece.mu, 2) + 1e-6)
        return share.clamp_(max=1)
