"""The four functions from a scan: they check their arguments, and choose a grid and a device."""

import logging
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import SimpleITK as sitk

from .arrays import as_numpy, like
from .calibration.shading import looks_for_scatter, without_scatter
from .errors import InputError
from .images import blank_image
from .methods import (
    WINDOWS,
    Inpainter,
    MethodOptions,
    Segmenter,
    make_inpainter,
    make_projector,
    make_segmenter,
    name_of,
)
from .motion.correction import correct_motion
from .reporting import timed
from .result import Result
from .runtime.gpu_memory import if_it_fits, make_room
from .runtime.progress import Progress, silent
from .scan import Scan
from .segmentation.margin import default_margin
from .tomography.imaging import Imaging, planned_grid

T = TypeVar("T")

logger = logging.getLogger(__name__)

_LARGEST_MARGIN = 50


def reconstruct(
    scan: Scan,
    *,
    voxel: float | None = None,
    size: Sequence[int] | None = None,
    center: Sequence[float] | None = None,
    window: str = WINDOWS[0],
    motion: str = "auto",
    scatter: str = "auto",
    backend: str = "auto",
    progress: Progress = silent,
    report: dict[str, Any] | None = None,
) -> sitk.Image:
    """The FDK reconstruction in HU, with air outside the field of view.

    `voxel` and `center` (LPS) are in mm and `size` is (x, y, z) voxels; those left out are chosen to
    hold the field of view. A `report` that is passed in is filled with the settings, estimates and times.
    `motion` and `scatter` are "auto", "on" or "off".
    """
    report = {} if report is None else report
    grid = planned_grid(scan, voxel, size, center, bytes_per_voxel=4, stacks=looks_for_scatter(scan, scatter))
    job = Imaging(
        _prepared(scan, motion, scatter, report, progress), grid, window, make_projector(backend), report
    )
    with timed(report, "reconstruct"):
        return _on_best_device(
            lambda scan: job.volume(scan.views, progress).finished(),
            job.scan,
            job.projector.device,
            report,
            stacks=1,
            voxels=math.prod(grid.size),
        )


def segment(
    scan: Scan,
    *,
    segmenter: str | Segmenter = "auto",
    backend: str | None = None,
    options: MethodOptions | None = None,
    progress: Progress = silent,
) -> np.ndarray:
    """The metal trace, boolean [view, row, column], with no safety margin."""
    options = MethodOptions.of(options, backend)
    finder, device = make_segmenter(segmenter, options), make_projector(options.backend).device
    return _on_best_device(
        lambda scan: finder.segment(scan, progress), scan.with_gaps_filled(), device, {}, stacks=1
    )


def inpaint(
    scan: Scan,
    trace: np.ndarray,
    *,
    inpainter: str | Inpainter = "auto",
    backend: str | None = None,
    options: MethodOptions | None = None,
    progress: Progress = silent,
) -> np.ndarray:
    """The scan's line integrals with exactly the pixels of `trace` filled in."""
    trace, options = _checked_trace(trace, scan), MethodOptions.of(options, backend)
    filler, device = make_inpainter(inpainter, options), make_projector(options.backend).device

    def fill(scan: Scan) -> np.ndarray:
        holes: Any = like(trace, scan.views) if getattr(filler, "takes_tensors", False) else trace
        filled = as_numpy(filler.inpaint(scan, holes, progress))
        if options.match_noise:
            from .inpainting.noise import add_matching_noise

            add_matching_noise(filled, trace)
        return filled

    return _on_best_device(fill, scan, device, {}, stacks=2.5)


def correct(
    scan: Scan,
    *,
    segmenter: str | Segmenter = "auto",
    inpainter: str | Inpainter = "auto",
    trace: np.ndarray | None = None,
    given_metal: sitk.Image | np.ndarray | None = None,
    margin: int | None = None,
    frequency_split: bool = False,
    voxel: float | None = None,
    size: Sequence[int] | None = None,
    center: Sequence[float] | None = None,
    window: str = WINDOWS[0],
    motion: str = "auto",
    scatter: str = "auto",
    backend: str | None = None,
    options: MethodOptions | None = None,
    progress: Progress = silent,
) -> Result:
    """Find the metal, fill its trace, reconstruct, and put the metal back.

    A given `trace` takes the segmenter's place. So does the 3D mask `given_metal`, as far as the volume
    goes. The trace is widened by `margin` pixels, by default 0.3 mm at the axis and at least one.
    `frequency_split` takes fine detail near the metal from the uncorrected volume. The rest is as for
    `reconstruct`, whose volume this returns when there is no metal.
    """
    # These bring in torch and scipy.ndimage, which `reconstruct` does without.
    from .correction import Correction
    from .masks import mask_on
    from .metal.networks import Networks

    geometry, options = scan.require_geometry(), MethodOptions.of(options, backend)
    margin = default_margin(geometry) if margin is None else margin
    if not 0 <= margin <= _LARGEST_MARGIN:
        raise InputError(f"The margin must be 0 to {_LARGEST_MARGIN} pixels, not {margin}.")
    if trace is not None and given_metal is not None:
        raise InputError("Give either the metal's trace or its mask, not both.")
    trace = None if trace is None else _checked_trace(trace, scan)
    stacks = 0.5 + looks_for_scatter(scan, scatter)
    grid = planned_grid(scan, voxel, size, center, bytes_per_voxel=9, stacks=stacks)
    mask = None if given_metal is None else mask_on(blank_image(grid, sitk.sitkUInt8), given_metal)
    report: dict[str, Any] = {
        "segmenter": name_of(segmenter) if trace is None and mask is None else "given",
        "inpainter": name_of(inpainter),
        "margin_pixels": margin,
        "frequency_split": frequency_split,
        "match_noise": options.match_noise,
    }
    with timed(report, "prepare"):
        scan = _prepared(scan, motion, scatter, report, progress)
        steps = Correction(
            marks=make_segmenter(segmenter, options) if trace is None else trace,
            given_metal=mask,
            inpainter=None if inpainter == "auto" else make_inpainter(inpainter, options),
            networks=Networks(options, own_weights=inpainter == "auto"),
            job=Imaging(scan, grid, window, make_projector(options.backend), report),
            margin=margin,
            frequency_split=frequency_split,
            options=options,
            report=report,
            progress=progress,
        )
    device, voxels = steps.job.projector.device, 2 * math.prod(grid.size)
    return _on_best_device(steps, steps.job.scan, device, report, stacks=2.5, voxels=voxels)


def _prepared(scan: Scan, motion: str, scatter: str, report: dict[str, Any], progress: Progress) -> Scan:
    """Motion comes first, because the scatter is fitted to a reconstruction."""
    scan = correct_motion(scan, motion, progress=progress, report=report)
    return without_scatter(scan, scatter, report, progress)


def _on_best_device(
    work: Callable[[Scan], T],
    scan: Scan,
    device: str,
    report: dict[str, Any],
    *,
    stacks: float,
    voxels: int = 0,
) -> T:
    """Work with the scan's views on the GPU if it has room for so many stacks and voxels, and the rest.

    Otherwise the data stays in main memory, and goes through the GPU in blocks.
    """
    if device != "cpu":
        report["data_kept_in"] = "GPU memory"
        needed = int(stacks * scan.projections.nbytes) + 4 * voxels
        if make_room(needed) and (result := if_it_fits(lambda: work(scan.on(device)))) is not None:
            return result
        logger.info("The job does not fit on the GPU, so its data is kept in main memory.")
    report["data_kept_in"] = "main memory"
    return work(scan)


def _checked_trace(trace: np.ndarray, scan: Scan) -> np.ndarray:
    trace = np.ascontiguousarray(trace, dtype=bool)
    if trace.shape != scan.projections.shape:
        found, wanted = (" x ".join(map(str, array.shape)) for array in (trace, scan.projections))
        raise InputError(f"The trace is {found} (views, rows, columns), but the scan is {wanted}.")
    if trace.all(axis=(1, 2)).any():
        raise InputError("The trace covers a whole view, which leaves nothing to fill it from.")
    return trace
