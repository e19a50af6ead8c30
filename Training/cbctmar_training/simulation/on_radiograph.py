"""A one-view sample from a real metal-free radiograph."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cbctmar.geometry import Geometry
from cbctmar.methods import make_projector

from .overlay import over_radiograph
from .phantom import MetalPart
from .radiographs import Radiograph
from .sample import Sample
from .voxels import binned_part

WHITE = 4.0
"""Grey levels are scaled to run from 0 to this, like the line integrals of a limb."""


def sample_on_radiograph(
    rng: np.random.Generator, radiograph: Radiograph, implants: Sequence[Sequence[MetalPart]]
) -> Sample:
    """Each implant, given about the origin, is laid on a bright place. Geometry, kV and water are nominal."""
    # Metal must have room to be brighter than the brightest bone.
    image, pixel = radiograph.image * rng.uniform(0.55, 0.8), radiograph.pixel_mm
    geometry = Geometry.circle(sod=1000, sdd=1000, pixel=pixel, shape=image.shape, angles_deg=0)
    middle = (np.array(image.shape) - 1) / 2
    places = np.argwhere(np.ones(image.shape, bool)) - middle
    inner = (np.abs(places) <= 0.8 * middle + 0.5).all(axis=1)  # The border is often a bright collimator.
    bright = places[inner & (image.ravel() >= np.percentile(image.ravel()[inner], 90))]
    path_mm = np.zeros((1, *image.shape), np.float32)
    projector = make_projector("cpu")
    for parts in implants:
        row, column = rng.choice(bright)
        for part in (binned_part(part, pixel) for part in parts):
            grid = replace(
                part.grid, center=tuple(np.add(part.grid.center, (column * pixel, 0, row * pixel)))
            )
            path_mm += projector.forward(part.fraction, grid, geometry)
    shown = over_radiograph(rng, image, path_mm[0]) if implants else image
    corrupted, twin = (np.float32(WHITE) * view[None].astype(np.float32) for view in (shown, image))
    notes = {"mode": "radiograph", "implants": [{"kind": parts[0].kind} for parts in implants if parts]}
    return Sample(
        corrupted=corrupted,
        twin=twin,
        truth=twin,
        path_mm=path_mm,
        geometry=geometry,
        mu_water=0.02,
        kv=60.0,
        notes=notes,
    )
