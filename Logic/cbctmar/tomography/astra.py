"""The `astra` backend: ASTRA's CUDA projectors through tomosipo 0.7. Both are GPL-3 and opt-in."""

import math
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from ..arrays import (
    Array,
    as_float32,
    empty,
    library,
    like,
    moved,
    on_gpu,
    run_beside,
    store,
    unwraps_cpu_tensors,
)
from ..errors import InputError
from ..geometry import Geometry
from ..grid import Grid
from ..methods import Views
from ..runtime.gpu_memory import GpuFull, if_it_fits, make_room
from ..runtime.progress import Progress, silent

LARGEST_BLOCK_BYTES = 2**31
"""A job is halved until its views and its slab each fit in this, and again whenever the GPU fails."""

SMALLEST_BLOCK_BYTES = 2**24
_LONGEST_TEXTURE = 16_384
_TEXTURE_SPARE = 1.1
_BATCH_PIXELS, _BATCH_VIEWS = 2**24, 64
_NEGATIVE_ZERO = -(2**31)


def why_unavailable() -> str | None:
    """None where the backend can run. Without CUDA, projecting would kill the process, so ask first."""
    for package in ("astra", "tomosipo"):
        if find_spec(package) is None:
            return f"the package {package} is not installed (see docs/gpu.md)"
    try:
        import astra

        if not astra.use_cuda():
            return "ASTRA finds no CUDA GPU"
        import tomosipo
    except (ImportError, OSError, AttributeError) as error:
        return f"ASTRA or tomosipo does not load ({' '.join(str(error).split())})"
    if tuple(map(int, tomosipo.__version__.split(".")[:2])) < (0, 7):
        return f"it needs tomosipo 0.7, not {tomosipo.__version__}"
    return None


def tomosipo_geometries(grid: Grid, geometry: Geometry) -> tuple[Any, Any]:
    """The volume and the cone beam, in tomosipo's (z, y, x) order."""
    import tomosipo as ts

    size = np.multiply(grid.size, grid.spacing)
    volume = ts.volume(shape=grid.shape, size=tuple(size[::-1]), pos=grid.center[::-1])
    cone = ts.cone_vec(
        shape=geometry.shape,
        src_pos=geometry.source[:, ::-1].copy(),
        det_pos=geometry.detector[:, ::-1].copy(),
        det_v=geometry.v[:, ::-1].copy(),
        det_u=geometry.u[:, ::-1].copy(),
    )
    return volume, cone


def run_astra(data: Array, out: Array, grid: Grid, geometry: Geometry, *, back: bool) -> None:
    """One call of ASTRA, whose projections are [row, view, column]. A failure leaves `out` as it was.

    The result replaces an array, and is added to a tensor on the GPU, which ASTRA would otherwise clear
    before it fails.
    """
    import astra
    import tomosipo as ts

    if on_gpu(out):
        # ASTRA works on streams of its own, and waits for them before it returns.
        library(out).cuda.synchronize()
    operator = ts.operator(*tomosipo_geometries(grid, geometry), additive=on_gpu(out))
    try:
        (operator.T if back else operator)(data, out=out)
    finally:
        astra.projector3d.delete(operator.astra_projector)


class AstraProjector:
    """Data in main memory goes through the GPU a block at a time. Without CUDA in torch, ASTRA moves it."""

    name = "astra"

    def __init__(self) -> None:
        if reason := why_unavailable():
            raise InputError(f"The astra backend cannot run because {reason}; use --backend cpu.")
        import torch

        self.device = "cuda" if torch.cuda.is_available() else "cpu"

    @unwraps_cpu_tensors
    def forward(self, volume: Any, grid: Grid, geometry: Geometry, progress: Progress = silent) -> Any:
        projections = empty((len(geometry), *geometry.shape), volume)

        def project(views: slice, slab: slice, cone: Geometry, part: Grid) -> bool:
            block = _projected(as_float32(moved(volume[slab], self.device)), part, cone, back=False)
            if block is not None:
                _gather(projections[views], block.swapaxes(0, 1), first=slab.start == 0)
            return block is not None

        _in_blocks(project, grid, geometry, partial(progress, "Projecting"))
        return projections

    @unwraps_cpu_tensors
    def back(
        self,
        projections: Views,
        geometry: Geometry,
        grid: Grid,
        progress: Progress = silent,
        *,
        radius: float = math.inf,
        out: Any = None,
    ) -> Any:
        volume = empty(grid.shape, projections) if out is None else out
        x, y, _ = grid.axes()
        wanted = np.hypot(x, y) <= radius

        def project(views: slice, slab: slice, cone: Geometry, part: Grid) -> bool:
            block = _projected(self._weighted(projections, views.start, cone, part), part, cone, back=True)
            if block is not None:
                block *= like(wanted, block)
                _gather(volume[slab], block, first=views.start == 0)
            return block is not None

        _in_blocks(project, grid, geometry, partial(progress, "Back-projecting"))
        return volume

    def _weighted(self, views: Views, first: int, geometry: Geometry, grid: Grid) -> Any:
        """Views in ASTRA's layout. It weights each by the voxel's volume over the pixel's area: undo that."""
        areas = np.linalg.norm(np.cross(geometry.u, geometry.v), axis=1)
        weights = moved((areas / np.prod(grid.spacing)).astype(np.float32)[:, None, None], self.device)
        count, (rows, columns) = len(geometry), geometry.shape
        weighted = empty((rows, count, columns), weights)
        step = int(np.clip(_BATCH_PIXELS // (rows * columns), 1, _BATCH_VIEWS)) if on_gpu(weighted) else 1

        def weigh(start: int) -> None:
            stop = min(start + step, count)
            batch = views[slice(first + start, first + stop) if on_gpu(weighted) else first + start]
            weighted[:, start:stop] = (moved(batch, self.device) * weights[start:stop]).swapaxes(0, 1)

        run_beside(weighted, weigh, range(0, count, step))
        return weighted


def _in_blocks(
    project: Callable[[slice, slice, Geometry, Grid], bool],
    grid: Grid,
    geometry: Geometry,
    progress: Callable[[float], None],
) -> None:
    """Project each run of views with each slab of the volume, lowest first, halving those that fail."""
    waiting = [(slice(0, len(geometry)), slice(0, grid.shape[0]))]
    done = 0
    while waiting:
        views, slab = waiting.pop()
        cone, part = geometry[views], grid.cropped((slab, slice(None), slice(None)))
        # One view or one slice cannot be halved, so it does not count towards being too large.
        view_bytes = 4 * len(cone) * math.prod(cone.shape) * (len(cone) > 1)
        slab_bytes = 4 * math.prod(part.shape) * (part.shape[0] > 1)
        largest, too_many = max(view_bytes, slab_bytes), len(cone) > _LONGEST_TEXTURE
        allowed = largest <= LARGEST_BLOCK_BYTES and not too_many
        if allowed and if_it_fits(partial(project, views, slab, cone, part)):
            done += len(cone) * part.shape[0]
            progress(done / len(geometry) / grid.shape[0])
        elif allowed and largest <= SMALLEST_BLOCK_BYTES:
            raise GpuFull("ASTRA gave no result, so the GPU is full or unsupported; use --backend cpu.")
        elif too_many or view_bytes > slab_bytes:
            waiting += [(half, slab) for half in _halves(views)]
        else:
            waiting += [(views, half) for half in _halves(slab)]


def _halves(span: slice) -> tuple[slice, slice]:
    middle = (span.start + span.stop) // 2
    return slice(middle, span.stop), slice(span.start, middle)


def _gather(total: Any, block: Array, *, first: bool) -> None:
    if first:
        store(total, block)
    else:
        total += like(block, total)


def _projected(data: Any, grid: Grid, geometry: Geometry, *, back: bool) -> Any:
    """ASTRA's result beside `data`, or None. It fails silently, so it is given an output it cannot make."""
    shape = grid.shape if back else (geometry.shape[0], len(geometry), geometry.shape[1])
    if not on_gpu(data):
        out = np.full(shape, np.nan, np.float32)
        # ASTRA links only writable arrays, even to read them.
        run_astra(np.require(data, np.float32, ["C", "W"]), out, grid, geometry, back=back)
        return out if np.isfinite(out.sum()) else None
    # Adding to a negative zero changes it, even if a plain zero is added.
    data, bits = data.contiguous(), empty(shape, data, "int32").fill_(_NEGATIVE_ZERO)
    if not make_room(int(_TEXTURE_SPARE * 4 * data.numel())):  # ASTRA copies its input into a texture.
        return None
    run_astra(data, bits.view(data.dtype), grid, geometry, back=back)
    return bits.view(data.dtype) if int(bits.max()) != _NEGATIVE_ZERO else None
