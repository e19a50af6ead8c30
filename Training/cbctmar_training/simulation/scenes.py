"""Whole phantoms: anatomy, its surroundings, and implants in its bones or teeth."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from cbctmar.errors import InputError
from cbctmar.grid import Grid

from .anatomy import procedural
from .anatomy.ct import ct_anatomy, read_ct
from .anatomy.details import add_details
from .anatomy.surroundings import CAST_MM, add_cast, add_table
from .anatomy.teeth import Tooth
from .anatomy.texture import add_trabeculae
from .implants import BONE_KINDS, DENTAL_KINDS, Implant, fit_implants, random_kind
from .implants.sites import BoneSite, Skeleton
from .phantom import Phantom

ANATOMIES = {"ct": 0.68, "limb": 0.08, "extremity": 0.1, "jaws": 0.14, "dummy": 0.0}
"""The sources of anatomy, and how often each is drawn."""


def random_phantom(
    rng: Generator,
    ct_files: Sequence[Path] = (),
    *,
    voxel: float = 0.6,
    extent_mm: ArrayLike = (154.0, 154.0, 58.0),
    implants: int | Sequence[Implant | str | Path] | None = None,
    anatomy: str | None = None,
    cast: bool | None = None,
    table: bool | None = None,
    details: bool = True,
    cortex_hu: float | None = None,
    level: float | None = None,
    metal_voxel: float = 0.2,
) -> Phantom:
    """A phantom about the origin that fills `extent_mm` (x, y, z). Whatever is left at None is drawn.

    `implants` is a number of them (0 for none), or a list of `Implant`s, kinds or STL paths. `anatomy` is
    a name in `ANATOMIES`; dental work always gets jaws. `level` is the height in the CT, from 0 to 1.
    `details` allows natural teeth, air cells, lung, iodine and cement.
    """
    if not voxel > 0 or np.min(extent_mm) < 4 * voxel:
        raise InputError("A phantom needs a positive voxel size and an extent of at least four voxels.")
    half = np.broadcast_to(extent_mm, 3) / 2
    grid = Grid.covering(-half, half, voxel=voxel)
    listed = [] if implants is None or isinstance(implants, int | np.integer) else implants
    wanted = [implant if isinstance(implant, Implant) else Implant(implant) for implant in listed]
    anatomy = _choose_anatomy(rng, anatomy, wanted, has_ct=bool(ct_files))
    cast = anatomy != "jaws" and rng.random() < 0.15 if cast is None else cast
    table = anatomy != "jaws" and rng.random() < 0.35 if table is None else table
    margin_mm = 2.0 + CAST_MM * cast + 4.0 * table

    teeth: list[Tooth] = []
    if anatomy == "ct":
        ct = read_ct(ct_files[int(rng.integers(len(ct_files)))])
        hu = ct_anatomy(rng, ct, grid, margin_mm=margin_mm, level=level, cortex_hu=cortex_hu)
    elif anatomy == "jaws":
        hu, teeth = procedural.jaws(rng, grid, margin_mm=margin_mm, cortex_hu=cortex_hu)
    else:
        draw = {"limb": procedural.limb, "extremity": procedural.extremity, "dummy": procedural.dummy}[
            anatomy
        ]
        hu = draw(rng, grid, margin_mm=margin_mm, cortex_hu=cortex_hu)

    if implants is None:
        implants = int(rng.integers(1, 8) if teeth else rng.choice([1, 2, 3], p=[0.55, 0.33, 0.12]))
    if isinstance(implants, int | np.integer):
        wanted = [Implant(random_kind(rng, DENTAL_KINDS if teeth else BONE_KINDS)) for _ in range(implants)]
    placed = _choose_sites(rng, wanted, hu, grid, teeth)
    if anatomy != "dummy":
        add_trabeculae(rng, hu, grid)
        if details:
            add_details(rng.spawn(1)[0], hu, grid, teeth)
    if cast:
        add_cast(rng, hu, grid)
    if table:
        add_table(rng, hu, grid)
    return Phantom(hu, grid, fit_implants(rng, placed, voxel=metal_voxel))


def _choose_anatomy(rng: Generator, name: str | None, implants: list[Implant], *, has_ct: bool) -> str:
    dental = any(implant.kind in DENTAL_KINDS for implant in implants)
    if name is None and not dental:
        usable = [key for key in ANATOMIES if (has_ct or key != "ct") and not (implants and key == "jaws")]
        chances = np.array([ANATOMIES[key] for key in usable])
        return str(rng.choice(usable, p=chances / chances.sum()))
    if name not in (None, *ANATOMIES):
        raise InputError(f"There is no anatomy named {name!r}; choose from {', '.join(ANATOMIES)}.")
    if dental and name not in (None, "jaws"):
        raise InputError(f"Dental work needs the anatomy 'jaws', not {name!r}.")
    if name == "ct" and not has_ct:
        raise InputError("The anatomy 'ct' needs at least one CT volume.")
    return name or "jaws"


def _choose_sites(
    rng: Generator, implants: list[Implant], hu: np.ndarray, grid: Grid, teeth: list[Tooth]
) -> list[tuple[Implant, BoneSite | Tooth]]:
    """A site for each implant: mostly near the middle, and for one in five anywhere in the phantom."""
    skeleton = Skeleton(hu, grid) if any(implant.kind not in DENTAL_KINDS for implant in implants) else None
    free = list(teeth)
    placed: list[tuple[Implant, BoneSite | Tooth]] = []
    for implant in implants:
        anywhere = implant.kind in DENTAL_KINDS or rng.random() < 0.2
        near = implant.near or rng.uniform(*grid.bounds) * (1.0 if anywhere else 0.3)
        if skeleton and implant.kind not in DENTAL_KINDS:
            placed.append((implant, skeleton.site(rng, near=near, within=5.0 if implant.near else 15.0)))
        elif free:
            away = np.linalg.norm([tooth.center - near for tooth in free], axis=1)
            placed.append((implant, free.pop(away.argmin() if implant.near else rng.integers(len(free)))))
        else:
            raise InputError(
                f"The jaws have only {len(teeth)} teeth for {len(implants)} pieces of dental work."
            )
    return placed
