"""The baseline for a volume without its views: NMAR, through a scanner that exists only in the computer."""

import numpy as np

import cbctmar
from cbctmar.boxes import bounding_box
from cbctmar.grid import Grid
from cbctmar.methods import make_projector
from cbctmar.segmentation.classical.cmar import project_mask
from cbctmar.segmentation.margin import with_margin
from cbctmar.tomography.fdk import fdk

_WATER = 0.02  # per mm


def virtual_nmar(hu: np.ndarray, metal: np.ndarray, pixel_mm: float) -> np.ndarray:
    """The volume with the trace of `metal` refilled in each slice, and the metal put back.

    Only the change goes through the scanner, so the volume keeps its own sharpness.
    """
    result, projector = hu.astype(np.float32), make_projector("cpu")
    if not (box := bounding_box(metal, 2)):
        return result
    part, metal = result[box[0]], metal[box[0]]
    grid = Grid.of(size=part.shape[::-1], voxel=pixel_mm)  # the slices' thickness is moot
    columns = int(np.hypot(*part.shape[1:])) + 8
    geometry = cbctmar.Geometry.circle(
        sod=1000 * columns * pixel_mm,
        sdd=1000 * columns * pixel_mm,
        pixel=pixel_mm,
        shape=(len(part), columns),
        angles_deg=np.linspace(0, 180, columns, endpoint=False),
    )
    views = projector.forward(np.where(metal, 1, part / 1000 + 1) * np.float32(_WATER), grid, geometry)
    trace = with_margin(project_mask(metal, grid, geometry, projector), 1)
    filled = cbctmar.inpaint(cbctmar.Scan(views, geometry, mu_water=_WATER), trace, inpainter="nmar")
    change = fdk(filled - views, geometry, grid, projector, window="ram-lak")
    part += change * ~metal * np.float32(1000 / _WATER)
    return result
