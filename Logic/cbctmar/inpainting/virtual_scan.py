"""Repairing a volume through a scanner that exists only in the computer."""

import numpy as np
from scipy import ndimage

from ..boxes import bounding_box
from ..geometry import Geometry
from ..grid import Grid
from ..methods import MethodOptions, make_projector
from ..progress import Progress, renamed, silent
from ..reconstruction.fdk import fdk
from ..scan import Scan
from ..segmentation.cmar import project_mask
from ..segmentation.margin import with_margin
from ..segmentation.shape import shadow
from .nmar import Nmar

_WATER = 0.02  # per mm
_STEP = "Repairing the trace"


def virtual_scanner(grid: Grid, radius: float) -> Geometry:
    """Half a turn of nearly parallel rays, one row for each slice, around a cylinder of `radius` mm."""
    pixel, distance = min(grid.spacing[:2]), 2000 * radius
    columns = 2 * int(radius / pixel) + 8
    angles = np.linspace(0, 180, max(round(0.55 * columns), 60), endpoint=False)
    shape = grid.size[2], columns
    return Geometry.circle(
        sod=distance, sdd=distance, pixel=(pixel, grid.spacing[2]), shape=shape, angles_deg=angles
    )


def repaired(
    attenuation: np.ndarray,
    metal: np.ndarray,
    pixel_mm: tuple[float, float],
    options: MethodOptions,
    progress: Progress = silent,
) -> tuple[np.ndarray, np.ndarray]:
    """A volume in water units with its metal's trace refilled by NMAR, and each voxel's hidden share.

    Only the change goes through the scanner, so the volume keeps its own sharpness.
    """
    projector, result = make_projector(options.backend), np.where(metal, np.float32(1), attenuation)
    hidden = np.zeros(result.shape, np.float32)
    if not (box := bounding_box(metal, 2)):
        return result, hidden
    volume, metal = result[box[0]], metal[box[0]]
    grid = Grid.of(size=volume.shape[::-1], voxel=(*pixel_mm, min(pixel_mm)))  # the slices' thickness is moot
    x, y, _ = grid.axes()
    body = ndimage.uniform_filter(attenuation[box[0]].max(axis=0), 3) > 0.3
    geometry = virtual_scanner(
        grid, float(np.hypot(x, y)[0][body | metal.any(axis=0)].max()) + 4 * max(pixel_mm)
    )
    views = projector.forward(volume, grid, geometry, renamed(progress, _STEP, 0, 0.3))
    views *= _WATER
    trace = project_mask(metal, grid, geometry, projector)
    scan = Scan(views, geometry, mu_water=_WATER)
    change = Nmar(options).inpaint(scan, with_margin(trace, 1), renamed(progress, _STEP, 0.4, 0.7))
    change -= views
    change /= _WATER
    volume += fdk(
        change, geometry, grid, projector, window="ram-lak", progress=renamed(progress, _STEP, 0.7, 1)
    )
    hidden[box[0]] = shadow(trace, geometry, grid, projector)
    return result, hidden
