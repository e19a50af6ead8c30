"""What a simulated scan looks at."""

from dataclasses import dataclass

import numpy as np

from cbctmar.grid import Grid

METALS = ("titanium", "steel", "cobalt-chrome", "amalgam", "gold")


@dataclass(frozen=True, eq=False)
class MetalPart:
    """One implant on a fine grid of its own. `fraction` is the float32 share of each voxel that is metal."""

    kind: str
    material: str
    fraction: np.ndarray
    grid: Grid


@dataclass(frozen=True, eq=False)
class Phantom:
    """Metal-free anatomy, float32 [z, y, x] in HU, and the implants that displace it."""

    hu: np.ndarray
    grid: Grid
    metal: tuple[MetalPart, ...] = ()
