"""The one place where the steps from a scan to a volume are put together."""

import logging
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import SimpleITK as sitk

from .arrays import Array, as_numpy, like
from .errors import InputError
from .images import voxels_of
from .methods import WINDOWS, Inpainter, MethodOptions, make_inpainter, make_projector, make_segmenter
from .motion.correction import correct_motion
from .reporting import NO_METAL, timed, warn
from .result import Result
from .runtime.gpu_memory import if_it_fits, make_room
from .runtime.limits import release_freed_memory
from .runtime.progress import Progress, renamed, silent
from .scan import Scan
from .segmentation.margin import default_margin, with_margin
from .tomography.fdk import SLAB_BYTES
from .tomography.imaging import Imaging, planned_grid
from .tomography.shadows import slices_reached

T = TypeVar("T")

logger = logging.getLogger(__name__)

_LARGEST_MARGIN = 50


def reconstruct(
    scan: Scan,
    *,
    motion: str = "auto",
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
    `motion` is "auto", "on" or "off", as for `correct_motion`.
    """
    report = {} if report is None else report
    grid = planned_grid(scan, voxel, size, center, bytes_per_voxel=4, stacks=0)
    scan = correct_motion(scan, motion, progress=progress, report=report)
    job = Imaging(scan, grid, window, make_projector(backend), report)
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
    segmenter: str = "auto",
    backend: str | None = None,
    options: MethodOptions | None = None,
    progress: Progress = silent,
) -> np.ndarray:
    """The metal trace, boolean [view, row, column], with no safety margin."""
    options = MethodOptions.of(options, backend)
    finder, device = make_segmenter(segmenter, options), make_projector(options.backend).device
    return _on_best_device(lambda scan: finder.segment(scan, progress), scan, device, {}, stacks=1)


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
    filler, device = make_inpainter(inpainter, options), make_projector(options.backend).device

    def fill(scan: Scan) -> np.ndarray:
        return as_numpy(_filled(filler, scan, like(trace, scan.views), options, progress))

    return _on_best_device(fill, scan, device, {}, stacks=2.5)


def correct(
    scan: Scan,
    *,
    segmenter: str = "auto",
    inpainter: str = "auto",
    trace: np.ndarray | None = None,
    margin: int | None = None,
    frequency_split: bool = False,
    motion: str = "auto",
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
    from .segmentation.shape import outline_metal, outline_views
    from .tomography import reinsertion

    geometry, options = scan.require_geometry(), MethodOptions.of(options, backend)
    margin = default_margin(geometry) if margin is None else margin
    if not 0 <= margin <= _LARGEST_MARGIN:
        raise InputError(f"The margin must be 0 to {_LARGEST_MARGIN} pixels, not {margin}.")
    trace = None if trace is None else _checked_trace(trace, scan)
    grid = planned_grid(scan, voxel, size, center, bytes_per_voxel=9, stacks=0.5)
    report: dict[str, Any] = {
        "segmenter": segmenter if trace is None else "given",
        "inpainter": inpainter,
        "margin_pixels": margin,
        "frequency_split": frequency_split,
        "match_noise": options.match_noise,
    }
    scan = correct_motion(scan, motion, progress=progress, report=report)
    geometry = scan.require_geometry()
    with timed(report, "prepare"):
        filler, shaper = make_inpainter(inpainter, options), load_network("metal-shape", role="metal shaper")
        job = Imaging(scan, grid, window, make_projector(options.backend), report)

    def steps(scan: Scan) -> Result:
        found = trace
        if found is None:
            with timed(report, "segment"):
                found = make_segmenter(segmenter, options).segment(scan, progress)
        marked = int(np.count_nonzero(found))
        report.update(metal_found=marked > 0, trace_share=marked / found.size, metal_mm3=0.0)
        if not marked:
            with timed(report, "reconstruct"):
                image = job.volume(scan.views, progress).finished()
            warn(report, NO_METAL)
            return Result(image, sitk.Image(image), job.blank(sitk.sitkUInt8), found, report)

        with timed(report, "inpaint"):
            holes = with_margin(like(found, scan.views), margin)
            # Memory is at its fullest from here to the outline, so the trace waits as bits.
            few = outline_views(len(found))
            shadows, bits = like(found[few].copy(), scan.views), np.packbits(found, axis=-1)
            del found
            filled = _filled(filler, scan, holes, options, progress)
            changed = slices_reached(holes, geometry, grid)
            del holes
            release_freed_memory()
        with timed(report, "reconstruct"):
            slab_bytes = SLAB_BYTES // 2  # two volumes are held at once
            step = renamed(progress, "Reconstructing", 0, 0.5)
            after = job.volume(like(filled, scan.views), step, slices=changed, slab_bytes=slab_bytes)
            del filled
            before = job.volume(
                scan.views, renamed(progress, "Reconstructing", 0.5, 1), slab_bytes=slab_bytes
            )
            for unchanged in (slice(changed.start), slice(changed.stop, None)):
                after.voxels[unchanged] = before.voxels[unchanged]
        with timed(report, "reinsert"):
            box, outline = outline_metal(
                shaper, before.voxels, after.voxels, shadows, geometry[few], grid, job.projector
            )
            del shadows
            release_freed_memory()
            metal, volume, uncorrected = job.blank(sitk.sitkUInt8), after.finished(), before.finished()
            mask = voxels_of(metal).view(bool)
            mask[box] = outline
            reinsertion.put_back(after.voxels[box], before.voxels[box], outline)
            if frequency_split:
                reinsertion.split_frequencies(after.voxels, before.voxels, mask, grid)
        report["metal_mm3"] = round(int(np.count_nonzero(outline)) * math.prod(grid.spacing), 1)
        volume.SetMetaData("cbctmar.method", f"MAR: {report['segmenter']} trace, {inpainter} fill")
        found = np.unpackbits(bits, axis=-1, count=geometry.shape[1]).view(bool) if trace is None else trace
        return Result(volume, uncorrected, metal, found, report)

    return _on_best_device(
        steps, job.scan, job.projector.device, report, stacks=2.5, voxels=2 * math.prod(grid.size)
    )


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


def _filled(
    inpainter: Inpainter, scan: Scan, trace: Array, options: MethodOptions, progress: Progress
) -> Array:
    given: Any = trace if getattr(inpainter, "takes_tensors", False) else as_numpy(trace)
    filled = inpainter.inpaint(scan, given, progress)
    if options.match_noise:
        from .inpainting.noise import add_matching_noise

        filled = as_numpy(filled)
        add_matching_noise(filled, as_numpy(trace))
    return filled


def _checked_trace(trace: np.ndarray, scan: Scan) -> np.ndarray:
    trace = np.ascontiguousarray(trace, dtype=bool)
    if trace.shape != scan.projections.shape:
        found, wanted = (" x ".join(map(str, array.shape)) for array in (trace, scan.projections))
        raise InputError(f"The trace is {found} (views, rows, columns), but the scan is {wanted}.")
    if trace.all(axis=(1, 2)).any():
        raise InputError("The trace covers a whole view, which leaves nothing to fill it from.")
    return trace
