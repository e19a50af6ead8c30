"""Scans of real torsos, far wider than a limb, with large implants at fixed places."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cbctmar.grid import Grid
from cbctmar.runtime.progress import Progress

from ..simulation.anatomy.canvas import regrid
from ..simulation.anatomy.ct import read_ct
from ..simulation.anatomy.texture import add_trabeculae
from ..simulation.implants import Implant, fit_implants
from ..simulation.phantom import Phantom
from ..simulation.sample import Sample
from ..simulation.simulator import simulate
from .hybrids import Placed
from .recipes import Protocol

_HALF_AXES_MM = 195.0, 135.0
"""A CT is mirrored beyond its faces, and cut to this ellipse."""


@dataclass(frozen=True)
class TorsoRecipe:
    """The isocentre lies `beside_mm` from the implant, and the body's middle `body_mm` from the isocentre."""

    file: str
    implant: Placed
    protocol: Protocol
    beside_mm: tuple[float, float, float] = (0, 0, 0)
    body_mm: tuple[float, float, float] = (0, 0, 0)

    @property
    def voxel(self) -> float:
        return self.protocol.voxel

    def simulated(self, set_name: str, case: str, data: Path, progress: Progress) -> tuple[Sample, Phantom]:
        seed, protocol, placed = zlib.crc32(f"{set_name}/{case}".encode()), self.protocol, self.implant
        rng, ct = np.random.default_rng(seed), read_ct(data / f"{self.file}.nii.gz")
        point = -np.array(self.beside_mm, float)
        length = protocol.shape[0] * protocol.pixel * (1 + _HALF_AXES_MM[0] / protocol.sod) + 6
        half = np.array([*_HALF_AXES_MM, length / 2])
        grid = Grid.covering(self.body_mm - half, self.body_mm + half, voxel=0.9)
        mirrored = np.pad(ct.hu, [(round(150 / step),) for step in ct.spacing[::-1]], "reflect")
        centre = point - (np.array(placed.at) - 0.5) * ct.hu.shape[::-1] * ct.spacing
        source = Grid.of(size=mirrored.shape[::-1], voxel=ct.spacing, center=centre)
        x, y, _ = grid.axes()
        depth = (1 - np.hypot((x - grid.center[0]) / half[0], (y - grid.center[1]) / half[1])) * half[1]
        hu = ((regrid(mirrored.astype(np.float32), source, grid) + 1000) * depth.clip(0, 1) - 1000).astype(
            "f4"
        )
        add_trabeculae(rng, hu, grid)
        implant = Implant(placed.kind, placed.material, placed.size), placed.site(point)
        phantom = Phantom(hu, grid, fit_implants(rng, [implant], within=grid))
        return simulate(phantom, protocol.scanner(), seed=seed, backend="cpu", progress=progress), phantom


_C_ARM = Protocol(
    kv=110, photons=400_000, scatter=0.25, pixel=0.6, voxel=0.6, shape=(160, 320), sod=750, sdd=1200
)
_GANTRY = Protocol(
    kv=125, photons=1_500_000, scatter=0.2, pixel=1.2, voxel=1.2, shape=(112, 336), sod=1000, sdd=1500
)
_SIXTEEN_ROWS = Protocol(
    kv=120, photons=600_000, scatter=0.2, pixel=0.9, voxel=0.9, shape=(16, 448), views=480, sod=570, sdd=1040
)


def _torsos(spine: str, vertebra: tuple, pelvis: str, hip: tuple) -> dict[str, TorsoRecipe]:
    screws = Placed("pedicle-screws", "titanium", vertebra, 0.9, 90)
    hips, stems = (Placed("two-hips", metal, hip, 1, 180) for metal in ("cobalt-chrome", "titanium"))
    return {
        "spine": TorsoRecipe(f"anatomy/{spine}", screws, _C_ARM, (0, 5, 0), (0, -30, 0)),
        "two-hips": TorsoRecipe(f"anatomy/{pelvis}", hips, _GANTRY, (80, 0, -10)),
        "sixteen-rows": TorsoRecipe(f"anatomy/{pelvis}", stems, _SIXTEEN_ROWS, (80, 0, -20)),
    }


TORSO_RECIPES = {
    "test": _torsos("test/chest-lungfcp", (0.51, 0.48, 0.5), "test/pelvis-sts007", (0.48, 0.03, 0.35)),
    "validation": _torsos("train/spine-nsclc", (0.49, 0.69, 0.5), "train/pelvis-acrin", (0.3, 0.5, 0.1)),
}
