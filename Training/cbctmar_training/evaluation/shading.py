"""How true the HU of soft tissue are, under scatter, beam hardening and truncation."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from cbctmar import read_scan, reconstruct
from cbctmar.calibration.hounsfield import to_hu
from cbctmar.errors import InputError
from cbctmar.methods import make_projector
from cbctmar.runtime.progress import Progress, silent, tracked
from cbctmar.scan import Scan
from cbctmar.tomography.fdk import fdk
from cbctmar.tomography.field_of_view import Coverage, default_grid

from ..simulation.simulator import simulate
from .cases import read_arrays, write_arrays
from .sets import CACHE, DATA
from .shading_scenes import SCENES, Scene
from .tables import Row

_MU_WATER = 0.02
_VOXEL_MM = 2.0
_PATCH_MM = 5.0  # Errors are averaged over this standard deviation, since noise is not shading.
_INNER = 0.9


def evaluate_shading(
    set_name: str = "test",
    names: Sequence[str] | None = None,
    *,
    data: Path = DATA,
    cache: Path = CACHE,
    progress: Progress = silent,
) -> list[Row]:
    """The scores of each scene's exact line integrals, and of its counts with `scatter` off and auto."""
    scenes = SCENES.get(set_name, {})
    if not scenes or set(names or ()) - scenes.keys():
        known = "; ".join(f"{key}: {', '.join(members)}" for key, members in SCENES.items())
        raise InputError(f"Shading is measured on these sets and cases only. {known}.")
    rows: list[Row] = []
    for name in tracked(names or list(scenes), "Evaluating", progress):
        rows += ShadingCase(scenes[name], data, cache / f"{set_name}-shading" / f"{name}.npz").rows(name)
    return rows


class ShadingCase:
    """A scene's views, and the reconstruction from a perfect detector that is wider than the subject."""

    def __init__(self, scene: Scene, data: Path, file: Path) -> None:
        self.scene, self.geometry = scene, scene.scanner().geometry
        self.grid = default_grid(self.geometry, _VOXEL_MM)
        self.arrays = read_arrays(file)
        if self.arrays.get("stamp") != repr(scene):
            self.arrays = self._simulated(data) | {"stamp": repr(scene)}
            write_arrays(file, self.arrays)
        self.reference = self.arrays["reference"]
        (x, y, z), coverage = self.grid.axes(), Coverage.of(self.geometry)
        self._radii = np.broadcast_to(np.hypot(x, y) / coverage.radius, self.grid.shape)
        bottom, top = coverage.heights(coverage.radius)
        inner = (self._radii < _INNER) & (z > _INNER * bottom) & (z < _INNER * top)
        self.soft = ndimage.binary_erosion(np.abs(self.reference) < 150, iterations=2) & inner

    def _simulated(self, data: Path) -> dict[str, Any]:
        phantom, projector = self.scene.phantom(data), make_projector("cpu")
        sample = self.scene.sample(phantom)
        mu = (phantom.hu / 1000 + 1) * np.float32(_MU_WATER)
        rows, columns = self.geometry.shape
        circle = replace(self.scene, orbit="full").scanner().geometry
        more = round(600 / self.scene.field_mm * columns / 2)
        wide = circle.cropped(rows=(0, rows), columns=(-more, circle.shape[1] + more))
        reference = fdk(projector.forward(mu, phantom.grid, wide), wide, self.grid, projector)
        # A few views without scatter tell how much of the signal it is.
        few = replace(self.scene.scanner(), geometry=self.geometry[::10], scatter=0)
        primary = simulate(phantom, few, seed=0, backend="cpu").truth
        axis = round(float(self.geometry.project(np.zeros(3))[0, 0, 1]))
        return {
            "over_primary": np.exp(primary - sample.truth[::10])[:, rows // 2, axis].mean(),
            "exact": projector.forward(mu, phantom.grid, self.geometry),
            "counts": sample.twin,
            "mu_water": sample.mu_water,
            "reference": to_hu(reference, _MU_WATER),
        }

    def scan(self, stack: str) -> Scan:
        """The stack "exact" or "counts", as if it had been read from raw counts."""
        water = _MU_WATER if stack == "exact" else float(self.arrays["mu_water"])
        return Scan(self.arrays[stack], self.geometry, water, self.scene.kv, {"values": "counts"})

    def volume(self, scan: Scan, **options: Any) -> np.ndarray:
        return sitk.GetArrayFromImage(reconstruct(scan, voxel=_VOXEL_MM, backend="cpu", **options))

    def rows(self, name: str) -> Iterator[Row]:
        yield Row(name, "exact line integrals", self.score(self.volume(self.scan("exact"))))
        off, auto = (self.volume(self.scan("counts"), scatter=setting) for setting in ("off", "auto"))
        yield Row(name, "counts, scatter off", self.score(off))
        noise = {} if isinstance(self.scene.subject, str) else self._noise_scores(off, auto)
        yield Row(name, "counts", self.score(auto) | noise)

    def _noise_scores(self, off: np.ndarray, auto: np.ndarray) -> dict[str, float]:
        """How many times the noise rises at a cylinder's centre, and how much its true scatter explains."""
        centre = (self.soft & (self._radii < 0.25))[1:]
        before, after = (np.diff(hu, axis=0)[centre].std() for hu in (off, auto))
        return {"noise_rise": float(after / before), "explained": float(self.arrays["over_primary"])}

    def score(self, hu: np.ndarray) -> dict[str, float]:
        """The error in soft tissue: its mean, that of the worst ring, and the size that 95 % stay under."""
        error = hu - self.reference
        rings = (self._radii[self.soft] * 10).astype(int)
        counts = np.bincount(rings)
        means = (np.bincount(rings, error[self.soft]) / np.maximum(counts, 1))[counts > 100]
        patches = _local_means(error, self.soft)
        return {
            "mean_hu": float(error[self.soft].mean()),
            "worst_ring_hu": float(np.abs(means).max()),
            "ring_span_hu": float(np.ptp(means)),
            "p95_hu": float(np.quantile(np.abs(patches), 0.95)),
        }


def _local_means(values: np.ndarray, where: np.ndarray) -> np.ndarray:
    """For each voxel of `where`, the mean over its neighbours in `where`."""
    total, count = (
        ndimage.gaussian_filter(image, _PATCH_MM / _VOXEL_MM)[where]
        for image in (values * where, where.astype(np.float32))
    )
    return total / count


def evaluate_head_phantom(data: Path = DATA) -> list[Row]:
    """The spread of the even plastic in the measured head phantom, whose true HU are unknown."""
    scan = read_scan(data / "real-scans/head-phantom/scan.toml")
    volumes = {
        scatter: sitk.GetArrayFromImage(reconstruct(scan, voxel=_VOXEL_MM, scatter=scatter))
        for scatter in ("off", "auto")
    }
    smooth = ndimage.gaussian_filter(volumes["off"], 0.7)
    # The ends are left out, for the screws and the cone's corners.
    plastic = ndimage.binary_erosion(np.abs(smooth) < 200, iterations=3)
    plastic[: len(plastic) // 10] = plastic[-len(plastic) // 6 :] = False
    head = np.array([ndimage.binary_fill_holes(plane > -500) for plane in smooth])
    depth_mm = np.array([ndimage.distance_transform_edt(plane) for plane in head]) * _VOXEL_MM
    shells, levels = (depth_mm // 10).astype(int)[plastic], np.nonzero(plastic)[0] // 5

    def span(hu: np.ndarray, groups: np.ndarray) -> float:
        return float(np.ptp([np.median(hu[plastic][groups == group]) for group in np.unique(groups)]))

    return [
        Row(
            "head-phantom",
            f"scatter {scatter}",
            {
                "rim_to_centre_hu": span(hu, shells),
                "skull_to_neck_hu": span(hu, levels),
                "p5_to_p95_hu": float(np.ptp(np.quantile(_local_means(hu, plastic), [0.05, 0.95]))),
            },
        )
        for scatter, hu in volumes.items()
    ]
