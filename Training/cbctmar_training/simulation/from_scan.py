"""A phantom from a real scan with metal: section II-B of Agrawal et al. (2023)."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from cbctmar import pipeline
from cbctmar.calibration.hounsfield import water_attenuation
from cbctmar.grid import Grid
from cbctmar.images import grid_of
from cbctmar.methods import make_projector
from cbctmar.runtime.progress import Progress, silent
from cbctmar.scan import Scan
from cbctmar.segmentation.classical.cmar import project_mask
from cbctmar.segmentation.margin import with_margin

from .phantom import MetalPart, Phantom
from .physics import ENERGIES_KEV, MATERIALS, physics_table
from .scanner import Scanner
from .spectrum import spectrum
from .tissue import AIR_BELOW_HU, METAL_FROM_HU, split_tissue

_LIGHTEST_FIRST = ("titanium", "steel", "amalgam")


def scanner_of(scan: Scan) -> Scanner:
    """The scan's own geometry and, if it is known, its kV."""
    scanner = Scanner(geometry=scan.require_geometry())
    return replace(scanner, kv=scan.kv) if scan.kv else scanner


def phantom_from_scan(
    scan: Scan,
    *,
    voxel: float | None = None,
    material: str | None = None,
    backend: str = "auto",
    progress: Progress = silent,
) -> Phantom:
    """Reconstruct, segment, median filter, dilate, clip to 3400 HU, correct, and put the metal back.

    Each piece is of `material`, by default the lightest metal that explains it, as dense as its HU say.
    """
    projector = make_projector(backend)
    scan = replace(scan, mu_water=water_attenuation(scan, projector))
    # Both reconstructions must have the stated geometry, and the scale that water was measured on.
    plain = partial(
        pipeline.reconstruct, voxel=voxel, motion="off", scatter="off", backend=backend, progress=progress
    )
    image = plain(scan)
    hu, grid = sitk.GetArrayFromImage(image), grid_of(image)
    # The median of a mask is its majority.
    metal = ndimage.uniform_filter(hu >= METAL_FROM_HU, 3, output=np.float32) > 0.5
    metal = ndimage.binary_dilation(metal)
    relative_mu = _relative_mu(scanner_of(scan))
    labels, _ = ndimage.label(metal)
    parts = tuple(
        _part(hu[box], labels[box] == label, grid.cropped(box), relative_mu, material)
        for label, box in enumerate(ndimage.find_objects(labels), 1)
    )
    if parts:
        trace = with_margin(project_mask(metal, grid, scan.require_geometry(), projector), 1)
        filled = pipeline.inpaint(scan, trace, inpainter="interpolation", backend=backend, progress=progress)
        image = plain(replace(scan, projections=filled))
        hu = sitk.GetArrayFromImage(image)
    hu[hu < AIR_BELOW_HU] = -1000
    return Phantom(_at_reference_energy(hu, relative_mu), grid, parts)


def with_metal_of(phantom: Phantom, others: Iterable[Phantom]) -> Phantom:
    """The phantom with the others' metal added, each piece where it was in its own scan."""
    return replace(phantom, metal=phantom.metal + tuple(part for other in others for part in other.metal))


def _relative_mu(scanner: Scanner) -> np.ndarray:
    """Each material's attenuation over water's, in this scanner's beam behind 100 mm of water."""
    mu = physics_table().mu
    photons = spectrum(kv=scanner.kv, aluminium_mm=scanner.aluminium_mm, copper_mm=scanner.copper_mm)
    effective = (photons * ENERGIES_KEV * np.exp(-100 * mu[:, 0])) @ mu
    return effective / effective[0]


def _part(
    hu: np.ndarray, mask: np.ndarray, grid: Grid, relative_mu: np.ndarray, material: str | None
) -> MetalPart:
    measured = (1 + np.maximum(hu, METAL_FROM_HU) / 1000) * mask
    peak = np.percentile(measured[mask], 95)
    enough = (name for name in _LIGHTEST_FIRST if relative_mu[MATERIALS.index(name)] >= peak)
    material = material or next(enough, "gold")
    fraction = np.minimum(measured / relative_mu[MATERIALS.index(material)], 1)
    return MetalPart("from-scan", material, fraction.astype(np.float32), grid)


def _at_reference_energy(hu: np.ndarray, relative_mu: np.ndarray) -> np.ndarray:
    """The phantom HU that show as these in this beam, so that bone does not gain its contrast twice."""
    reference = np.arange(-1000, METAL_FROM_HU + 1, 20, dtype=np.float32)
    shown = 1000 * (relative_mu[:2] @ split_tissue(reference) - 1)
    for plane in hu:
        plane[:] = np.interp(np.minimum(plane, METAL_FROM_HU), shown, reference)
    return hu
