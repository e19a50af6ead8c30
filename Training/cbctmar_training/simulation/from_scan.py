"""A phantom from a real scan with metal: section II-B of Agrawal et al. (2023)."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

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

from .beyond_field import extended, few_views
from .phantom import MetalPart, Phantom
from .physics import ENERGIES_KEV, MATERIALS, physics_table
from .scanner import Scanner
from .simulator import simulate
from .spectrum import spectrum
from .tissue import AIR_BELOW_HU, METAL_FROM_HU, split_tissue

_LIGHTEST_FIRST = ("titanium", "steel", "amalgam")
_WATER_MM = 100
"""The thickness at which beams are compared: a limb's."""
_NEAR_ENOUGH = 0.95
"""Water's attenuation is an estimate, and differs by this much between a wrist and a knee."""


def scanner_of(scan: Scan) -> Scanner:
    """The scan's geometry and kV, with the hardest beam in which water is as dense as in the scan."""
    usual = Scanner(geometry=scan.require_geometry())
    beams = [(scan.kv or usual.kv, copper) for copper in (usual.copper_mm, 0.2, 0.0)]
    for kv, copper in beams + ([] if scan.kv else [(70.0, 0.0), (50.0, 0.0)]):
        scanner = replace(usual, kv=kv, copper_mm=copper)
        passed = _energies(scanner, _WATER_MM).sum() / _energies(scanner, 0).sum()
        if -np.log(passed) / _WATER_MM >= _NEAR_ENOUGH * (scan.mu_water or 0):
            break
    return scanner


def with_scatter_of(scan: Scan, scanner: Scanner, phantom: Phantom) -> Scanner:
    """The scanner with as much scatter as makes the phantom's views as thick as the scan's."""
    small = few_views(scan.with_gaps_filled())
    clear, hazy = (
        simulate(phantom, replace(scanner, geometry=small.require_geometry(), scatter=factor), seed=0)
        for factor in (0, 1)
    )
    primary, total = (np.exp(-sample.truth[clear.path_mm == 0]) for sample in (clear, hazy))
    factors = np.linspace(0, 5, 101)
    means = [-np.log(primary + factor * np.maximum(total - primary, 0)).mean() for factor in factors]
    misses = np.abs(np.subtract(means, small.projections[clear.path_mm == 0].mean()))
    return replace(scanner, scatter=float(factors[misses.argmin()]))


def phantom_from_scan(
    scan: Scan,
    *,
    voxel: float | None = None,
    material: str | None = None,
    backend: str = "auto",
    progress: Progress = silent,
) -> Phantom:
    """Reconstruct, segment, median filter, dilate, clip to 3400 HU, correct, and put the metal back.

    What `correct` finds is metal too, since a thin shaft falls below the paper's threshold and filter.
    Each piece is of `material`, by default the lightest metal that explains it, as dense as its HU say.
    """
    projector = make_projector(backend)
    scan = replace(scan, mu_water=water_attenuation(scan, projector))
    # Both reconstructions must have the stated geometry, and the scale that water was measured on.
    plain: dict[str, Any] = {"voxel": voxel, "motion": "off", "scatter": "off", "backend": backend}
    found = pipeline.correct(scan, inpainter="interpolation", **plain, progress=progress)
    image = found.uncorrected
    hu, grid = sitk.GetArrayFromImage(image), grid_of(image)
    # The median of a mask is its majority.
    metal = ndimage.uniform_filter(hu >= METAL_FROM_HU, 3, output=np.float32) > 0.5
    thin = (sitk.GetArrayViewFromImage(found.metal) > 0) & ~ndimage.binary_dilation(metal)
    metal = ndimage.binary_dilation(metal | thin)
    relative_mu = _relative_mu(scanner_of(scan))
    labels, _ = ndimage.label(metal)
    parts = tuple(
        _part(hu[box], labels[box] == label, grid.cropped(box), relative_mu, material)
        for label, box in enumerate(ndimage.find_objects(labels), 1)
    )
    if parts:
        trace = with_margin(project_mask(metal, grid, scan.require_geometry(), projector) | found.trace, 1)
        filled = pipeline.inpaint(scan, trace, inpainter="interpolation", backend=backend, progress=progress)
        scan = replace(scan, projections=filled)
        hu = sitk.GetArrayFromImage(pipeline.reconstruct(scan, **plain, progress=progress))
    unseen = hu == -1000  # A reconstruction is exactly air outside its field of view.
    hu[hu < AIR_BELOW_HU] = -1000
    hu, grid = extended(hu, unseen, grid, scan.with_gaps_filled(), projector)
    return Phantom(_at_reference_energy(hu, relative_mu), grid, parts)


def with_metal_of(phantom: Phantom, others: Iterable[Phantom]) -> Phantom:
    """The phantom with the others' metal added, each piece where it was in its own scan."""
    return replace(phantom, metal=phantom.metal + tuple(part for other in others for part in other.metal))


def _energies(scanner: Scanner, water_mm: float) -> np.ndarray:
    """What each bin of the spectrum brings to the detector through so much water."""
    photons = spectrum(kv=scanner.kv, aluminium_mm=scanner.aluminium_mm, copper_mm=scanner.copper_mm)
    return photons * ENERGIES_KEV * np.exp(-water_mm * physics_table().mu[:, 0])


def _relative_mu(scanner: Scanner) -> np.ndarray:
    """Each material's attenuation over water's, in this scanner's beam behind 100 mm of water."""
    effective = _energies(scanner, _WATER_MM) @ physics_table().mu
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
