"""Real scans, with simulated metal added to their measured views."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from cbctmar.calibration.hounsfield import to_hu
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
from ..simulation.solids import ellipsoid

_OWN_METAL_HU = 3000


@dataclass(frozen=True, kw_only=True)
class MeasuredRecipe:
    """The views gain what the metal changes in a simulation of the object, noise and scatter included.

    The measured views stand as the truth, so the truth is noisy and holds the object's own metal.
    """

    folder: str
    reading: Mapping[str, Any]
    voxel: float
    photons: float
    densest_hu: float
    """The object is simulated up to this, which leaves its own metal out."""
    screws: tuple[tuple, ...]
    """Metal, diameter and length in mm, the head's place, and the direction."""
    fillings: tuple[tuple, ...] = ()
    """The centre and the radii in mm of each piece of amalgam."""
    rows: int | None = None
    """Only so many rows are kept, which leaves out the object's own metal and its streaks."""
    mu_water: float = 0.02
    kv: float = 90
    smoothing_mm: float = 1.0
    """Volumes are compared after this blur, or a fill would be marked down for lacking the truth's noise."""

    def simulated(self, set_name: str, case: str, data: Path, progress: Progress) -> tuple[Sample, Phantom]:
        scan = read_scan(data / self.folder, **self.reading, progress=progress)
        geometry, real = scan.require_geometry(), scan.projections
        if self.rows:
            real = real[:, : self.rows].copy()
            geometry = geometry.cropped(rows=(0, self.rows), columns=(0, geometry.shape[1]))
        grid = default_grid(geometry, max(self.voxel, 0.75))
        hu = to_hu(fdk(real, geometry, grid, make_projector("cpu")), self.mu_water)
        phantom = Phantom(np.clip(hu, -1000, self.densest_hu), grid, self._parts())
        scanner = Scanner(geometry=geometry, kv=self.kv, photons=self.photons, scatter=0.5, blur=0.4)
        added = simulate(phantom, scanner, seed=0, backend="cpu", progress=progress)
        corrupted = real + (added.corrupted - added.twin)
        notes = added.notes | {"smoothing_mm": self.smoothing_mm}
        sample = replace(
            added, corrupted=corrupted, twin=real, truth=real, mu_water=self.mu_water, notes=notes
        )
        # The object's own metal is named, so that its voxels are not scored as tissue.
        own = MetalPart("own", "steel", ndimage.binary_dilation(hu > _OWN_METAL_HU).astype(np.float32), grid)
        return sample, replace(phantom, metal=(*phantom.metal, own))

    def _parts(self) -> tuple[MetalPart, ...]:
        solids = [
            ("screw", metal, bone_screw(diameter=diameter, length=length).aimed(head, direction))
            for metal, diameter, length, head, direction in self.screws
        ] + [("filling", "amalgam", ellipsoid(*shape)) for shape in self.fillings]
        return tuple(
            MetalPart(kind, metal, *piece) for kind, metal, solid in solids for piece in voxelise(solid, 0.15)
        )


MEASURED_RECIPES = {
    "cylinder": MeasuredRecipe(
        folder="cylinder-scan",
        reading={"sod": 308.7, "sdd": 457.7, "pixel": 0.3703, "axis": "horizontal"},
        voxel=0.4,
        photons=1000,
        densest_hu=500,
        screws=(
            ("steel", 3.5, 30, (-15, -6, -3), (1, 0.3, 0.15)),
            ("titanium", 4.0, 28, (6, -14, 6), (-0.3, 1, -0.2)),
        ),
    ),
    "head-phantom": MeasuredRecipe(
        folder="real-scans/head-phantom",
        reading={},
        rows=160,
        voxel=1.0,
        photons=100_000,
        densest_hu=2500,
        screws=(
            ("titanium", 4.0, 26, (-34, -10, 41), (1, 0.3, 0)),
            ("steel", 3.5, 26, (-34, 17, 41), (1, -0.3, 0)),
            ("titanium", 4.0, 13, (62, 26, 16), (0, 0, 1)),
        ),
        fillings=(((47.5, -22.5, 6), (3, 2.5, 2)), ((58.5, -19.5, 7), (2, 2, 2)), ((47.5, 33, 6), (3, 3, 2))),
    ),
}
"""Each is a set of its own."""
