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
_BLUR_MM, _HALO_MM = 0.8, 4.0
_ALWAYS_HIDDEN, _OFTEN_HIDDEN = 0.97, 0.6
_VIEWS = 100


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
    true size. A voxel that some views saw clear of the trace is a streak or the halo of beam hardening,
    unless it rivals the brightest metal around it, as metal that moved does.
    """
    views = slice(None, None, max(len(trace) // _VIEWS, 1))
    trace, geometry = trace[views], geometry[views]
    step = max(round(max(grid.size[:2]) / 128), 1)
    coarse = Grid.of(
        size=-(-np.array(grid.size) // step), voxel=np.multiply(grid.spacing, step), center=grid.center
    )
    rough = bounding_box(hidden_share(trace, geometry, coarse, projector) > 0.2, 1)
    if rough is None:
        return
    box = tuple(slice(span.start * step, span.stop * step) for span in rough)
    hidden = hidden_share(trace, geometry, grid.cropped(box), projector)
    blur, halo = (max(round(mm / min(grid.spacing)), 2) for mm in (_BLUR_MM, _HALO_MM))
    volumes = uncorrected[box], corrected[box], hidden
    run_threaded(lambda z: _mark_slice(*volumes, blur, halo, z, out[box]), range(len(hidden)))


@kernel
def _mark_slice(
    before: np.ndarray, after: np.ndarray, hidden: np.ndarray, blur: int, halo: int, z: int, out: np.ndarray
) -> None:
    for y in range(before.shape[1]):
        for x in range(before.shape[2]):
            loss = before[z, y, x] - after[z, y, x]
            if loss > _FAINTEST_HU and hidden[z, y, x] > _OFTEN_HIDDEN:
                around = _peak(before, after, z, y, x, halo, blur // 2)
                if hidden[z, y, x] > _ALWAYS_HIDDEN:
                    near = _peak(before, after, z, y, x, blur, 1)
                    surface = min(max(near / 2, around / 3), _SURELY_HU)
                    out[z, y, x] = near > 1.5 * _FAINTEST_HU and loss > surface
                else:
                    out[z, y, x] = loss > max(around / 2, 3 * _FAINTEST_HU)


@kernel
def _peak(before: np.ndarray, after: np.ndarray, z: int, y: int, x: int, reach: int, stride: int) -> float:
    """The largest loss within `reach` voxels along the three axes."""
    nz, ny, nx = before.shape
    peak = before[z, y, x] - after[z, y, x]
    for offset in range(-reach, reach + 1, stride):
        k, j, i = (
            min(max(z + offset, 0), nz - 1),
            min(max(y + offset, 0), ny - 1),
            min(max(x + offset, 0), nx - 1),
        )
        peak = max(peak, before[k, y, x] - after[k, y, x], before[z, j, x] - after[z, j, x])
        peak = max(peak, before[z, y, i] - after[z, y, i])
    return peak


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
