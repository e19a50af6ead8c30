"""The choice of projector behind `--backend auto`, and the comparison that `check-gpu` makes."""

import logging
import time
from dataclasses import dataclass
from functools import cache

import numpy as np

from ..arrays import as_numpy, moved
from ..errors import InputError
from ..geometry import Geometry
from ..grid import Grid
from ..methods import Projector
from ..runtime.progress import Progress, renamed, silent
from .astra import AstraProjector, why_unavailable
from .cpu import CpuProjector

TOLERANCE_HU = 2.0
TOLERANCE_FORWARD = 0.005

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Agreement:
    """A projector's largest differences from the CPU's answer, and both times, as {backend: {step: s}}.

    `forward` is a share of the largest line integral. `hu` is in an FDK of the same views.
    """

    forward: float
    hu: float
    seconds: dict[str, dict[str, float]]

    @property
    def passed(self) -> bool:
        return self.forward <= TOLERANCE_FORWARD and self.hu <= TOLERANCE_HU


@cache
def best_projector() -> Projector:
    """ASTRA where CUDA is there and a tiny problem agrees with the CPU's answer; otherwise the CPU."""
    if why_unavailable() is None:
        gpu = AstraProjector()
        try:
            if compare_with_cpu(gpu, side=48).passed:
                return gpu
            logger.warning("The GPU disagrees with the CPU, so the CPU is used; see 'cbctmar check-gpu'.")
        except Exception:
            logger.warning("The GPU failed a test, so the CPU is used; see 'cbctmar check-gpu'.")
    return CpuProjector()


def compare_with_cpu(projector: Projector, *, side: int, progress: Progress = silent) -> Agreement:
    """Project and reconstruct a smooth, lopsided water phantom about `side` voxels wide on both."""
    from .fdk import fdk

    if not 48 <= side <= 1024:
        raise InputError(f"The test volume can be 48 to 1024 voxels wide, not {side}.")
    grid = Grid.of(size=(side, side - 2, side * 3 // 4), voxel=160 / side, center=(1.0, -2.0, 3.0))
    angles = np.linspace(0, 360, max(side // 2, 60), endpoint=False)
    geometry = Geometry.circle(
        sod=392, sdd=580, pixel=240 / side, shape=(side, side + 8), angles_deg=angles
    ).shifted(columns=0.3)
    water = _blob(grid, (5, -6, 3), 20) + _blob(grid, (-15, 18, 12), 14)
    views, volumes, seconds = [], [], {}
    for backend in (CpuProjector(), projector):
        started = time.perf_counter()
        step = renamed(progress, f"Projecting on {backend.name}")
        views.append(as_numpy(backend.forward(moved(water, backend.device), grid, geometry, step)))
        projected = time.perf_counter()
        step = renamed(progress, f"Reconstructing on {backend.name}")
        volumes.append(as_numpy(fdk(moved(views[0], backend.device), geometry, grid, backend, progress=step)))
        seconds[backend.name] = {"forward": projected - started, "fdk": time.perf_counter() - projected}
    forward = np.abs(views[1] - views[0]).max() / views[0].max()
    return Agreement(float(forward), 1000 * float(np.abs(volumes[1] - volumes[0]).max()), seconds)


def _blob(grid: Grid, center: tuple[float, float, float], sigma: float) -> np.ndarray:
    x, y, z = (
        np.exp(-0.5 * ((a - c) / sigma) ** 2, dtype=np.float32)
        for a, c in zip(grid.axes(), center, strict=True)
    )
    return x * y * z
