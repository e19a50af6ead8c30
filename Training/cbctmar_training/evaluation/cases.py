"""A scan with all that scoring it needs, kept on disk so that it is made once."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal
from zipfile import BadZipFile

import numpy as np
from scipy import ndimage

from cbctmar.calibration.body import fit_body
from cbctmar.calibration.hounsfield import to_hu
from cbctmar.grid import Grid
from cbctmar.io.atomic import atomic_path
from cbctmar.methods import make_projector
from cbctmar.resampling import coarser
from cbctmar.tomography.fdk import fdk
from cbctmar.tomography.truncation import Body

from ..simulation.phantom import MetalPart
from ..simulation.sample import Sample
from ..simulation.voxels import occupied
from .metrics import Regions, volume_scores
from .real_scores import AWAY_MM

_PROBE_STEP = 5
_SAME_WITHIN = 1e-3


class Case:
    """A sample, the grid that it is reconstructed on, and the true metal on that grid.

    `metal_share` is the share of each voxel that is metal. With a `folder`, its reconstructions and
    baselines are kept there.
    """

    def __init__(
        self,
        name: str,
        sample: Sample,
        grid: Grid,
        metal_distance_mm: np.ndarray,
        metal_share: np.ndarray,
        folder: Path | None = None,
    ) -> None:
        self.name, self.sample, self.grid, self.metal_distance_mm = name, sample, grid, metal_distance_mm
        self.metal_share, self._folder = metal_share, folder

    @property
    def has_metal(self) -> bool:
        return bool(self.sample.trace.any())

    @property
    def voxel(self) -> float:
        return self.grid.spacing[0]

    @property
    def volume_options(self) -> dict[str, Any]:
        """The keywords that make `reconstruct` and `correct` use this case's grid.

        A moving patient's truth keeps the motion's blur, so there the motion is left in.
        """
        motion = "off" if self.sample.notes["scanner"]["motion_mm"] else "auto"
        return {"voxel": self.voxel, "size": self.grid.size, "center": self.grid.center, "motion": motion}

    @cached_property
    def body(self) -> Body | None:
        """The outline that extends truncated rows. All volumes share it, so only the metal is scored."""
        return fit_body(self.sample.scan(), make_projector("cpu"))

    @cached_property
    def reference(self) -> np.ndarray:
        """The noise-free, metal-free reconstruction in HU."""
        return self.remembered("reference", lambda case: {"hu": case.reconstructed("truth")})["hu"]

    @cached_property
    def uncorrected(self) -> np.ndarray:
        """The plain reconstruction in HU."""
        return self.remembered("uncorrected", lambda case: {"hu": case.reconstructed("corrupted")})["hu"]

    @cached_property
    def noise_floor(self) -> dict[str, float]:
        """The scores of the same scan without its metal."""
        return self.remembered("noise-floor", lambda case: case.score(case.reconstructed("twin")))

    @cached_property
    def regions(self) -> Regions:
        sway_mm = self.sample.notes["scanner"]["motion_mm"] / 2
        return Regions.of(self._smoothed(self.reference), self.metal_distance_mm, clearance_mm=1 + sway_mm)

    def score(self, hu: np.ndarray) -> dict[str, float]:
        """The `volume_scores` of an array on this case's grid."""
        smoothed = np.where(self.regions.implant, hu, self._smoothed(hu))
        return volume_scores(smoothed, self._smoothed(self.reference), self.regions, self.uncorrected)

    def _smoothed(self, hu: np.ndarray) -> np.ndarray:
        """A volume as it is compared: unchanged, unless the truth is a measured scan with its own noise."""
        if not (sigma_mm := self.sample.notes.get("smoothing_mm")):
            return hu
        metal_free = np.where(self.metal_distance_mm > 1, hu, self.reference)
        return ndimage.gaussian_filter(metal_free, sigma_mm / self.voxel, truncate=3)

    def reconstructed(self, stack: Literal["corrupted", "twin", "truth"]) -> np.ndarray:
        """One of the sample's stacks through FDK, in HU."""
        return self.reconstruction_of(getattr(self.sample, stack))

    def reconstruction_of(self, views: np.ndarray) -> np.ndarray:
        mu = fdk(views, self.sample.geometry, self.grid, make_projector("cpu"), body=self.body)
        return to_hu(mu, self.sample.mu_water)

    def remembered(self, name: str, measure: Callable[[Case], Mapping[str, Any]]) -> dict[str, Any]:
        """The arrays or numbers that `measure` gives for this case, from the folder if they still hold.

        They are taken to hold while `measure` gives what it gave before on a miniature of the case. So a
        change to a baseline's code is noticed, and a change to other code costs nothing.
        """
        if self._folder is None:
            return dict(measure(self))
        path = self._folder / f"{name}.npz"
        probe = {f"probe-{key}": value for key, value in measure(self._miniature).items()}
        kept = read_arrays(path)
        if not all(key in kept and _alike(kept[key], value) for key, value in probe.items()):
            kept = dict(measure(self)) | probe
            write_arrays(path, kept)
        return {
            key: value if np.ndim(value) else float(value) for key, value in kept.items() if key not in probe
        }

    @cached_property
    def _miniature(self) -> Case:
        step, sample, grid = _PROBE_STEP, self.sample, self.grid
        stacks: dict[str, Any] = {
            name: coarser(getattr(sample, name)[::step], (step, step))
            for name in ("corrupted", "twin", "truth", "path_mm")
        }
        small = replace(sample, geometry=sample.geometry[::step].binned(step, step), **stacks)
        distance = self.metal_distance_mm[::step, ::step, ::step]
        coarse = Grid.of(size=distance.shape[::-1], voxel=self.voxel * step, center=grid.center)
        return Case(self.name, small, coarse, distance, self.metal_share[::step, ::step, ::step])


def distance_from(metal: tuple[MetalPart, ...], grid: Grid) -> np.ndarray:
    return distance_to(occupied(metal, grid), grid)


def distance_to(metal: np.ndarray, grid: Grid) -> np.ndarray:
    """Each voxel's distance in mm from the nearest that holds metal, or infinity where that is far."""
    holds = metal.view(np.uint8)
    distance = np.full(grid.shape, np.inf, np.float32)
    reach = int(AWAY_MM / min(grid.spacing)) + 1
    for box in ndimage.find_objects(holds):
        near = tuple(slice(max(side.start - reach, 0), side.stop + reach) for side in box)
        distance[near] = ndimage.distance_transform_edt(holds[near] == 0, sampling=grid.spacing[::-1])
    return distance


def read_arrays(path: Path) -> dict[str, Any]:
    """The arrays in a cache file. A missing or damaged one holds none."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return dict(arrays)
    except (OSError, ValueError, EOFError, BadZipFile):
        return {}


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    with atomic_path(path) as temporary, open(temporary, "wb") as file:
        np.savez(file, **arrays)


def _alike(old: np.ndarray, new: Any) -> bool:
    old, new = (np.nan_to_num(np.asarray(value, float), posinf=0) for value in (old, new))
    scale = old.std() if old.ndim else abs(old)
    return old.shape == new.shape and bool(np.abs(old - new).mean() <= _SAME_WITHIN * scale)
