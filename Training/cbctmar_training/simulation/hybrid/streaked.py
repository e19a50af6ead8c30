"""What metal adds to a volume, split into the implant, which should stay, and its streaks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from cbctmar.boxes import bounding_box
from cbctmar.grid import Grid

from ..phantom import MetalPart
from ..voxels import occupied
from .scanning import VirtualScan


@dataclass(frozen=True, eq=False)
class Added:
    """Arrays [z, y, x] in units of water's attenuation. `metal` is the mask that a search should find."""

    implant: np.ndarray
    streaks: np.ndarray
    metal: np.ndarray

    @classmethod
    def nothing(cls, grid: Grid) -> "Added":
        return cls(np.zeros(grid.shape, "f4"), np.zeros(grid.shape, "f4"), np.zeros(grid.shape, bool))


def added_by(metal: Sequence[MetalPart], scan: VirtualScan, grid: Grid) -> Added:
    """The implant is the metal as the scanner blurs it, to the foot of its edge. Its halo is a streak."""
    if not metal:
        return Added.nothing(grid)
    holds = occupied(metal, grid)
    implant, mask = np.zeros(grid.shape, np.float32), np.zeros(grid.shape, bool)
    box = bounding_box(holds, 6) or (slice(0, 1),) * 3
    change, share = scan.with_metal(metal, box)

    share = share.clip(min=0) * ndimage.maximum_filter(holds[box], (3, 5, 5))
    height = share / np.maximum(ndimage.maximum_filter(share, (1, 7, 7)), 1e-3)
    moments = (ndimage.uniform_filter(share * other, (1, 7, 7)) for other in (change[box], share))
    brightness = (next(moments) / (next(moments) + 1e-5)).clip(min=0)
    bright = share * brightness * np.maximum(np.clip((height - 0.2) / 0.2, 0, 1), holds[box])
    mask[box] = ((height > 0.5) & (bright > 1)) | (share > 0.5)
    # Inside the metal there is no better truth than what the scanner showed.
    implant[box] = change[box] - np.clip(1 - bright / 1.5, 0, 1) * ~mask[box] * (change[box] - bright)
    return Added(implant, change - implant, mask)
