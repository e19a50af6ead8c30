"""What a surgeon looks for beside an implant: fractures, hollows and fragments."""

import numpy as np

from ..phantom import Phantom
from ..solids import Solid, cylinder, ellipsoid, frame_along
from .canvas import stencil


def add_lesions(rng: np.random.Generator, phantom: Phantom) -> None:
    """Cut up to two thin gaps into the bone near the metal, and add hollows and dense spots, in place."""
    inside = [np.argwhere(part.fraction[::2, ::2, ::2] > 0.3)[:, ::-1] for part in phantom.metal]
    points = [
        2 * voxels * part.grid.spacing + part.grid.origin
        for voxels, part in zip(inside, phantom.metal, strict=True)
    ]
    metal = np.concatenate([np.empty((0, 3)), *points])
    metal = metal[((metal > phantom.grid.bounds[0]) & (metal < phantom.grid.bounds[1])).all(axis=1)]
    if not len(metal):
        return

    def near_metal(solid: Solid, spread_mm: float) -> Solid:
        frame = frame_along(rng.normal(size=3), rng.normal(size=3))
        return solid.placed(rng.choice(metal) + rng.normal(0, spread_mm, 3), frame)

    def paint(solid: Solid, most_hu: float, added_hu: float = 0.0) -> None:
        lesion = stencil(phantom.hu, phantom.grid, solid, detail=min(phantom.grid.spacing))
        lesion.fill(np.minimum(lesion.window + added_hu * (lesion.window > -300), most_hu))

    for half in rng.uniform(0.25, 1.0, rng.integers(3)):
        paint(near_metal(cylinder(rng.uniform(10, 25), -half, half), 2), 30)
    for _ in range(rng.integers(3, 25)):
        spot = near_metal(ellipsoid(0, rng.uniform(0.9, 2.6) * rng.uniform(0.8, 1.4, 3)), 3.5)
        if rng.random() < 0.7:
            paint(spot, rng.uniform(-80, 60))
        else:
            paint(spot, 1900, rng.uniform(100, 700))
