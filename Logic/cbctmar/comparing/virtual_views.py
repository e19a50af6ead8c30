"""An inpainter on a volume without its views, through a scanner that exists only in the computer."""

from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from ..boxes import bounding_box
from ..calibration.hounsfield import ASSUMED_WATER
from ..geometry import Geometry
from ..grid import Grid
from ..images import voxels_of
from ..methods import Inpainter, MethodOptions, make_projector
from ..pipeline import inpaint
from ..result import Result
from ..runtime.progress import Progress, silent
from ..scan import Scan
from ..segmentation.classical.cmar import project_mask
from ..segmentation.margin import with_margin
from ..tomography.fdk import fdk
from ..volume_only.axis import scanner_axis


def refilled(
    hu: np.ndarray,
    metal: np.ndarray,
    pixel_mm: float,
    inpainter: str | Inpainter,
    options: MethodOptions | None = None,
    progress: Progress = silent,
) -> np.ndarray:
    """The volume with the trace of `metal` refilled in each slice, and the metal put back.

    Only the change goes through the scanner, so the volume keeps its own sharpness.
    """
    result, projector = hu.astype(np.float32), make_projector("cpu")
    if not (box := bounding_box(metal, 2)):
        return result
    part, metal = result[box[0]], metal[box[0]]
    grid = Grid.of(size=part.shape[::-1], voxel=pixel_mm)  # the slices' thickness is moot
    columns = int(np.hypot(*part.shape[1:])) + 8
    geometry = Geometry.circle(
        sod=1000 * columns * pixel_mm,
        sdd=1000 * columns * pixel_mm,
        pixel=pixel_mm,
        shape=(len(part), columns),
        angles_deg=np.linspace(0, 180, columns, endpoint=False),
    )
    views = projector.forward(np.where(metal, 1, part / 1000 + 1) * np.float32(ASSUMED_WATER), grid, geometry)
    trace = with_margin(project_mask(metal, grid, geometry, projector), 1)
    scan = Scan(views, geometry, mu_water=ASSUMED_WATER)
    filled = inpaint(scan, trace, inpainter=inpainter, options=options, progress=progress)
    change = fdk(filled - views, geometry, grid, projector, window="ram-lak")
    part += change * ~metal * np.float32(1000 / ASSUMED_WATER)
    return result


def with_other_fill(
    found: Result, inpainter: str | Inpainter, options: MethodOptions, progress: Progress
) -> Result:
    """`refilled` in place of what `correct_volume` did, with the metal and the grey scale that it found."""
    volume, axis = sitk.Cast(found.uncorrected, sitk.sitkFloat32), scanner_axis(found.uncorrected)
    values = np.moveaxis(voxels_of(volume), axis, 0)
    metal = np.ascontiguousarray(np.moveaxis(sitk.GetArrayViewFromImage(found.metal), axis, 0), bool)
    air, water = found.grey_levels
    step = (water - air) / 1000
    hu = np.ascontiguousarray((values - water) / step)
    hu[hu == min(hu.min(), -1000)] = -1000  # Padding is air. Other values below air are streaks, and stay.
    pixel_mm = float(np.delete(volume.GetSpacing()[::-1], axis).mean())
    values += step * (refilled(hu, metal, pixel_mm, inpainter, options, progress) - hu)
    return replace(found, volume=volume)
