"""The scans on which scatter, beam hardening and truncation are measured."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cbctmar.geometry import Geometry
from cbctmar.grid import Grid
from cbctmar.resampling import coarser

from ..simulation.anatomy.canvas import regrid
from ..simulation.anatomy.ct import read_ct
from ..simulation.phantom import Phantom
from ..simulation.sample import Sample
from ..simulation.scanner import Scanner
from ..simulation.simulator import simulate

VOXEL_MM = 1.5
_COLUMNS = 160


@dataclass(frozen=True)
class Scene:
    """A CT file under the data folder or, for a number, a cylinder of water so many mm wide."""

    subject: str | float
    field_mm: float
    at: tuple[float, float, float] = (0, 0, 0)
    """The point that lies at the isocentre, in mm from the subject's centre."""
    mirror_x: float | None = None
    """Where a CT that holds one side of the body is mirrored."""
    even: bool = False
    """Whether all soft tissue is made water, as in a plastic phantom."""
    kv: float = 110
    copper_mm: float = 0.3
    scatter: float = 0.3
    """The share of the scatter that a grid lets through."""
    sod: float = 650
    sdd: float = 1100
    height: float = 0.6
    """The field's height over its width."""
    orbit: str = "full"
    finer: int = 2
    """How many simulated pixels lie along each side of a measured one."""

    def scanner(self) -> Scanner:
        half_fan = np.arcsin(self.field_mm / 2 / self.sod)
        arc = 185 + 2 * np.degrees(half_fan) if self.orbit == "short" else 360
        geometry = Geometry.circle(
            sod=self.sod,
            sdd=self.sdd,
            pixel=2 * self.sdd * np.tan(half_fan) / _COLUMNS,
            shape=(round(self.height * _COLUMNS), _COLUMNS),
            angles_deg=np.linspace(0, arc, 240, endpoint=False),
        )
        if self.orbit == "half-fan":
            geometry = geometry.cropped(rows=(0, geometry.shape[0]), columns=(3 * _COLUMNS // 8, _COLUMNS))
        return Scanner(
            geometry=geometry, kv=self.kv, copper_mm=self.copper_mm, photons=3e5, scatter=self.scatter
        )

    def sample(self, phantom: Phantom) -> Sample:
        """Simulated with finer pixels, which brings more photons to the scatter and so more of its detail."""
        scanner, fine = self.scanner(), self.finer
        coarse = scanner.geometry
        geometry = replace(
            coarse, u=coarse.u / fine, v=coarse.v / fine, shape=tuple(fine * np.array(coarse.shape))
        )
        scanner = replace(scanner, geometry=geometry, photons=scanner.photons / fine**2)
        sample = simulate(phantom, scanner, seed=0, backend="cpu")
        twin, truth = (
            -np.log(coarser(np.exp(-views), (fine, fine))) for views in (sample.twin, sample.truth)
        )
        if not isinstance(self.subject, str) and not any(self.at) and self.orbit == "full":
            # The estimate of the scatter is blotchy, but all views of a centred cylinder and their mirror
            # images must be alike.
            even = np.mean([np.flip(truth.mean(axis=0), axes) for axes in ((), 0, 1, (0, 1))], axis=0)
            twin, truth = twin - truth + even, np.broadcast_to(even, truth.shape)
        return replace(sample, corrupted=twin, twin=twin, truth=truth, path_mm=0 * twin, geometry=coarse)

    def phantom(self, data: Path) -> Phantom:
        length = 1.4 * self.height * self.field_mm + 30
        if not isinstance(self.subject, str):
            half = np.array([self.subject / 2 + 3, self.subject / 2 + 3, length / 2])
            grid = Grid.covering(-half - self.at, half - self.at, voxel=VOXEL_MM)
            x, y, z = grid.axes()
            depth = self.subject / 2 - np.hypot(x + self.at[0], y + self.at[1]) + 0 * z
            return Phantom((1000 * (depth / VOXEL_MM + 0.5).clip(0, 1) - 1000).astype(np.float32), grid)
        ct = read_ct(data / f"{self.subject}.nii.gz")
        hu, at = ct.hu, np.array(self.at, float)
        if self.mirror_x is not None:
            side = hu[..., : round(hu.shape[2] / 2 + self.mirror_x / ct.spacing[0])]
            hu, at[0] = np.concatenate([side, side[..., ::-1]], axis=2), at[0] - self.mirror_x
        missing = max(int((length / 2 + abs(at[2])) / ct.spacing[2] - len(hu) / 2), 0)
        hu = np.pad(hu, ((missing, missing), (0, 0), (0, 0)), mode="reflect")
        if self.even:
            hu = np.where((hu > -250) & (hu < 200), 0, hu)
        source = Grid.of(size=hu.shape[::-1], voxel=ct.spacing, center=-at)
        low, high = source.bounds
        grid = Grid.covering((*low[:2], -length / 2), (*high[:2], length / 2), voxel=VOXEL_MM)
        return Phantom(regrid(hu, source, grid), grid)


def _limb(subject: str | float, field_mm: float, **others: Any) -> Scene:
    """On an extremity scanner with no grid."""
    return replace(Scene(subject, field_mm, kv=90, scatter=1.0, sod=392, sdd=580), **others)


_HEAD, _PELVIS = "anatomy/train/head-vhp", "anatomy/train/pelvis-acrin"
_LIVER, _CHEST = "anatomy/train/spine-nsclc", "anatomy/train/chest-nlst"

SCENES = {
    "validation": {
        "water-120": _limb(120, 160, at=(10, 0, 0), kv=70, copper_mm=0),
        "water-180": _limb(180, 220, kv=100, finer=3),
        "water-280": Scene(280, 380, kv=125, sod=1000, sdd=1500, height=0.4, orbit="half-fan"),
        "plastic-head": Scene(_HEAD, 260, even=True, kv=100, copper_mm=0, sod=1000, sdd=1500, scatter=0.5),
        "head": Scene(_HEAD, 250, scatter=1.0, orbit="short"),
        "thigh": _limb("ct/train/STS_039", 240, at=(10, 0, 0)),
        "lower-leg": _limb("ct/train/STS_032", 190, kv=80, copper_mm=0.1),
        "fatty-thigh": _limb("ct/train/STS_013", 170, at=(0, 10, -40), scatter=0.5),
        "jaw": _limb(_HEAD, 100, at=(0, -40, -35)),
        "pelvis": Scene(_PELVIS, 250, at=(0, 10, -40), kv=125, sod=1000, sdd=1500),
        "hip": Scene(_PELVIS, 160, at=(-90, 10, -65), orbit="short"),
        "sacrum": Scene(_PELVIS, 160, at=(0, 15, 0)),
        "lumbar-spine": Scene(_PELVIS, 160, at=(0, 35, 65)),
        "narrow-spine": _limb(_LIVER, 110, at=(-8, 60, 0), kv=110, scatter=0.3),
        "thoracic-spine": Scene(_CHEST, 160, at=(0, 45, 0), orbit="short"),
        "liver": Scene(_LIVER, 280, at=(0, 15, 0), kv=125, sod=1000, sdd=1500, orbit="half-fan"),
        "shoulder": Scene("anatomy/train/shoulders-acrin", 160, at=(-120, 0, 0)),
    },
    "test": {
        "water-200": _limb(200, 240, finer=3),
        "water-200-grid": _limb(200, 240, scatter=0.3, finer=3),
        "water-200-soft": Scene(200, 250, kv=80, copper_mm=0, scatter=0.5, finer=3),
        "knee": _limb("ct/test/STS_051", 200),
        "spine": Scene("anatomy/test/chest-lungfcp", 160, at=(0, 10, 0)),
        "spine-short": Scene("anatomy/test/chest-lungfcp", 200, at=(20, -10, 0), orbit="short"),
        "pelvis": Scene("anatomy/test/pelvis-sts007", 200, at=(80, -20, 0), mirror_x=80),
        "hip": Scene("anatomy/test/pelvis-sts007", 160, at=(10, -35, 0), mirror_x=80),
    },
}
