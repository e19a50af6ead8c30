"""How a volume was scanned and reconstructed."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.random import Generator

from cbctmar.geometry import Geometry
from cbctmar.grid import Grid
from cbctmar.methods import WINDOWS

from ..scanner import log_uniform


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """The defaults are a diagnostic CT with a medium kernel. A cone beam's orbit lies in the plane z = 0."""

    beam: Literal["fan", "cone"] = "fan"
    kv: float = 120
    copper_mm: float = 0.2
    sod: float = 570
    views: int = 720
    short: bool = False
    """Half a turn plus the fan, and not a whole one."""
    start_deg: float = 0.0
    pitch: float = 0.9
    """The detector's pixel at the axis, in voxels."""
    noise_hu: float = 15
    """Sets the dose: about the noise that this scanner leaves in the patient without metal."""
    floor: float = 2.0
    """The count of photons below which the scanner no longer believes a reading."""
    scatter: float = 0.02
    """The scatter that is left uncorrected, as a share of the signal behind the patient."""
    blur: float = 0.4
    """The standard deviation of the detector's point spread, in pixels."""
    linearised: bool = True
    """Whether the scanner corrects water's hardening."""
    bone_hardening: float = 1.0
    """The share of bone's hardening that it leaves."""
    window: str = WINDOWS[0]
    sharpness: float = 0.0
    """From -1 for a soft kernel to 2 for one that enhances edges."""
    slice_blur: float = 0.0
    """The share of a slice that comes from each neighbour."""
    windmill: float = 0.0
    """How far, in slices, a helical scan's interpolation swings from view to view."""
    motion_mm: float = 0.0
    """How far the metal moves by itself."""

    def geometry(self, grid: Grid) -> Geometry:
        """A detector, scaled back to the axis, that sees all of the grid in every view."""
        low, high = grid.bounds
        radius = float(np.hypot(*np.abs(grid.bounds).max(axis=0)[:2]))
        sod, pixel, thickness = max(self.sod, 2 * radius), self.pitch * grid.spacing[0], grid.spacing[2]
        fan = np.arcsin(radius / sod)
        scales = sod / (sod + 0.8 * np.array([[-radius], [radius]])) if self.beam == "cone" else 1
        heights = scales * np.array([low[2], high[2]])
        rows = int(np.ceil(np.ptp(heights) / thickness - 1e-6))
        arc = 185 + 2 * np.degrees(fan) if self.short else 360
        circle = Geometry.circle(
            sod=sod,
            sdd=sod,
            pixel=(pixel, thickness),
            shape=(rows, 2 * int(sod * np.tan(fan) / pixel) + 6),
            angles_deg=self.start_deg + np.linspace(0, arc, self.views, endpoint=False),
        )
        return circle.shifted(columns=0.25, rows=(heights.min() + heights.max()) / 2 / thickness)


def random_protocol(rng: Generator, beam: Literal["fan", "cone"], voxels_across: int) -> Protocol:
    is_cone = beam == "cone"
    return Protocol(
        beam=beam,
        kv=float(rng.choice([70, 80, 90, 100, 110, 120] if is_cone else [80, 100, 120, 120, 120, 140])),
        copper_mm=float(rng.choice([0, 0.1, 0.2, 0.5, 0.9])),
        sod=rng.uniform(350, 1000) if is_cone else rng.choice([540, 600, 20_000]),
        views=int(rng.uniform(100, 520) if is_cone else rng.uniform(300, 760) + 0.4 * voxels_across),
        short=rng.random() < 0.3,
        start_deg=rng.uniform(0, 360),
        pitch=log_uniform(rng, 0.7, 1.5) if rng.random() < 0.8 else rng.uniform(1.5, 2.6),
        noise_hu=log_uniform(rng, 8, 110) if is_cone else log_uniform(rng, 3, 45),
        floor=log_uniform(rng, 0.3, 20),
        scatter=log_uniform(rng, 0.01, 0.8)
        if is_cone and rng.random() < 0.8
        else log_uniform(rng, 1e-3, 0.1),
        blur=rng.uniform(0.2, 0.9),
        linearised=rng.random() < (0.5 if is_cone else 0.9),
        bone_hardening=float(rng.choice([0, 0.3, 1, 1])),
        window=str(rng.choice(WINDOWS + WINDOWS[:2])),
        sharpness=float(rng.choice([0, rng.uniform(-1, 0), rng.uniform(0, 1 if is_cone else 2)])),
        slice_blur=rng.uniform(0, 0.25) * (rng.random() < 0.5),
        windmill=0 if is_cone else rng.uniform(0, 0.4) * (rng.random() < 0.5),
        motion_mm=log_uniform(rng, 0.1, 1.2) * (rng.random() < 0.15),
    )
