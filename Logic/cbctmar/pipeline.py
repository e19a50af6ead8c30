"""The one place where the steps from a scan to a volume are put together."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import SimpleITK as sitk

from .errors import InputError
from .grid import Grid
from .images import blank_image, voxels_of
from .limits import available_memory, check_memory, check_volume_size, release_freed_memory
from .methods import (
    WINDOWS,
    Inpainter,
    MethodOptions,
    Projector,
    make_inpainter,
    make_projector,
    make_segmenter,
)
from .progress import Progress, renamed, silent
from .reconstruction.fdk import SLAB_BYTES, fdk
from .reconstruction.field_of_view import Coverage, default_grid
from .reconstruction.hounsfield import estimate_water, to_hu
from .reconstruction.shadows import slices_reached
from .reporting import NO_METAL, timed, warn
from .result import Result
from .scan import Scan
from .segmentation.margin import default_margin, with_margin

_LARGEST_MARGIN = 50


def reconstruct(
    scan: Scan,
    *,
    voxel: float | None = None,
    size: Sequence[int] | None = None,
    center: Sequence[float] | None = None,
    window: str = WINDOWS[0],
    backend: str = "auto",
    progress: Progress = silent,
    report: dict[str, Any] | None = None,
) -> sitk.Image:
    """The FDK reconstruction in HU, with air outside the field of view.

    `voxel` and `center` (LPS) are in mm and `size` is (x, y, z) voxels; those left out are chosen to
    hold the field of view. A `report` that is passed in is filled with the settings, estimates and times.
    """
    report = {} if report is None else report
    grid = _planned_grid(scan, voxel, size, center, bytes_per_voxel=4, stacks=0)
    job = _Reconstruction(scan, grid, window, make_projector(backend), report)
    with timed(report, "reconstruct"):
        return job.image(scan.projections, progress)


def segment(
    scan: Scan,
    *,
    segmenter: str = "auto",
    backend: str | None = None,
    options: MethodOptions | None = None,
    progress: Progress = silent,
) -> np.ndarray:
    """The metal trace, boolean [view, row, column], with no safety margin."""
    return make_segmenter(segmenter, MethodOptions.of(options, backend)).segment(scan, progress)


def inpaint(
    scan: Scan,
    trace: np.ndarray,
    *,
    inpainter: str = "auto",
    backend: str | None = None,
    options: MethodOptions | None = None,
    progress: Progress = silent,
) -> np.ndarray:
    """The scan's line integrals with exactly the pixels of `trace` filled in."""
    trace, options = _checked_trace(trace, scan), MethodOptions.of(options, backend)
    return _filled(make_inpainter(inpainter, options), scan, trace, options, progress)


def correct(
    scan: Scan,
    *,
    segmenter: str = "auto",
    inpainter: str = "auto",
    trace: np.ndarray | None = None,
    margin: int | None = None,
    frequency_split: bool = False,
    voxel: float | None = None,
    size: Sequence[int] | None = None,
    center: Sequence[float] | None = None,
    window: str = WINDOWS[0],
    backend: str | None = None,
    options: MethodOptions | None = None,
    progress: Progress = silent,
) -> Result:
    """Find the metal, fill its trace, reconstruct, and put the metal back.

    A given `trace` takes the segmenter's place. It is widened by `margin` pixels, by default 0.3 mm at
    the axis and at least one. `frequency_split` takes fine detail near the metal from the uncorrected
    volume. The grid is as for `reconstruct`, whose volume this returns when there is no metal.
    """
    # These bring in torch and scipy.ndimage, which `reconstruct` does without.
    from .networks.weights import load_network
    from .reconstruction import reinsertion
    from .segmentation.shape import outline_metal

    geometry, options = scan.require_geometry(), MethodOptions.of(options, backend)
    margin = default_margin(geometry) if margin is None else margin
    if not 0 <= margin <= _LARGEST_MARGIN:
        raise InputError(f"The margin must be 0 to {_LARGEST_MARGIN} pixels, not {margin}.")
    trace = None if trace is None else _checked_trace(trace, scan)
    grid = _planned_grid(scan, voxel, size, center, bytes_per_voxel=9, stacks=0.5)
    report: dict[str, Any] = {
        "segmenter": segmenter if trace is None else "given",
        "inpainter": inpainter,
        "margin_pixels": margin,
        "frequency_split": frequency_split,
        "match_noise": options.match_noise,
    }
    with timed(report, "prepare"):
        filler, shaper = make_inpainter(inpainter, options), load_network("metal-shape", role="metal shaper")
        job = _Reconstruction(scan, grid, window, make_projector(options.backend), report)
    if trace is None:
        with timed(report, "segment"):
            trace = make_segmenter(segmenter, options).segment(job.scan, progress)
    report |= {"metal_found": bool(trace.any()), "trace_share": int(np.count_nonzero(trace)) / trace.size}
    if not report["metal_found"]:
        warn(report, NO_METAL)
        with timed(report, "reconstruct"):
            volume = job.image(scan.projections, progress)
        return Result(
            volume, sitk.Image(volume), job.blank(sitk.sitkUInt8), trace, report | {"metal_mm3": 0.0}
        )

    with timed(report, "inpaint"):
        holes = with_margin(trace, margin)
        filled, changed = (
            _filled(filler, job.scan, holes, options, progress),
            slices_reached(holes, geometry, grid),
        )
        del holes
        release_freed_memory()
        job.slab_bytes //= 2  # two volumes will be held at once
    with timed(report, "reconstruct"):
        volume = job.image(filled, renamed(progress, "Reconstructing", 0, 0.5), changed)
        del filled
        uncorrected = job.image(scan.projections, renamed(progress, "Reconstructing", 0.5, 1))
    with timed(report, "reinsert"):
        after, before = voxels_of(volume), voxels_of(uncorrected)
        after[: changed.start], after[changed.stop :] = before[: changed.start], before[changed.stop :]
        box, outline = outline_metal(shaper, before, after, trace, geometry, grid, job.projector)
        release_freed_memory()
        metal = job.blank(sitk.sitkUInt8)
        mask = voxels_of(metal).view(bool)
        mask[box] = outline
        reinsertion.put_back(after, before, mask)
        if frequency_split:
            reinsertion.split_frequencies(after, before, mask, grid)
    report["metal_mm3"] = round(int(np.count_nonzero(mask)) * math.prod(grid.spacing), 1)
    volume.SetMetaData("cbctmar.method", f"MAR: {report['segmenter']} trace, {inpainter} fill")
    return Result(volume, uncorrected, metal, trace, report)


class _Reconstruction:
    """Everything about a scan's FDK that is settled once, and noted in the report."""

    def __init__(
        self, scan: Scan, grid: Grid, window: str, projector: Projector, report: dict[str, Any]
    ) -> None:
        self.grid, self.window, self.projector = grid, window, projector
        self.slab_bytes = SLAB_BYTES
        coverage = Coverage.of(scan.require_geometry())
        self.water, origin = estimate_water(scan, projector)
        self.scan = replace(scan, mu_water=self.water)
        report |= {
            "scan": {key: value for key, value in scan.report.items() if key != "warnings"},
            "warnings": list(scan.report.get("warnings", [])),
            "handedness_known": scan.report.get("handedness_known", True),
            "mu_water_per_mm": self.water,
            "mu_water_from": origin,
            "orbit": {"kind": coverage.kind, "arc_deg": round(math.degrees(coverage.arc), 2)},
            "field_of_view_mm": round(2 * coverage.radius, 1),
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

    def image(self, projections: np.ndarray, progress: Progress, slices: slice = slice(None)) -> sitk.Image:
        """The reconstruction in HU, of which only `slices` are made."""
        image, geometry = self.blank(sitk.sitkFloat32), self.scan.require_geometry()
        out, grid = voxels_of(image)[slices], self.grid.cropped((slices, slice(None), slice(None)))
        fdk(
            projections,
            geometry,
            grid,
            self.projector,
            window=self.window,
            out=out,
            slab_bytes=self.slab_bytes,
            progress=progress,
        )
        to_hu(out, self.water)
        return image


def _planned_grid(
    scan: Scan,
    voxel: float | None,
    size: Sequence[int] | None,
    center: Sequence[float] | None,
    *,
    bytes_per_voxel: int,
    stacks: float,
) -> Grid:
    """The grid, once it is known that the job fits: so many bytes a voxel, and so many copies of the scan."""
    grid = default_grid(scan.require_geometry(), voxel, size, center)
    check_volume_size(grid.size)
    fixed = int(stacks * scan.projections.nbytes) + min(scan.projections.nbytes, 2 * SLAB_BYTES)
    needed = bytes_per_voxel * math.prod(grid.size)
    shrink = np.cbrt(max(available_memory() - fixed, 1e6) / needed) * 0.97
    fitting = " x ".join(str(max(int(n * shrink), 1)) for n in grid.size)
    check_memory(fixed + needed, f"{fitting} voxels of {grid.spacing[0] / shrink:.2g} mm would fit")
    return grid


def _filled(
    inpainter: Inpainter, scan: Scan, trace: np.ndarray, options: MethodOptions, progress: Progress
) -> np.ndarray:
    filled = inpainter.inpaint(scan, trace, progress)
    if options.match_noise:
        from .inpainting.noise import add_matching_noise

        add_matching_noise(filled, trace)
    return filled


def _checked_trace(trace: np.ndarray, scan: Scan) -> np.ndarray:
    trace = np.ascontiguousarray(trace, dtype=bool)
    if trace.shape != scan.projections.shape:
        found, wanted = (" x ".join(map(str, array.shape)) for array in (trace, scan.projections))
        raise InputError(f"The trace is {found} (views, rows, columns), but the scan is {wanted}.")
    if trace.all(axis=(1, 2)).any():
        raise InputError("The trace covers a whole view, which leaves nothing to fill it from.")
    return trace
