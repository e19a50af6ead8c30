"""Implants: what kinds there are, and how one is drawn and turned into voxels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from cbctmar.errors import InputError
from cbctmar.grid import Grid

from ..anatomy.teeth import Tooth
from ..phantom import METALS, MetalPart
from ..solids import Solid, box, frame_along, union
from . import dental, large, orthopaedic, soft_tissue
from .sites import BoneSite
from .stl import read_stl
from .voxels import voxelise


@dataclass(frozen=True)
class Kind:
    """A builder, the metals it is usually made of, how often it is drawn, and how coarse it may be."""

    build: Callable[[Generator, Any, float], Solid]
    metals: tuple[str, ...]
    frequency: float = 1.0
    coarseness: float = 1.0


_TRAUMA = ("titanium", "steel")
BONE_KINDS = {
    "screw": Kind(orthopaedic.screws, _TRAUMA, 3),
    "cannulated-screw": Kind(orthopaedic.cannulated_screws, _TRAUMA, 1.5),
    "plate": Kind(orthopaedic.plate, _TRAUMA, 3),
    "nail": Kind(orthopaedic.nail, _TRAUMA, 1.2, 1.25),
    "k-wire": Kind(orthopaedic.k_wires, ("steel", "steel", "titanium"), 1.5),
    "cerclage": Kind(orthopaedic.cerclage, ("steel", "steel", "titanium", "cobalt-chrome"), 0.8),
    "fixator": Kind(orthopaedic.fixator, _TRAUMA, 1.0, 1.5),
    "prosthesis": Kind(orthopaedic.prosthesis, ("cobalt-chrome", "cobalt-chrome", *_TRAUMA), 1.0, 1.75),
    "beads": Kind(orthopaedic.beads, ("steel", "steel", "gold", "titanium"), 0.8),
    "pedicle-screws": Kind(large.pedicle_screws, ("titanium", "titanium", "steel", "cobalt-chrome"), 2, 1.5),
    "hip": Kind(large.hip, ("cobalt-chrome", "cobalt-chrome", *_TRAUMA), 1.0, 2.0),
    "two-hips": Kind(large.two_hips, ("cobalt-chrome", "cobalt-chrome", *_TRAUMA), 0.5, 2.0),
    "blocks": Kind(large.blocks, ("titanium", *METALS), 0.3, 1.25),
    "clips": Kind(soft_tissue.clips, ("titanium", "steel", "steel", "gold"), 0.6),
    "coil": Kind(soft_tissue.coil, ("gold",), 0.3),
    "seeds": Kind(soft_tissue.seeds, ("amalgam", "steel", "gold"), 0.4),
    "lead": Kind(soft_tissue.lead, ("cobalt-chrome", "steel", "gold"), 0.4),
    "port": Kind(soft_tissue.port, _TRAUMA, 0.3),
}
DENTAL_KINDS = {
    "filling": Kind(dental.filling, ("amalgam", "amalgam", "amalgam", "gold"), 3),
    "crown": Kind(dental.crown, ("gold", "cobalt-chrome"), 1.5),
    "post": Kind(dental.post, ("titanium", "steel", "gold")),
    "dental-implant": Kind(dental.fixture, ("titanium",)),
    "bridge": Kind(dental.bridge, ("gold", "cobalt-chrome", "cobalt-chrome"), 0.6),
    "braces": Kind(dental.braces, ("steel",), 0.5),
}
KINDS = BONE_KINDS | DENTAL_KINDS


@dataclass(frozen=True)
class Implant:
    """What to put in. `kind` is a name in `KINDS` or the path of an STL file in mm.

    `material` and `size` (1 suits the bone; an STL keeps its own) are drawn if not given. The implant
    goes into the bone or tooth nearest the point `near`, which may be outside the field of view.
    """

    kind: str | Path
    material: str | None = None
    size: float | None = None
    near: tuple[float, float, float] | None = None

    def __post_init__(self) -> None:
        if self.kind not in KINDS and Path(self.kind).suffix.lower() != ".stl":
            raise InputError(
                f"There is no implant named '{self.kind}'; give an STL or one of {', '.join(KINDS)}."
            )
        if self.material not in (None, *METALS):
            raise InputError(f"There is no metal named {self.material!r}; choose from {', '.join(METALS)}.")


def random_kind(rng: Generator, kinds: dict[str, Kind] = KINDS) -> str:
    """The name of a kind, drawn by how common it is."""
    frequency = np.array([kind.frequency for kind in kinds.values()])
    return str(rng.choice(list(kinds), p=frequency / frequency.sum()))


def fit_implants(
    rng: Generator,
    placed: Sequence[tuple[Implant, BoneSite | Tooth]],
    *,
    voxel: float = 0.2,
    within: Grid | None = None,
) -> tuple[MetalPart, ...]:
    """The implants at their sites, in voxels of about `voxel` mm. Where two meet, the earlier one stays.

    What lies beyond the grid `within` is cut off.
    """
    solids: list[Solid] = []
    parts: list[MetalPart] = []
    for implant, site in placed:
        name = str(implant.kind) if implant.kind in KINDS else "stl"
        kind = KINDS.get(name)
        if kind:
            solid = kind.build(rng, site, implant.size or rng.uniform(0.75, 1.25))
        else:
            kind, solid = KINDS["plate"], read_stl(implant.kind)
        material = implant.material or str(rng.choice(kind.metals))
        solid = solid.placed(site.center, site.frame)
        if within:
            solid &= box(within.center, np.ptp(within.bounds, axis=0) / 2)
        pieces = voxelise(solid - union(solids) if solids else solid, voxel * kind.coarseness)
        parts += [MetalPart(name, material, fraction, grid) for fraction, grid in pieces]
        solids.append(solid)
    return tuple(parts)


def random_implant(
    rng: Generator, kind: str | Path | None = None, material: str | None = None, voxel: float = 0.2
) -> tuple[MetalPart, ...]:
    """One implant about the origin, turned at random, with no anatomy. A large one comes in several parts."""
    implant = Implant(kind or random_kind(rng), material)
    frame = frame_along(rng.normal(size=3), rng.normal(size=3))
    site: BoneSite | Tooth
    if implant.kind in DENTAL_KINDS:
        site = Tooth.numbered(int(rng.integers(7)), center=np.zeros(3), frame=frame)
    else:
        site = BoneSite.shaft(radius=rng.uniform(5, 20), frame=frame)
    return fit_implants(rng, [(implant, site)], voxel=voxel)
