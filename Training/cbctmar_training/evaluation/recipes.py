"""The fixed sets. Changing a recipe or a seed changes every reported figure."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cbctmar.geometry import Geometry
from cbctmar.runtime.progress import Progress

from ..simulation.implants import Implant
from ..simulation.phantom import Phantom
from ..simulation.sample import Sample
from ..simulation.scanner import Scanner
from ..simulation.scenes import random_phantom
from ..simulation.showcase import lesion_phantom
from ..simulation.simulator import simulate

# For each part of the body: the CT file under the data folder, and the level in it from 0 to 1.
SUBJECTS = {
    "test": {
        "knee": ("ct/test/STS_051.nii.gz", 0.42),
        "lower-leg": ("ct/test/STS_035.nii.gz", 0.55),
        "ankle": ("ct/test/STS_049.nii.gz", 0.3),
        "thigh": ("ct/test/STS_030.nii.gz", 0.5),
    },
    "validation": {
        "knee": ("ct/train/STS_042.nii.gz", 0.45),
        "lower-leg": ("ct/train/STS_032.nii.gz", 0.55),
        "ankle": ("ct/train/STS_032.nii.gz", 0.4),
        "thigh": ("ct/train/STS_039.nii.gz", 0.45),
    },
}


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """A scanner and the voxel size of its volumes. Lengths are in mm, and `pixel` is at the axis."""

    kv: float = 90
    copper_mm: float = 0.3
    photons: float = 70_000
    scatter: float = 0.5
    pixel: float = 0.42
    voxel: float = 0.5
    shape: tuple[int, int] = (192, 384)
    views: int = 240
    arc_deg: float = 360
    sod: float = 392
    sdd: float = 580
    offset: float = 0.0
    """The detector's sideways shift, as a share of its width."""
    roll_deg: float = 0.0
    motion_mm: float = 0.0
    motion_deg: float = 0.0

    def scanner(self) -> Scanner:
        angles = np.linspace(0, self.arc_deg, self.views, endpoint=False)
        pitch = self.pixel * self.sdd / self.sod
        circle = Geometry.circle(sod=self.sod, sdd=self.sdd, pixel=pitch, shape=self.shape, angles_deg=angles)
        return Scanner(
            geometry=circle.shifted(columns=self.offset * self.shape[1]).rolled(self.roll_deg),
            kv=self.kv,
            copper_mm=self.copper_mm,
            photons=self.photons,
            scatter=self.scatter,
            blur=0.4,
            gain=3e-4,
            readout_noise=2,
            motion_mm=self.motion_mm,
            motion_deg=self.motion_deg,
        )


_FINE = Protocol(photons=40_000, pixel=0.3, voxel=0.3, shape=(128, 320))


@dataclass(frozen=True)
class Recipe:
    """One scan. `body` is a part in `SUBJECTS` or "jaws". `width_mm` is the room that the anatomy has."""

    body: str
    implants: tuple[Implant, ...] = ()
    protocol: Protocol = Protocol()
    width_mm: float = 156
    cast: bool = False
    table: bool = False
    cortex_hu: float | None = None

    @property
    def voxel(self) -> float:
        return self.protocol.voxel

    def simulated(self, set_name: str, case: str, data: Path, progress: Progress) -> tuple[Sample, Phantom]:
        seed = zlib.crc32(f"{set_name}/{case}".encode())
        phantom = self._phantom(SUBJECTS[set_name], data, seed)
        return simulate(
            phantom, self.protocol.scanner(), seed=seed, backend="cpu", progress=progress
        ), phantom

    def _phantom(self, subjects: dict[str, tuple[str, float]], data: Path, seed: int) -> Phantom:
        """The phantom, long enough that every ray leaves it through the skin."""
        file, level = subjects.get(self.body, (None, None))
        protocol = self.protocol
        length = protocol.shape[0] * protocol.pixel * (1 + self.width_mm / 2 / protocol.sod) + 6
        return random_phantom(
            np.random.default_rng(seed),
            [data / file] if file else [],
            voxel=max(0.45, self.width_mm / 380),
            extent_mm=(self.width_mm, self.width_mm, length),
            implants=self.implants,
            anatomy="ct" if file else self.body,
            cast=self.cast,
            table=self.table,
            details=False,
            cortex_hu=self.cortex_hu,
            level=level,
        )


@dataclass(frozen=True)
class LesionRecipe:
    """A screw in bone, with or without both lesions. The two scans of a pair have the same noise."""

    material: str
    lesions: bool
    protocol: Protocol = _FINE

    @property
    def voxel(self) -> float:
        return self.protocol.voxel

    def simulated(self, set_name: str, case: str, data: Path, progress: Progress) -> tuple[Sample, Phantom]:
        seed = zlib.crc32(f"{set_name}/{self.material}".encode())
        phantom = lesion_phantom(
            fracture=self.lesions, lucency=self.lesions, material=self.material, seed=seed
        )
        return simulate(
            phantom, self.protocol.scanner(), seed=seed, backend="cpu", progress=progress
        ), phantom


def _central(kind: str, material: str, size: float = 1.0, z: float = 0.0) -> Implant:
    return Implant(kind, material, size, near=(0.0, 0.0, z))


_DENTAL_WORK = (
    *[Implant("filling", "amalgam")] * 3,
    Implant("crown", "gold"),
    Implant("crown", "cobalt-chrome"),
    Implant("post", "steel"),
    Implant("dental-implant", "titanium"),
)
_FULL_MOUTH = (
    Implant("braces", "steel"),
    *[Implant("filling", "amalgam")] * 6,
    *[Implant("crown", "cobalt-chrome")] * 2,
    Implant("bridge", "gold"),
)
_DENTAL = Protocol(kv=90, copper_mm=0.2, pixel=0.38, voxel=0.45, sod=450, sdd=660)

RECIPES = {
    "steel-plate": Recipe("lower-leg", (_central("plate", "steel"),), table=True),
    "screws": Recipe(
        "knee",
        (_central("cannulated-screw", "steel", z=-10), _central("screw", "titanium", z=20)),
        Protocol(kv=96),
    ),
    "motion": Recipe("ankle", (_central("plate", "steel"),), Protocol(motion_mm=2.0, motion_deg=1.0)),
    "outside-field": Recipe(
        "thigh", (_central("fixator", "steel"),), Protocol(kv=100, pixel=0.36), width_mm=136
    ),
    "coarse-voxels": Recipe(
        "knee",
        (_central("k-wire", "steel"), _central("cerclage", "steel", z=20)),
        Protocol(pixel=0.6, voxel=0.6, shape=(160, 304)),
        width_mm=170,
    ),
    "thin-titanium": Recipe(
        "ankle",
        (_central("plate", "titanium", 0.55), _central("k-wire", "titanium", 1.0, z=-15)),
        Protocol(kv=85, pixel=0.35, voxel=0.45),
        width_mm=130,
    ),
    "small-titanium": Recipe(
        "lower-leg", (_central("screw", "titanium", 0.55),), Protocol(kv=100, pixel=0.38), width_mm=142
    ),
    "dental": Recipe("jaws", _DENTAL_WORK, _DENTAL, width_mm=142),
    "prosthesis": Recipe(
        "knee", (_central("prosthesis", "cobalt-chrome"),), Protocol(kv=120, copper_mm=0.5, pixel=0.45)
    ),
    "truncation": Recipe(
        "thigh",
        (_central("nail", "titanium"), _central("cerclage", "steel", z=-15)),
        Protocol(kv=110, photons=120_000, pixel=0.35),
        width_mm=210,
        table=True,
    ),
    "short-scan": Recipe(
        "lower-leg",
        (_central("nail", "steel"),),
        Protocol(kv=80, photons=40_000, arc_deg=210),
        cast=True,
    ),
    "half-fan": Recipe(
        "thigh",
        (_central("plate", "titanium"),),
        Protocol(kv=125, voxel=0.6, shape=(192, 320), sod=1000, sdd=1500, offset=0.32, roll_deg=0.4),
        width_mm=200,
        table=True,
    ),
    "full-mouth": Recipe("jaws", _FULL_MOUTH, _DENTAL, width_mm=142),
    "wires-and-seeds": Recipe(
        "knee",
        (
            _central("seeds", "amalgam", 0.8),
            _central("clips", "titanium", 0.8, z=22),
            _central("lead", "steel", 0.6, z=-22),
        ),
    ),
    "clean-knee": Recipe("knee", table=True),
    "clean-dense-cortex": Recipe("thigh", (), Protocol(kv=70, copper_mm=0.1), cortex_hu=2200),
    "clean-teeth": Recipe("jaws", (), _DENTAL, width_mm=142),
    "clean-cast": Recipe("ankle", (), Protocol(kv=80), cast=True),
    "clean-low-dose": Recipe("lower-leg", (), Protocol(photons=5000, arc_deg=210), cast=True, cortex_hu=2000),
    "clean-truncated": Recipe(
        "thigh", (), Protocol(pixel=0.35, motion_mm=1.5, motion_deg=0.5), width_mm=190, table=True
    ),
}
"""Both sets follow these recipes, each with its own subjects and seeds."""

LESION_RECIPES = {
    f"{state}-{material}": LesionRecipe(material, lesions=state == "lesions")
    for material in ("steel", "titanium")
    for state in ("lesions", "intact")
}
