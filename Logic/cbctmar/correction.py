"""The whole of `correct`, step by step. `metal/tuning.py` holds its numbers.

1. Mark the metal's shadows in the views.
2. Fit one `Metal` to what those shadows add to the views. It checks and completes the marks.
3. Fill the trace with what the anatomy alone would have cast.
4. Fit the metal further to measured minus filled. What it does not explain goes back into the views.
5. Reconstruct, and add the metal.

So whatever leaves the views returns to the volume, and a false mark costs nothing.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import SimpleITK as sitk
from torch import Tensor

from .arrays import Array, as_numpy, as_tensor, like
from .images import voxels_of
from .inpainting.learned_prior import learned_fill
from .inpainting.noise import add_matching_noise
from .metal.finding import find_metal, is_mostly_metal
from .metal.frequency_split import split_frequencies
from .metal.model import Metal
from .metal.networks import Networks
from .metal.returning import outline, put_back, refined, restore_views
from .metal.subsets import subsets
from .metal.tracing import overruled
from .metal.working import Views, Working
from .methods import Inpainter, MethodOptions, Segmenter
from .reporting import MOSTLY_METAL, NO_METAL, timed, warn
from .result import Result
from .runtime.limits import release_freed_memory
from .runtime.progress import Progress, renamed
from .scan import Scan
from .segmentation.checked import Checked
from .segmentation.margin import with_margin
from .tomography.fdk import SLAB_BYTES
from .tomography.imaging import Imaging, Volume
from .tomography.shadows import slices_reached


@dataclass(frozen=True, kw_only=True)
class Correction:
    """`marks` says where the metal is, but within the output's grid `given_metal` has the last word.

    With no `inpainter`, the fill comes from a learned prior.
    """

    job: Imaging
    marks: Segmenter | np.ndarray
    given_metal: np.ndarray | None
    inpainter: Inpainter | None
    networks: Networks
    margin: int
    frequency_split: bool
    options: MethodOptions
    report: dict[str, Any]
    progress: Progress

    def __call__(self, scan: Scan) -> Result:
        job, report = self.job, self.report
        work = Working(Views.of(scan, job.projector))
        with timed(report, "segment"):
            trace, metal = self._found(scan, work)
            if self.given_metal is not None:
                trace = overruled(work, trace, metal, self.given_metal, job.grid)
                metal = find_metal(work.views, work.binned(trace), self.networks, self.progress)
        marked = int(trace.count_nonzero())
        report.update(metal_found=marked > 0, trace_share=marked / trace.numel(), metal_mm3=0.0)
        if not marked or is_mostly_metal(work.views, work.binned(trace)):
            return self._uncorrected(scan, trace, metal, MOSTLY_METAL if marked else NO_METAL)

        with timed(report, "inpaint"):
            holes = with_margin(trace, self.margin)
            bits = np.packbits(as_numpy(trace), axis=-1)  # Memory is at its fullest from here on.
            del trace
            filled = self._filled(scan, work, holes, metal)
        with timed(report, "reinsert"):
            rays = subsets(work.full, filled, holes)
            metal = refined(metal, rays, work.full, job.grid, self.progress)
            restore_views(filled, metal, rays)
            if self.options.match_noise:
                add_matching_noise(noisy := as_numpy(filled), as_numpy(holes))
                filled = like(noisy, filled)
            changed = slices_reached(holes, work.full.geometry, job.grid)
            del rays, holes, work
            release_freed_memory()
        with timed(report, "reconstruct"):
            after = self._volume(like(filled, scan.views), 0, changed)
            del filled
            before = self._volume(scan.views, 0.5)
            for unchanged in (slice(changed.start), slice(changed.stop, None)):
                after.voxels[unchanged] = before.voxels[unchanged]
        with timed(report, "reinsert"):
            mask = job.blank(sitk.sitkUInt8)
            put_back(
                as_tensor(after.voxels), as_tensor(before.voxels), voxels_of(mask).view(bool), metal, job
            )
            volume, uncorrected, mask = after.finished(), before.finished(), self._reported(mask)
            if self.frequency_split:
                split_frequencies(after.voxels, before.voxels, voxels_of(mask).view(bool), job.grid)
        volume.SetMetaData("cbctmar.method", f"MAR: {report['segmenter']} trace, {report['inpainter']} fill")
        found = np.unpackbits(bits, axis=-1, count=scan.projections.shape[2]).view(bool)
        return Result(volume, uncorrected, mask, found, report)

    def _found(self, scan: Scan, work: Working) -> tuple[Tensor, Metal]:
        """Only the default segmenter's marks are changed by the metal. Any others are taken as they are."""
        marks = self.marks
        if isinstance(marks, Checked):
            return marks.trace_and_metal(scan, work, self.networks, self.progress)
        if not isinstance(marks, np.ndarray):
            marks = marks.segment(scan, self.progress)
        trace = as_tensor(marks, work.full.measured.device)
        return trace, find_metal(work.views, work.binned(trace), self.networks, self.progress)

    def _filled(self, scan: Scan, work: Working, holes: Tensor, metal: Metal) -> Tensor:
        if self.inpainter is None:
            return learned_fill(work, holes, metal, self.networks, self.progress)
        given: Any = holes if getattr(self.inpainter, "takes_tensors", False) else as_numpy(holes)
        return as_tensor(self.inpainter.inpaint(scan, given, self.progress), holes.device).contiguous()

    def _volume(self, views: Array, start: float, slices: slice = slice(None)) -> Volume:
        progress = renamed(self.progress, "Reconstructing", start, start + 0.5)
        return self.job.volume(views, progress, slices=slices, slab_bytes=SLAB_BYTES // 2)  # Two are held.

    def _reported(self, mask: sitk.Image) -> sitk.Image:
        if self.given_metal is not None:
            voxels_of(mask)[...] = self.given_metal
        voxels = int(np.count_nonzero(sitk.GetArrayViewFromImage(mask)))
        self.report["metal_mm3"] = round(voxels * math.prod(self.job.grid.spacing), 1)
        return mask

    def _uncorrected(self, scan: Scan, trace: Tensor, metal: Metal, reason: str) -> Result:
        with timed(self.report, "reconstruct"):
            image = self.job.volume(scan.views, self.progress).finished()
        warn(self.report, reason)
        mask = self.job.blank(sitk.sitkUInt8)
        outline(voxels_of(mask).view(bool), metal, self.job)
        return Result(image, sitk.Image(image), self._reported(mask), as_numpy(trace), self.report)
