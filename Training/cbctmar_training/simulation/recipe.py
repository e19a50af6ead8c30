"""What a data set is made of, and how one of its scanners and phantoms is drawn."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from cbctmar.errors import InputError
from cbctmar.geometry import Geometry
from cbctmar.runtime.limits import check_memory, check_scan_size

from .anatomy.lesions import add_lesions
from .implants import DENTAL_KINDS, Implant
from .phantom import Phantom
from .scanner import CLEAN_PHOTONS, NOISY_PHOTONS, Scanner, preset, random_scanner
from .scenes import random_phantom

_SINGLE_VIEWS_BELOW = 30


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of `cbctmar simulate`, under the same names. None leaves a setting to the scanner."""

    scans: int = 10
    seed: int = 0
    mode: str = "fast"

    ct: Path | None = None
    """A folder of metal-free CT. With none of `ct`, `from_scan` and `radiographs`, anatomy is procedural."""
    from_scan: tuple[Path, ...] = ()
    """Scans with metal, to be rebuilt by the route of Agrawal et al."""
    reading: dict[str, Any] = field(default_factory=dict)
    """Keywords of `read_scan` for them."""
    radiographs: Path | None = None
    """A folder of metal-free radiographs to lay implants over."""
    anatomy: str | None = None
    voxel: float | None = None
    implants: tuple[str, ...] = ()
    """Kinds or STL paths to draw from. By default every kind."""
    material: str | None = None
    metal_free: float = 0.1
    """The share of the scans that have no metal."""
    lesions: float | None = None
    """The share of the scans with fractures, hollows and fragments beside the metal."""

    scanner: str | None = None
    """The word "random", or a preset. By default scans keep their own scanners; the rest are random."""
    views: int | None = None
    binning: int = 1
    detector: tuple[int, int] | None = None
    """(columns, rows) of a random scanner."""
    pixel_at_axis: float | None = None
    kv: float | None = None
    photons: float | str | None = None
    """A number for each pixel, "noisy" or "clean"."""
    scatter: float | None = None
    motion: float = 0.2
    """The share of the random scanners' patients who move."""

    validation: float = 0.15
    """The share of the scans, and of the subjects, that are for validation."""
    hold_out: tuple[str, ...] = ()
    """The validation subjects by name, in place of a share of them."""

    def __post_init__(self) -> None:
        if min(self.scans, self.binning, 1 if self.views is None else self.views) < 1 or self.seed < 0:
            raise InputError(
                "The scans, the views and the binning must be 1 or more, and the seed 0 or more."
            )
        for name in ("metal_free", "lesions", "motion", "validation"):
            if not 0 <= (getattr(self, name) or 0) <= 1:
                raise InputError(f"The share '{name}' must be from 0 to 1, not {getattr(self, name):g}.")
        if sum(map(bool, (self.ct, self.from_scan, self.radiographs))) > 1:
            raise InputError("A data set is made from CT, from scans or from radiographs; give only one.")
        if self.from_scan and (self.implants or self.anatomy):
            raise InputError("Scans bring their own anatomy and implants, so those cannot be chosen.")
        if self.lesions and (self.from_scan or self.radiographs):
            raise InputError("Lesions can be added only to CT and to procedural anatomy.")
        if self.reading and not self.from_scan:
            raise InputError(
                f"The setting '{next(iter(self.reading))}' describes a scan to read, but none is given."
            )
        if (self.detector or self.pixel_at_axis) and not self.has_random_scanners:
            raise InputError("Only random scanners take a detector or a pixel size; bin the others instead.")
        if isinstance(self.photons, str) and self.photons not in ("noisy", "clean"):
            raise InputError(f"Photons must be a number, 'noisy' or 'clean', not {self.photons!r}.")
        for kind in self.implants or ("screw",):
            Implant(kind, self.material)

    @property
    def has_random_scanners(self) -> bool:
        return self.scanner == "random" or not (self.scanner or self.from_scan)

    def draw_scanner(self, rng: np.random.Generator, own: Scanner | None = None) -> Scanner:
        """One scan's scanner. `own` is the one that took its source, if that was a scan."""
        noisy = rng.uniform(*NOISY_PHOTONS)
        if self.has_random_scanners:
            views = self.views or 180
            shape = (self.detector[1], self.detector[0]) if self.detector else None
            check_scan_size((views, *(shape or (1, 1))))
            scanner = random_scanner(
                rng,
                views=views,
                shape=shape,
                pixel_at_axis=self.pixel_at_axis,
                motion_chance=self.motion,
                collimator_chance=0.3 if views < _SINGLE_VIEWS_BELOW else 0,
            )
        elif own and not self.scanner:
            count = len(own.geometry)
            kept = np.linspace(rng.random(), count, min(self.views or count, count), endpoint=False)
            scanner = replace(own, geometry=own.geometry[kept.astype(int)])
        else:
            check_scan_size((self.views or 1, 1, 1))
            scanner = preset(str(self.scanner), views=self.views)
        if self.binning > min(scanner.geometry.shape):
            raise InputError(f"A binning of {self.binning} leaves no pixels.")
        photons = (
            {"noisy": noisy, "clean": CLEAN_PHOTONS}[self.photons]
            if isinstance(self.photons, str)
            else self.photons
        )
        given: dict[str, Any] = {"kv": self.kv, "photons": photons, "scatter": self.scatter}
        scanner = replace(scanner, **{name: value for name, value in given.items() if value is not None})
        return replace(scanner, geometry=scanner.geometry.binned(self.binning, self.binning))

    def draw_implants(self, rng: np.random.Generator, *, dental: bool = True) -> list[Implant]:
        """One to three of the recipe's implants, or none if it names none."""
        kinds = [kind for kind in self.implants if dental or kind not in DENTAL_KINDS]
        return [
            Implant(str(kind), self.material) for kind in rng.choice(kinds, rng.integers(1, 4) * bool(kinds))
        ]

    def draw_phantom(self, rng: np.random.Generator, geometry: Geometry, ct: Path | None) -> Phantom:
        """Anatomy from this CT, or procedural, that fills the beam and sometimes overflows it."""
        to_axis = float(np.mean(geometry.sod / geometry.sdd))
        (pitch_u, pitch_v), (rows, columns) = geometry.pixel, geometry.shape
        offset = abs(geometry.detector[0] @ geometry.u[0]) / pitch_u
        width = np.clip((columns * pitch_u + 2 * offset) * to_axis * rng.uniform(0.9, 1.3), 110, 320)
        height = max(rows * pitch_v * to_axis * (1 + width / 2 / geometry.sod[0]) + 6, 30)
        voxel = self.voxel or max(geometry.pixel_at_axis, width / 320)
        check_memory(20 * width * width * height / voxel**3, "use larger voxels")
        phantom = random_phantom(
            rng,
            [ct] if ct else [],
            voxel=voxel,
            extent_mm=(width, width, height),
            implants=0 if rng.random() < self.metal_free else self.draw_implants(rng, dental=not ct) or None,
            anatomy="ct" if ct else None if self.anatomy == "ct" else self.anatomy,
        )
        if self.lesions and rng.random() < self.lesions:
            add_lesions(rng, phantom)
        if self.material:
            phantom = replace(
                phantom, metal=tuple(replace(part, material=self.material) for part in phantom.metal)
            )
        return phantom
