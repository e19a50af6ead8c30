"""From a scan's views to images in HU: the grid, the grey scale and the report's account of both."""

import math
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import SimpleITK as sitk

from ..arrays import Array, empty, on_gpu, store
from ..calibration.body import fit_body
from ..calibration.hounsfield import estimate_water, to_hu
from ..grid import Grid
from ..images import blank_image, voxels_of
from ..methods import Projector
from ..reporting import warn
from ..runtime.limits import available_memory, check_memory, check_volume_size
from ..runtime.progress import Progress
from ..scan import Scan
from .fdk import SLAB_BYTES, fdk
from .field_of_view import Coverage, check_reconstructable, default_grid


def planned_grid(
    scan: Scan,
    voxel: float | None,
    size: Sequence[int] | None,
    center: Sequence[float] | None,
    *,
    bytes_per_voxel: int,
    stacks: float,
) -> Grid:
    """The grid, once it is known that the job fits: so many bytes a voxel, and so many copies of the scan."""
    grid = default_grid(scan.usable_geometry(), voxel, size, center)
    check_volume_size(grid.size)
    check_reconstructable(scan.usable_geometry(), grid)
    fixed = int((stacks + scan.has_gaps) * scan.projections.nbytes) + min(
        scan.projections.nbytes, 2 * SLAB_BYTES
    )
    needed = bytes_per_voxel * math.prod(grid.size)
    shrink = np.cbrt(max(available_memory() - fixed, 1e6) / needed) * 0.97
    fitting = " x ".join(str(max(int(n * shrink), 1)) for n in grid.size)
    check_memory(fixed + needed, f"{fitting} voxels of {grid.spacing[0] / shrink:.2g} mm would fit")
    return grid


class Volume:
    """An image in the making. Its `voxels` are the image's own, or else a tensor on the GPU."""

    def __init__(self, blank: Future[sitk.Image], grid: Grid, beside: Array) -> None:
        self._blank = blank
        self.voxels = empty(grid.shape, beside) if on_gpu(beside) else voxels_of(blank.result())

    def finished(self) -> sitk.Image:
        image = self._blank.result()
        if on_gpu(self.voxels):
            store(voxels_of(image), self.voxels)
            self.voxels = voxels_of(image)
        return image


class Imaging:
    """Everything about a scan's FDK that is settled once, and noted in the report."""

    def __init__(
        self, scan: Scan, grid: Grid, window: str, projector: Projector, report: dict[str, Any]
    ) -> None:
        self.grid, self.window, self.projector = grid, window, projector
        scan = scan.with_gaps_filled()
        coverage = Coverage.of(scan.usable_geometry())
        self.body = fit_body(scan, projector)
        """What truncated rows are extended by. All volumes share it, so their differences are not shaded."""
        self.water, origin = estimate_water(scan, projector, self.body)
        self.scan = replace(scan, mu_water=self.water)
        report |= {
            "scan": {key: value for key, value in scan.report.items() if key != "warnings"},
            "warnings": list(scan.report.get("warnings", [])),
            "handedness_known": scan.report.get("handedness_known", True),
            "mu_water_per_mm": self.water,
            "mu_water_from": origin,
            "orbit": {"kind": coverage.kind, "arc_deg": round(math.degrees(coverage.arc), 2)},
            "field_of_view_mm": round(2 * coverage.radius, 1),
            "outline_fitted": self.body is not None,
            "grid": {key: list(value) for key, value in asdict(grid).items()},
            "window": window,
            "backend": projector.name,
        }
        for sentence in coverage.warnings():
            warn(report, sentence)
        if origin == "assumed":
            warn(report, "No soft tissue was found to set the HU scale by; give --mu-water or --kv.")

    def blank(self, pixel_type: int) -> sitk.Image:
        image = blank_image(self.grid, pixel_type)
        if not self.scan.report.get("handedness_known", True):
            image.SetMetaData("cbctmar.handedness_known", "false")
        if self.scan.source:
            image.SetMetaData("cbctmar.source", self.scan.source)
        return image

    def volume(
        self,
        views: Array,
        progress: Progress,
        *,
        slices: slice = slice(None),
        slab_bytes: int = SLAB_BYTES,
    ) -> Volume:
        """The reconstruction in HU, where the views are. Only `slices` are made."""
        # Clearing a large image takes as long as a GPU needs to fill it, so the two go on at once.
        pool = ThreadPoolExecutor(1)
        blank = pool.submit(self.blank, sitk.sitkFloat32)
        pool.shutdown(wait=False)
        volume = Volume(blank, self.grid, views)
        out = volume.voxels[slices]
        fdk(
            views[:, *self.scan.usable_box],
            self.scan.usable_geometry(),
            self.grid.cropped((slices, slice(None), slice(None))),
            self.projector,
            window=self.window,
            body=self.body,
            out=out,
            slab_bytes=slab_bytes,
            progress=progress,
        )
        to_hu(out, self.water)
        return volume
