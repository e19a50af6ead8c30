"""The `astra` backend: ASTRA's CUDA projectors through tomosipo 0.7. Both are GPL-3 and opt-in."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np

from ..errors import InputError
from ..geometry import Geometry
from ..grid import Grid
from ..methods import Views
from ..progress import Progress, run_threaded, silent

LARGEST_BLOCK_BYTES = 2**31
"""A job is halved until its views and its slab each fit in this, and again whenever the GPU fails."""

SMALLEST_BLOCK_BYTES = 2**24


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


def run_astra(data: np.ndarray, out: np.ndarray, grid: Grid, geometry: Geometry, *, back: bool) -> None:
    """One call of ASTRA, whose projections are [row, view, column]. A failure leaves `out` as it was."""
    import astra
    import tomosipo as ts

    operator = ts.operator(*tomosipo_geometries(grid, geometry))
    try:
        # ASTRA links only writable arrays, even to read them.
        (operator.T if back else operator)(np.require(data, np.float32, ["C", "W"]), out=out)
    finally:
        astra.projector3d.delete(operator.astra_projector)


class AstraProjector:
    name = "astra"
    device = "cpu"

    def __init__(self) -> None:
        if reason := why_unavailable():
            raise InputError(f"The astra backend cannot run because {reason}; use --backend cpu.")

    def forward(
        self, volume: np.ndarray, grid: Grid, geometry: Geometry, progress: Progress = silent
    ) -> np.ndarray:
        projections = np.zeros((len(geometry), *geometry.shape), np.float32)
        for views, _, block in _blocks(volume, grid, geometry, progress, back=False):
            projections[views] += block.transpose(1, 0, 2)
        return projections

    def back(
        self,
        projections: Views,
        geometry: Geometry,
        grid: Grid,
        progress: Progress = silent,
        *,
        radius: float = float("inf"),
        out: np.ndarray | None = None,
    ) -> np.ndarray:
        volume = np.empty(grid.shape, np.float32) if out is None else out
        volume.fill(0)
        for _, slab, block in _blocks(projections, grid, geometry, progress, back=True):
            volume[slab] += block
        x, y, _ = grid.axes()
        volume[:, np.hypot(x, y)[0] > radius] = 0
        return volume


def _blocks(
    data: Any, grid: Grid, geometry: Geometry, progress: Progress, *, back: bool
) -> Iterator[tuple[slice, slice, np.ndarray]]:
    """Runs of views and slabs of the volume, each with its share of the result."""
    waiting = [(slice(0, len(geometry)), slice(0, grid.shape[0]))]
    done = 0
    while waiting:
        views, slab = waiting.pop()
        cone, part = geometry[views], grid.cropped((slab, slice(None), slice(None)))
        view_bytes, slab_bytes = 4 * len(cone) * np.prod(cone.shape), 4 * np.prod(part.shape)
        # One view or one slice cannot be halved, so it does not count towards being too large.
        view_bytes, slab_bytes = view_bytes * (len(cone) > 1), slab_bytes * (part.shape[0] > 1)
        largest = max(view_bytes, slab_bytes)
        block = None
        if largest <= LARGEST_BLOCK_BYTES:
            block = _back(data, views.start, part, cone) if back else _forward(data[slab], part, cone)
        if block is not None and np.isfinite(block.sum()):
            yield views, slab, block
            done += len(cone) * part.shape[0]
            progress("Back-projecting" if back else "Projecting", done / len(geometry) / grid.shape[0])
        elif block is not None and largest <= SMALLEST_BLOCK_BYTES:
            raise InputError("ASTRA gave no result, so the GPU is full or unsupported; use --backend cpu.")
        elif view_bytes > slab_bytes:
            waiting += [(half, slab) for half in _halves(views)]
        else:
            waiting += [(views, half) for half in _halves(slab)]


def _halves(span: slice) -> tuple[slice, slice]:
    middle = (span.start + span.stop) // 2
    return slice(middle, span.stop), slice(span.start, middle)


def _forward(volume: np.ndarray, grid: Grid, geometry: Geometry) -> np.ndarray:
    """ASTRA fails silently, so outputs start as NaN."""
    out = np.full((geometry.shape[0], len(geometry), geometry.shape[1]), np.nan, np.float32)
    run_astra(volume, out, grid, geometry, back=False)
    return out


def _back(views: Views, first: int, grid: Grid, geometry: Geometry) -> np.ndarray:
    """ASTRA weights each view by the voxel's volume over the pixel's area, which is undone here."""
    weights = np.linalg.norm(np.cross(geometry.u, geometry.v), axis=1) / np.prod(grid.spacing)
    weighted = np.empty((geometry.shape[0], len(geometry), geometry.shape[1]), np.float32)
    run_threaded(
        lambda i: np.multiply(views[first + i], float(weights[i]), out=weighted[:, i]), range(len(geometry))
    )
    out = np.full(grid.shape, np.nan, np.float32)
    run_astra(weighted, out, grid, geometry, back=True)
    return out
