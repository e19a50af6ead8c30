"""A user's scan as a phantom on disk, so that it is reconstructed once for all its samples."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cbctmar.calibration.hounsfield import water_attenuation
from cbctmar.errors import InputError
from cbctmar.geometry import Geometry
from cbctmar.grid import Grid
from cbctmar.io.atomic import atomic_path
from cbctmar.io.scans import read_scan
from cbctmar.methods import make_projector

from .from_scan import phantom_from_scan, scanner_of, with_metal_of, with_scatter_of
from .phantom import MetalPart, Phantom
from .recipe import Recipe
from .scanner import Scanner


def rebuild(scan_path: Path, recipe: Recipe, path: Path) -> None:
    """Read a scan and write its phantom and its scanner to `path`."""
    scan = read_scan(scan_path, **recipe.reading)
    scan = replace(scan, mu_water=water_attenuation(scan, make_projector()))
    phantom = phantom_from_scan(scan, voxel=recipe.voxel, material=recipe.material)
    if not phantom.metal:
        raise InputError(f"The scan {scan_path} holds no metal in its field of view.")
    scanner = with_scatter_of(scan, scanner_of(scan), phantom)
    geometry = scanner.geometry
    grids = [phantom.grid, *(part.grid for part in phantom.metal)]
    with atomic_path(path) as temporary:
        np.savez(
            temporary,
            phantom.hu,
            *(part.fraction for part in phantom.metal),
            grids=[[grid.size, grid.spacing, grid.center] for grid in grids],
            materials=[part.material for part in phantom.metal],
            vectors=[geometry.source, geometry.detector, geometry.u, geometry.v],
            shape=geometry.shape,
            kv=scanner.kv,
            copper_mm=scanner.copper_mm,
            scatter=scanner.scatter,
        )


def load_rebuilt(paths: Sequence[Path]) -> tuple[Phantom, Scanner]:
    """The first file's phantom and scanner, with the metal of all the files."""
    (phantom, scanner), *others = map(_load, paths)
    return with_metal_of(phantom, (other for other, _ in others)), scanner


def _load(path: Path) -> tuple[Phantom, Scanner]:
    with np.load(path) as arrays:
        grids = [Grid.of(size=size, voxel=voxel, center=center) for size, voxel, center in arrays["grids"]]
        parts = tuple(
            MetalPart("from-scan", str(material), arrays[f"arr_{i}"], grids[i])
            for i, material in enumerate(arrays["materials"], 1)
        )
        source, detector, u, v = arrays["vectors"]
        geometry = Geometry(source, detector, u, v, arrays["shape"])
        # Release 0.2.0 stored only the kV.
        beam: dict[str, Any] = {
            name: float(arrays[name]) for name in ("kv", "copper_mm", "scatter") if name in arrays
        }
        return Phantom(arrays["arr_0"], grids[0], parts), Scanner(geometry=geometry, **beam)
