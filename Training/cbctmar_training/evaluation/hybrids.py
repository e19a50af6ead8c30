"""The fixed hybrids: real metal-free volumes, as they are, plus the streaks of simulated metal."""

import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import cbctmar
from cbctmar.grid import Grid

from ..simulation.anatomy.teeth import Tooth
from ..simulation.hybrid.protocol import Protocol
from ..simulation.hybrid.scanning import VirtualScan
from ..simulation.hybrid.streaked import added_by
from ..simulation.implants import DENTAL_KINDS, Implant, fit_implants
from ..simulation.implants.sites import BoneSite
from ..simulation.solids import frame_along
from .cases import distance_from, read_arrays, write_arrays

VERSION = 1
"""Raise it when a change to the simulator should replace the hybrids in every cache."""
_HALF_LENGTH_MM = 45.0
_BEYOND_MM = 45.0
"""A cropped volume is mirrored this far out while it is scanned, for the rest of the patient."""


@dataclass(frozen=True)
class Placed:
    """An implant at (x, y, z) shares of the volume. The surgeon comes from `towards_deg`, +x to +y."""

    kind: str
    material: str
    at: tuple[float, float, float]
    size: float = 1.0
    towards_deg: float = 0.0
    bone_mm: float = 12.0

    def site(self, point: np.ndarray) -> BoneSite | Tooth:
        side = np.cos(np.radians(self.towards_deg)), np.sin(np.radians(self.towards_deg)), 0
        if self.kind not in DENTAL_KINDS:
            return BoneSite.shaft(radius=self.bone_mm, frame=frame_along((0, 0, 1), side), center=point)
        # An upper molar, with the middle of its crown at the point.
        return Tooth.numbered(5, center=point + np.array([0, 0, 5]), frame=frame_along((0, 0, -1), side))


@dataclass(frozen=True, eq=False)
class Hybrid:
    """Volumes [z, y, x] in HU, clipped alike. `metal` is the true mask."""

    truth: np.ndarray
    streaked: np.ndarray
    metal: np.ndarray
    metal_distance_mm: np.ndarray
    spacing: np.ndarray


@dataclass(frozen=True)
class HybridRecipe:
    file: str
    implants: tuple[Placed, ...]
    protocol: Protocol
    ceiling_hu: int = 3071

    def load(self, name: str, data: Path, cache: Path) -> Hybrid:
        path, stamp = cache / f"{name}.npz", repr((VERSION, self))
        kept = read_arrays(path)
        if kept.pop("stamp", None) != stamp:
            kept = vars(self._simulated(np.random.default_rng(zlib.crc32(name.encode())), data))
            write_arrays(path, {"stamp": stamp, **kept})
        return Hybrid(**kept)

    def _simulated(self, rng: np.random.Generator, data: Path) -> Hybrid:
        image = sitk.DICOMOrient(cbctmar.read_volume(data / f"{self.file}.nii.gz"), "LPS")
        whole = Grid.of(size=image.GetSize(), voxel=image.GetSpacing())
        points = [whole.bounds[0] + np.ptp(whole.bounds, axis=0) * each.at for each in self.implants]
        levels = np.flatnonzero(np.abs(whole.axes()[2].ravel() - points[0][2]) < _HALF_LENGTH_MM)
        hu = sitk.GetArrayViewFromImage(image)[levels].astype(np.float32)
        grid = whole.cropped(np.s_[levels[0] : levels[-1] + 1, :, :])

        more = round(_BEYOND_MM / grid.spacing[0]) * (max(grid.size[:2]) < 400)
        wide = replace(grid, size=(grid.size[0] + 2 * more, grid.size[1] + 2 * more, grid.size[2]))
        placed = [
            (Implant(each.kind, each.material, each.size), each.site(point))
            for each, point in zip(self.implants, points, strict=True)
        ]
        metal = fit_implants(rng, placed, within=wide)
        scan = VirtualScan(
            np.pad(hu.clip(min=-1000), ((0,), (more,), (more,)), "reflect"), wide, self.protocol, rng
        )
        added, seen = (
            added_by(metal, scan, wide),
            np.s_[:, more : more + grid.size[1], more : more + grid.size[0]],
        )
        truth, streaked = (
            np.rint(volume.clip(-1024, self.ceiling_hu)).astype(np.int16)
            for volume in (hu, hu + 1000 * (added.implant + added.streaks)[seen])
        )
        distance = distance_from(metal, wide)[seen]
        return Hybrid(truth, streaked, added.metal[seen], distance, np.array(grid.spacing))


_SOFT = Protocol(sharpness=-0.5, slice_blur=0.1, windmill=0.15)
_SHARP = Protocol(sharpness=1.0, noise_hu=30, window="ram-lak")
_CONE = Protocol(beam="cone", kv=90, sod=450, views=400, noise_hu=30, scatter=0.1, linearised=False)
_UNCLIPPED = 30_000


def _one(file: str, *placed: object, protocol: Protocol = _SOFT, ceiling_hu: int = 3071) -> HybridRecipe:
    return HybridRecipe(file, (Placed(*placed),), protocol, ceiling_hu)  # type: ignore[arg-type]


_FACE, _TEETH = "anatomy/test/face-nasalseg", "real-volumes/teeth-no-metal"
_CHEST, _PELVIS = "anatomy/test/chest-lungfcp", "anatomy/test/pelvis-sts007"
_SHOULDER, _SACRUM, _HEAD = "ct/train/STS_037", "anatomy/train/sacrum-sts002", "anatomy/train/head-vhp"

HYBRIDS = {
    "test": {
        "jaw-fillings": HybridRecipe(
            _TEETH,
            tuple(
                Placed("filling", "amalgam", (x, y, 0.1)) for x, y in ((0.62, 0.25), (0.4, 0.25), (0.6, 0.17))
            ),
            _SHARP,
            _UNCLIPPED,
        ),
        "jaw-filling": _one(_FACE, "filling", "amalgam", (0.26, 0.52, 0.06)),
        "jaw-bridge": _one(_FACE, "bridge", "cobalt-chrome", (0.77, 0.48, 0.06), 1, 80, protocol=_CONE),
        "jaw-braces": _one(
            _TEETH, "braces", "steel", (0.5, 0.125, 0.1), 1, 180, protocol=_CONE, ceiling_hu=7000
        ),
        "spine-titanium": _one(_CHEST, "pedicle-screws", "titanium", (0.5, 0.49, 0.5), 0.85, 90),
        "spine-steel": _one(_CHEST, "pedicle-screws", "steel", (0.5, 0.49, 0.4), 0.8, 90, protocol=_SHARP),
        "chest-clips": _one(_CHEST, "clips", "steel", (0.52, 0.35, 0.5), 0.8),
        "chest-port": _one(_CHEST, "port", "titanium", (0.3, 0.17, 0.5), 1, 270, ceiling_hu=2500),
        "chest-lead": _one(_CHEST, "lead", "cobalt-chrome", (0.44, 0.27, 0.5), protocol=Protocol()),
        "pelvis-hip": _one(_PELVIS, "hip", "cobalt-chrome", (0.46, 0.13, 0.35), 1, 180),
        "pelvis-two-hips": _one(
            _PELVIS, "two-hips", "titanium", (0.42, 0.13, 0.35), 1, 180, protocol=Protocol()
        ),
        "pelvis-seeds": _one(_PELVIS, "seeds", "amalgam", (0.75, 0.2, 0.3), 0.9),
        "thigh-nail": _one("ct/test/STS_030", "nail", "titanium", (0.76, 0.64, 0.5), ceiling_hu=_UNCLIPPED),
        "leg-plate": _one("ct/test/STS_035", "plate", "steel", (0.37, 0.47, 0.5), 1, 180, protocol=_CONE),
        "ankle-screws": _one("ct/test/STS_049", "screw", "titanium", (0.5, 0.25, 0.25), protocol=Protocol()),
        "knee-coil": _one("ct/test/STS_051", "coil", "gold", (0.52, 0.42, 0.25), 0.8),
    },
    "validation": {
        "jaw-fillings": HybridRecipe(
            _HEAD, tuple(Placed("filling", "amalgam", (x, 0.19, 0.27)) for x in (0.39, 0.535)), _SHARP
        ),
        "jaw-crown": _one(_HEAD, "crown", "gold", (0.535, 0.19, 0.27), protocol=_CONE),
        "spine-titanium": _one(_SHOULDER, "pedicle-screws", "titanium", (0.855, 0.4, 0.24), 0.85, 90),
        "chest-clips": _one(_SHOULDER, "clips", "steel", (0.45, 0.3, 0.24), 0.8),
        "chest-port": _one(_SHOULDER, "port", "titanium", (0.4, 0.2, 0.24), 1, 270, ceiling_hu=2500),
        "pelvis-hip": _one(_SACRUM, "hip", "cobalt-chrome", (0.36, 0.2, 0.5)),
        "pelvis-outside": _one(_SACRUM, "hip", "steel", (0.4, -0.18, 0.5), protocol=Protocol()),
        "pelvis-seeds": _one(_SACRUM, "seeds", "amalgam", (0.55, 0.3, 0.5), 0.9),
        "thigh-nail": _one("ct/train/STS_039", "nail", "titanium", (0.68, 0.24, 0.5), ceiling_hu=_UNCLIPPED),
        "leg-plate": _one("ct/train/STS_032", "plate", "steel", (0.2, 0.28, 0.5), protocol=_CONE),
        "knee-screws": _one("ct/train/STS_042", "screw", "titanium", (0.19, 0.53, 0.5), protocol=Protocol()),
        "knee-coil": _one("ct/train/STS_042", "coil", "gold", (0.2, 0.68, 0.5), 0.8),
    },
}
"""Changing a recipe changes the reported figures. Of the validation subjects, only the head is trained on."""
