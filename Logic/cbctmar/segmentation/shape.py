"""The metal's true shape in a reconstructed scan.

A threshold cannot give it: behind thick metal the detector sees little but scatter, so the volume is
nearly as bright between a plate and its screws as inside them. A network draws the surface instead.
"""

from typing import Any

import numpy as np
from scipy import ndimage
from torch import nn

from ..arrays import Array, as_numpy, library, like, on_gpu, run_beside, store
from ..boxes import bounding_box
from ..geometry import Geometry
from ..grid import Grid
from ..methods import Projector
from ..networks.slabs import run_in_slabs
from ..resampling import coarser, finer
from ..tomography.shadows import hidden_share

METAL_SHARE = 0.4
"""A voxel is metal from this share up, a little under half so that thin wires stay whole."""
_FINEST_MM, _COARSEST_MM = 0.3, 1.2
_VIEWS = 100
_CONTEXT_MM = 4.0
_SLICES_ON_GPU = 64


def metal_box(trace: Array, geometry: Geometry, grid: Grid, projector: Projector) -> tuple[slice, ...] | None:
    """The part of a grid that can hold the metal of a trace."""
    step = max(round(max(grid.size[:2]) / 128), 1)
    coarse = grid.coarser(step)
    context = round(_CONTEXT_MM / coarse.spacing[0]) + 1
    box = bounding_box(shadow(trace, geometry, coarse, projector) > 0.3, context)
    return box and tuple(
        slice(s.start * step, min(s.stop * step, n)) for s, n in zip(box, grid.shape, strict=True)
    )


def outline_views(count: int) -> slice:
    """As many of a scan's views as an outline needs."""
    return slice(None, None, max(count // _VIEWS, 1))


def shadow(trace: Array, geometry: Geometry, grid: Grid, projector: Projector) -> Any:
    """The hidden share, from the `outline_views`."""
    views = outline_views(len(trace))
    return hidden_share(trace[views], geometry[views], grid, projector)


def outline_metal(
    network: nn.Module,
    uncorrected: Array,
    corrected: Array,
    trace: Array,
    geometry: Geometry,
    grid: Grid,
    projector: Projector,
) -> tuple[tuple[slice, ...], np.ndarray]:
    """A box of the grid and the metal in it, from the volumes in HU before and after inpainting."""
    box = metal_box(trace, geometry, grid, projector)
    if box is None:
        return (slice(0, 0),) * 3, np.zeros((0, 0, 0), bool)
    part = grid.cropped(box)
    factors = np.clip(np.ceil(_FINEST_MM / np.array(grid.spacing) - 1e-6), 1, part.size).astype(int)
    size, voxel = part.size // factors, factors * grid.spacing
    coarse = Grid.of(size=size, voxel=voxel, center=part.bounds[0] + size * voxel / 2)
    steps = factors[::-1].tolist()
    before, after = (coarser(volume[box], steps) / 1000 + 1 for volume in (uncorrected, corrected))
    hidden = shadow(trace, geometry, coarse, projector)
    logits, xp = run_in_slabs(network, [before, after, hidden]), library(hidden)
    share = (0.5 + 0.5 * xp.tanh(logits / 2)) * ((hidden > 0.3) & (before != after))
    if min(grid.spacing) > _COARSEST_MM:  # No voxel may be mostly metal, but a wire must not vanish.
        loss = as_numpy((before - after) * (hidden > 0.8 * hidden.max()))
        share[like(loss > np.maximum(ndimage.maximum_filter(loss, 5) / 2, 0.5), share)] = 1
    metal, depth = np.empty(part.shape, bool), _SLICES_ON_GPU if on_gpu(share) else 1

    def mark(z: int) -> None:
        slab = (slice(z, min(z + depth, len(metal))), *(slice(0, side) for side in part.shape[1:]))
        store(metal[slab], finer(share, steps, slab) > METAL_SHARE)

    run_beside(share, mark, range(0, len(metal), depth))
    return box, metal
