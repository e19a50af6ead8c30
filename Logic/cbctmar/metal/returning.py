"""What left the views goes back: the metal into the volume, and all else into the views."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from ..arrays import as_numpy, like
from ..grid import Grid
from ..runtime.progress import Progress
from ..tomography.field_of_view import Coverage
from ..tomography.imaging import Imaging
from ..tomography.operator import Box
from . import tuning
from .fitting import fitted
from .model import Metal, Piece
from .neighbours import blurred, local_max, touching
from .subsets import Subset
from .working import Views


def refined(metal: Metal, subsets: Sequence[Subset], views: Views, grid: Grid, progress: Progress) -> Metal:
    """The metal fitted further to the finished fill, on the output's voxels if their size suits it."""
    near = [piece for piece in metal.pieces if not piece.far]
    if not near:
        return metal
    volume = sum(np.ptp(piece.grid.bounds, axis=0).prod() for piece in near)
    finest = max(0.6 * views.geometry.pixel_at_axis, np.cbrt(volume / tuning.MOST_FINE_VOXELS))
    voxel = np.clip(grid.spacing, finest, max(finest, 1.25 * near[0].grid.spacing[0]))
    lattice = Grid.of(size=grid.size, voxel=voxel, center=grid.center)
    pieces = [piece if piece.far else piece.on(lattice.around(piece.grid)) for piece in metal.pieces]
    return fitted(replace(metal, pieces=pieces), subsets, views.water, tuning.FINE_STEPS, progress)


def restore_views(filled: Tensor, metal: Metal, subsets: Sequence[Subset]) -> None:
    """Give back, in place, all that the metal does not explain on rays that cross little or none of it.

    So a false mark costs nothing, and faint metal gets a faint correction.
    """
    for subset in subsets:
        shadow = metal.shadow(subset)
        nearby = local_max(shadow, 2, axes=(1, 2)).take(subset.index)
        unexplained = subset.rays.added - metal.curve(shadow.take(subset.index), subset.rays).added
        filled[subset.which].put_(subset.index, unexplained / (1 + (nearby / tuning.FAINT) ** 4), True)


def put_back(hu: Tensor, uncorrected: Tensor, mask: np.ndarray, metal: Metal, job: Imaging) -> None:
    """Add the metal to a volume, and mark it in `mask`."""
    to_hu = 1000 / job.water
    for piece, box in _seen(metal, job):
        shown = (uncorrected[box] - hu[box]).clamp_(min=0) / to_hu
        if (bulk := piece.bulk(job.water)).any():
            mu, solid = _even(piece, bulk, shown, job.water)
        else:
            drawn = Metal(metal.drawn).share(piece.grid, hu.device) > 0
            mu, solid = _as_far_as_sure(piece, drawn, shown, job.water)
        hu[box] += to_hu * mu
        mask[box] |= as_numpy(solid)


def _even(piece: Piece, bulk: Tensor, shown: Tensor, water: float) -> tuple[Tensor, Tensor]:
    """No ray measures the inside of thick metal. At its uncorrected mean, a wrong guess does least harm."""
    solid = piece.solid(faintest := tuning.FAINTEST * water) | bulk
    share = (piece.mu / local_max(piece.mu).clamp(min=faintest)).masked_fill_(solid, 1)
    return shown[solid].mean() * share, solid


def _as_far_as_sure(piece: Piece, drawn: Tensor, shown: Tensor, water: float) -> tuple[Tensor, Tensor]:
    """Opaque rays leave parts of a shape open, so the fit returns only where the network agrees.

    It returns no brighter than the implant was at its brightest, since more would only magnify its errors.
    Elsewhere the metal keeps what the uncorrected volume has `shown` of it. Strong metal stays bright even
    there, or a dark streak would pass for a break.
    """
    strong = blurred(piece.mu) > tuning.STRONG * water
    sure = local_max(drawn) & local_max(strong, 2)
    brightest = np.quantile(as_numpy(shown[strong]), tuning.BRIGHTEST) if strong.any() else 0
    limited = piece.mu / (local_max(piece.mu, 2) / max(float(brightest), tuning.STRONG * water)).clamp_(min=1)
    least = piece.mu.minimum(shown.maximum(strong * (tuning.BRIGHT * water)))
    # A wire is sharper in the model than it was shown, so it gets its blurred rim too.
    apart = local_max(piece.mu * ~local_max(sure, tuning.HALO_VOXELS)).minimum(shown)
    mu = least.maximum(limited.where(sure, apart))
    # Cut out by itself, any speck looks like a wire. So a weak object must also stand out where it was shown.
    solid = piece.solid(tuning.FAINTEST * water) & (strong | replace(piece, mu=mu).like_metal(water))
    return mu, touching(solid, strong | replace(piece, mu=shown).like_metal(water))


def outline(mask: np.ndarray, metal: Metal, job: Imaging) -> None:
    """Mark the metal, for a volume that is left uncorrected."""
    for piece, box in _seen(metal, job):
        mask[box] |= as_numpy(piece.solid(tuning.FAINTEST * job.water))


def _seen(metal: Metal, job: Imaging) -> Iterator[tuple[Piece, Box]]:
    """The pieces on the output's voxels, as far as the field of view goes."""
    coverage = Coverage.of(job.scan.usable_geometry())
    for piece, box in metal.within(job.grid):
        x, y, z = piece.grid.axes()
        bottom, top = coverage.heights(radius := np.hypot(x, y))
        inside = like((radius <= coverage.radius) & (bottom <= z) & (z <= top), piece.mu)
        yield replace(piece, mu=piece.mu * inside), box
