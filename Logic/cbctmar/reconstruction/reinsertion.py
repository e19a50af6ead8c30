"""Putting the metal back into a corrected volume."""

import numpy as np
from scipy import ndimage

from ..boxes import bounding_box
from ..geometry import Geometry
from ..grid import Grid
from ..jit import kernel
from ..methods import Projector
from ..progress import run_threaded
from .shadows import hidden_share

_FAINTEST_HU, _SURELY_HU = 1000.0, 7000.0  # what metal adds to a voxel
_BLUR_MM = 0.8
_HIDDEN_SHARE = 0.6  # well under 1, for metal that moved


def find_metal(
    uncorrected: np.ndarray,
    corrected: np.ndarray,
    trace: np.ndarray,
    geometry: Geometry,
    grid: Grid,
    projector: Projector,
    out: np.ndarray,
) -> None:
    """Set `out` to 1 where the correction took metal away.

    The surface is where the loss is half of its peak nearby, which gives steel and titanium alike their
    true size. Only voxels that lay behind the trace in most views count, which leaves bright streaks out.
    """
    step = max(round(max(grid.size[:2]) / 200), 1)
    coarse = Grid.of(
        size=-(-np.array(grid.size) // step), voxel=np.multiply(grid.spacing, step), center=grid.center
    )
    possible = hidden_share(trace, geometry, coarse, projector) > _HIDDEN_SHARE
    if step > 1:
        possible = ndimage.maximum_filter(possible, 3)
    reach = max(round(_BLUR_MM / min(grid.spacing)), 2)
    slices = [z for z in range(len(out)) if possible[z // step].any()]
    run_threaded(
        lambda z: _half_maximum(uncorrected, corrected, possible[z // step], step, reach, z, out), slices
    )


@kernel
def _half_maximum(
    before: np.ndarray,
    after: np.ndarray,
    possible: np.ndarray,
    step: int,
    reach: int,
    z: int,
    out: np.ndarray,
) -> None:
    nz, ny, nx = before.shape
    for y in range(ny):
        for x in range(nx):
            loss = before[z, y, x] - after[z, y, x]
            if loss > _FAINTEST_HU and possible[y // step, x // step]:
                peak = loss
                for offset in range(-reach, reach + 1):
                    k, j = min(max(z + offset, 0), nz - 1), min(max(y + offset, 0), ny - 1)
                    i = min(max(x + offset, 0), nx - 1)
                    peak = max(peak, before[k, y, x] - after[k, y, x], before[z, j, x] - after[z, j, x])
                    peak = max(peak, before[z, y, i] - after[z, y, i])
                out[z, y, x] = peak > 1.5 * _FAINTEST_HU and loss > min(peak / 2, _SURELY_HU)


def put_back(corrected: np.ndarray, uncorrected: np.ndarray, metal: np.ndarray) -> None:
    """Give the metal's voxels their uncorrected values, in place."""
    if box := bounding_box(metal):
        np.copyto(corrected[box], uncorrected[box], where=metal[box])


def split_frequencies(corrected: np.ndarray, uncorrected: np.ndarray, metal: np.ndarray, grid: Grid) -> None:
    """Near the metal, take the fine detail of each slice from the uncorrected volume (Meyer et al. 2012)."""
    detail, near = 0.6 / grid.spacing[0], 3.0 / grid.spacing[0]

    def split(z: int) -> None:
        if box := bounding_box(metal[z], round(4 * near)):
            weight = ndimage.gaussian_filter(metal[z][box].astype(np.float32), near)
            lost = uncorrected[z][box] - corrected[z][box]
            fine = lost - ndimage.gaussian_filter(lost, detail)
            corrected[z][box] += np.where(metal[z][box], 0, weight / weight.max() * fine)

    run_threaded(split, range(len(metal)))
