"""The real scan of a plastic cylinder, with simulated screws added to its measured views."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from cbctmar.calibration.hounsfield import to_hu
from cbctmar.grid import Grid
from cbctmar.io.scans import read_scan
from cbctmar.methods import make_projector
from cbctmar.runtime.progress import Progress
from cbctmar.tomography.fdk import fdk
from cbctmar.tomography.field_of_view import default_grid

from ..simulation.implants.orthopaedic import bone_screw
from ..simulation.implants.voxels import voxelise
from ..simulation.phantom import MetalPart, Phantom
from ..simulation.sample import Sample
from ..simulation.scanner import Scanner
from ..simulation.simulator import simulate

_BEAD_HU = 3000


@dataclass(frozen=True)
class CylinderRecipe:
    """The views gain what the screws change in a simulation of the cylinder, noise and scatter included.

    The measured views stand as the truth, so the truth is noisy and holds the cylinder's own two beads.
    """

    voxel: float = 0.4
    mu_water: float = 0.02
    kv: float = 90
    photons: float = 1000
    smoothing_mm: float = 1.0
    """Volumes are compared after this blur, or a fill would be marked down for lacking the truth's noise."""
    # Metal, diameter and length in mm, the head's place, and the direction.
    screws: tuple[tuple, ...] = (
        ("steel", 3.5, 30, (-15, -6, -3), (1, 0.3, 0.15)),
        ("titanium", 4.0, 28, (6, -14, 6), (-0.3, 1, -0.2)),
    )

    def simulated(self, set_name: str, case: str, data: Path, progress: Progress) -> tuple[Sample, Phantom]:
        scan = read_scan(
            data / "cylinder-scan", sod=308.7, sdd=457.7, pixel=0.3703, axis="horizontal", progress=progress
        )
        geometry = scan.require_geometry()
        grid = default_grid(geometry, 0.75)
        hu = to_hu(fdk(scan.projections, geometry, grid, make_projector("cpu")), self.mu_water)
        parts = tuple(
            MetalPart("screw", metal, *piece)
            for metal, diameter, length, head, direction in self.screws
            for piece in voxelise(bone_screw(diameter=diameter, length=length).aimed(head, direction), 0.15)
        )
        phantom = Phantom(np.clip(hu, -1000, 500), grid, parts)
        scanner = Scanner(geometry=geometry, kv=self.kv, photons=self.photons, scatter=0.5, blur=0.4)
        added = simulate(phantom, scanner, seed=0, backend="cpu", progress=progress)
        real = scan.projections
        corrupted = real + (added.corrupted - added.twin)
        notes = added.notes | {"smoothing_mm": self.smoothing_mm}
        sample = replace(
            added, corrupted=corrupted, twin=real, truth=real, mu_water=self.mu_water, notes=notes
        )
        return sample, replace(phantom, metal=(*parts, _beads(hu, grid)))


def _beads(hu: np.ndarray, grid: Grid) -> MetalPart:
    """The cylinder's own metal, so that its voxels are not scored as tissue."""
    return MetalPart("beads", "steel", ndimage.binary_dilation(hu > _BEAD_HU).astype(np.float32), grid)
