"""Random slabs of reconstructed volumes, with metal and without, to train `correct-volume` on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from torch.nn import functional

from cbctmar.grid import Grid

from ..anatomy import procedural
from ..anatomy.canvas import stencil
from ..anatomy.ct import Ct, ct_anatomy
from ..anatomy.details import add_details, add_inserts, somewhere
from ..anatomy.teeth import Tooth
from ..anatomy.texture import add_trabeculae
from ..implants import BONE_KINDS, DENTAL_KINDS, Implant, fit_implants, random_kind
from ..implants.sites import BoneSite
from ..phantom import MetalPart
from ..scanner import log_uniform
from ..solids import ellipsoid, frame_along
from .protocol import random_protocol
from .scanning import VirtualScan
from .streaked import Added, added_by

SOURCES = {"ct": 0.53, "ct-rescanned": 0.15, "jaws": 0.2, "limb": 0.02, "extremity": 0.02, "dummy": 0.08}
"""Where the anatomy comes from. The first is a real volume as it is; the rest are scanned with the metal."""
_METAL_FREE = 0.18
_TEETH_IN_CT = 0.22


def random_slab(rng: Generator, cts: Sequence[Ct], side: int) -> tuple[np.ndarray, Added, Grid]:
    """A metal-free slab `side` voxels wide in units of water's attenuation, and what metal adds to it."""
    names = [name for name in SOURCES if cts or not name.startswith("ct")]
    source = names[_weighted(rng, [SOURCES[name] for name in names])]
    ct = cts[_weighted(rng, [each.hu.size for each in cts])] if source.startswith("ct") else None
    beam: Literal["fan", "cone"] = "cone" if rng.random() < (0.25 if source == "ct" else 0.6) else "fan"
    grid = _random_grid(rng, source, ct, beam, side)

    teeth: list[Tooth] = []
    if ct:
        hu = _piece_of(rng, ct, grid) if source == "ct" else ct_anatomy(rng, ct, grid)
    elif source == "jaws":
        hu, teeth = _jaws(rng, grid)
    elif source == "dummy":
        hu = _cylinder(rng, grid)
    else:
        hu = getattr(procedural, source)(rng, grid, cortex_hu=rng.uniform(1200, 2800))
    if source not in ("ct", "dummy"):
        add_trabeculae(rng, hu, grid)
    real = hu.copy()
    if ct and rng.random() < _TEETH_IN_CT:
        jaws, teeth = _jaws(rng, grid)
        np.copyto(hu, jaws, where=(jaws > 200) & (hu > -500))
    add_details(rng, hu, grid, teeth)
    if rng.random() < (0.6 if source == "dummy" else 0.05):
        add_inserts(rng, hu, grid)

    protocol = random_protocol(rng, beam, side)
    metal = () if rng.random() < _METAL_FREE else _random_metal(rng, hu, grid, teeth)
    if source != "ct":
        scan = VirtualScan(hu, grid, protocol, rng)
        return scan.plain(), added_by(metal, scan, grid), grid
    # What was drawn gets a scanner's blur, and the whole a sharper kernel than most of the real volumes have.
    hu = real + ndimage.gaussian_filter(hu - real, (0.4, *[rng.uniform(0.4, 1.1)] * 2), truncate=2.5)
    if protocol.sharpness > 0:
        blurred = ndimage.gaussian_filter(hu, (0, *[rng.uniform(0.8, 1.5)] * 2), truncate=2.5)
        hu += np.float32(protocol.sharpness) * (hu - blurred)
    added = added_by(metal, VirtualScan(hu, grid, protocol, rng), grid) if metal else Added.nothing(grid)
    return hu / np.float32(1000) + 1, added, grid


def _weighted(rng: Generator, weights: Sequence[float]) -> int:
    return int(rng.choice(len(weights), p=np.divide(weights, sum(weights))))


def _random_grid(rng: Generator, source: str, ct: Ct | None, beam: str, side: int) -> Grid:
    if ct and source == "ct":
        voxel = float(ct.spacing[0]) * (1 if rng.random() < 0.45 else log_uniform(rng, 0.35, 1.35))
    else:
        voxel = log_uniform(rng, 55 if source == "jaws" else 70, 400 if source == "dummy" else 260) / side
    thickness = voxel * (rng.choice([1, 1, 1, 2]) if beam == "cone" else log_uniform(rng, 1, 5))
    if ct and source == "ct" and beam == "fan" and rng.random() < 0.6:
        thickness = float(ct.spacing[2])
    depth = 24 if beam == "cone" and side <= 256 else 16
    # The further a slab lies from a cone beam's orbit, the more its streaks slant from slice to slice.
    height = rng.uniform(-1, 1) * min(55, 14_000 * thickness / (side * voxel)) * (beam == "cone")
    return Grid.of(size=(side, side, depth), voxel=(voxel, voxel, min(thickness, 5)), center=(0, 0, height))


def _piece_of(rng: Generator, ct: Ct, grid: Grid) -> np.ndarray:
    """Real slices, mirrored beyond their edges. Half are turned by right angles, to keep their noise."""
    hu, spacing = ct.hu, ct.spacing[::-1]
    if spacing[0] < 1.2 * spacing[1] and rng.random() < 0.3:
        hu = hu.swapaxes(0, rng.integers(1, 3))
    depth, height, width = hu.shape
    levels = (
        rng.uniform(0, depth) // 1
        + (np.arange(grid.size[2]) - grid.size[2] // 2) * grid.spacing[2] / spacing[0]
    )
    levels = depth - 1 - np.abs(levels % (2 * depth - 2) - (depth - 1))
    below = np.minimum(levels.astype(int), depth - 2)
    weights = (levels - below).astype(np.float32)[:, None, None]
    slices = hu[below] * (1 - weights) + hu[below + 1] * weights + 1000

    turn = 1j ** rng.integers(4) if rng.random() < 0.5 else np.exp(1j * rng.uniform(0, 2 * np.pi))
    steps = (np.arange(grid.size[0]) - grid.size[0] // 2) * grid.spacing[0] / ct.spacing[0]
    spare = np.maximum(np.array([width, height]) - np.ptp(steps), 20) / 2
    x, y = np.rint(np.array([width, height]) / 2 + rng.uniform(-spare, spare))
    points = (rng.choice([-1, 1]) * steps + 1j * steps[:, None]) * turn + complex(x, y)
    places = np.stack([2 * points.real / (width - 1) - 1, 2 * points.imag / (height - 1) - 1], -1)
    piece = functional.grid_sample(
        torch.as_tensor(slices, dtype=torch.float32)[None],
        torch.as_tensor(places, dtype=torch.float32)[None],
        mode="bicubic",
        padding_mode="reflection" if rng.random() < 0.6 else "zeros",
        align_corners=True,
    )[0].numpy()
    if rng.random() < 0.5:
        piece += np.float32(rng.uniform(-0.2, 0.8)) * np.maximum(piece - 1150, 0)
    return piece - 1000


def _cylinder(rng: Generator, grid: Grid) -> np.ndarray:
    """The body of a test object: even plastic or water, round or oval."""
    hu = np.full(grid.shape, -1000, np.float32)
    radii = rng.uniform(0.6, 1) * grid.bounds[1][0] * np.array([1, rng.choice([1, rng.uniform(0.6, 1)]), 50])
    stencil(hu, grid, ellipsoid(grid.center, radii)).fill(rng.uniform(-60, 130))
    return hu


def _jaws(rng: Generator, grid: Grid) -> tuple[np.ndarray, list[Tooth]]:
    """Jaws of their natural size, of which a small field sees a part."""
    spare = max(70 - grid.size[0] * grid.spacing[0] / 2, 10)
    offset = rng.uniform((-0.6 * spare, 0, -14), (0.6 * spare, 0.8 * spare, 14))
    head = Grid.of(size=(1, 1, 1), voxel=(170, 170, 120), center=grid.center + offset)
    return procedural.jaws(rng, grid, cortex_hu=rng.uniform(1200, 2400), head=head)


def _random_metal(
    rng: Generator, hu: np.ndarray, grid: Grid, teeth: Sequence[Tooth]
) -> tuple[MetalPart, ...]:
    low, high = grid.bounds
    reach = np.array([0, 0, 7])
    seen = [tooth for tooth in teeth if ((low - reach < tooth.center) & (tooth.center < high + reach)).all()]
    placed: list[tuple[Implant, BoneSite | Tooth]] = []
    if seen and rng.random() < 0.9:
        for index in rng.permutation(len(seen))[: int(log_uniform(rng, 1, 11))]:
            placed.append((Implant(random_kind(rng, DENTAL_KINDS)), seen[index]))
    else:
        middle = np.s_[:, *[slice(len(hu[0]) // 8, -len(hu[0]) // 8)] * 2]
        kinds = {name: replace(kind, frequency=1) for name, kind in BONE_KINDS.items()}
        for _ in range(rng.choice([1, 1, 1, 2, 2, 3])):
            center = somewhere(rng, hu[middle], grid.cropped(middle), rng.choice([200, 200, -200]))
            axis = rng.normal((0, 0, 1), rng.choice([0.1, 0.1, 1]))
            site = BoneSite.shaft(radius=rng.uniform(5, 20), frame=frame_along(axis, rng.normal(size=3)))
            placed.append((Implant(random_kind(rng, kinds)), replace(site, center=center)))
    return fit_implants(rng, placed, voxel=float(np.clip(grid.spacing[0] / 1.6, 0.15, 0.45)), within=grid)
