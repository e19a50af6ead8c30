"""A phantom and a scanner in, a sample out."""

from dataclasses import replace
from functools import partial

import numpy as np

from cbctmar.errors import InputError
from cbctmar.methods import make_projector
from cbctmar.runtime.limits import check_memory
from cbctmar.runtime.progress import Progress, renamed, run_threaded, silent

from .detector import Detector
from .fast import Beam, draw_energy
from .monte_carlo import expose
from .motion import moving_geometry
from .paths import Paths, RayTracer, pixel_means
from .phantom import METALS, Phantom
from .sample import Sample
from .scanner import Scanner
from .scatter import ScatterField
from .spectrum import spectrum
from .world import build_world

MODES = ("fast", "monte-carlo")
_PIXELS_AT_ONCE = 16_000_000
_STEP = "Simulating"


def simulate(
    phantom: Phantom,
    scanner: Scanner,
    *,
    seed: int,
    mode: str = "fast",
    backend: str = "auto",
    progress: Progress = silent,
) -> Sample:
    """Scan a phantom with and without its metal. The same seed gives the same sample.

    "fast" ray-traces the primary beam and adds a smooth Monte Carlo estimate of the scatter.
    "monte-carlo" follows every photon of `corrupted` and `twin`; `truth` is the fast mode's in both.
    """
    check_mode(mode)
    _check(phantom, scanner)
    run = _Simulation(phantom, scanner, seed, mode, backend)
    count = len(scanner.geometry)
    at_once = max(_PIXELS_AT_ONCE // run.truth[0].size, 1)
    for first in range(0, count, at_once):
        views = range(first, min(first + at_once, count))
        paths = run.tracer.paths(run.geometry[first : views.stop])
        if mode == "fast":
            report = renamed(progress, _STEP, first / count, views.stop / count)
            run_threaded(partial(run.take_view, paths, first), views, _STEP, report)
        else:  # Here the threads share the photons of one view.
            for view in views:
                run.take_view(paths, first, view, renamed(progress, _STEP, view / count, (view + 1) / count))
    implants = [{"kind": part.kind, "material": part.material} for part in phantom.metal]
    return Sample(
        corrupted=run.corrupted,
        twin=run.twin,
        truth=run.truth,
        path_mm=run.path_mm,
        geometry=scanner.geometry,
        mu_water=run.mu_water(),
        kv=float(scanner.kv),
        notes={"mode": mode, "seed": int(seed), "scanner": scanner.settings(), "implants": implants},
    )


def check_mode(mode: str) -> None:
    if mode not in MODES:
        raise InputError(f"There is no simulation mode named {mode!r}; choose from {', '.join(MODES)}.")


def _check(phantom: Phantom, scanner: Scanner) -> None:
    for volume, grid in [(phantom.hu, phantom.grid), *((part.fraction, part.grid) for part in phantom.metal)]:
        if volume.shape != grid.shape:
            raise InputError(
                f"The phantom has an array of shape {volume.shape} on a grid of shape {grid.shape}."
            )
        if not np.isfinite(volume.max()):
            raise InputError("The phantom has voxels that are not finite numbers.")
    for part in phantom.metal:
        if part.material not in METALS:
            raise InputError(f"There is no metal named {part.material!r}; choose from {', '.join(METALS)}.")
    rows, columns = scanner.geometry.shape
    check_memory(17 * len(scanner.geometry) * rows * columns, "simulate fewer views or fewer pixels")


class _Simulation:
    """What the views of one scan share, and the stacks that they fill."""

    def __init__(self, phantom: Phantom, scanner: Scanner, seed: int, mode: str, backend: str) -> None:
        motion, faults, scatter, noise = np.random.default_rng(seed).spawn(4)
        self.scanner = scanner
        self.geometry = moving_geometry(scanner, motion)
        self.generators = noise.spawn(len(self.geometry))
        self.spectrum = spectrum(
            kv=scanner.kv, aluminium_mm=scanner.aluminium_mm, copper_mm=scanner.copper_mm
        )
        self.beam = Beam(self.spectrum)
        self.detector = Detector(scanner, self.spectrum, faults)
        self.photons = np.float32(scanner.photons) * self.detector.aperture
        self.tracer = RayTracer(phantom, scanner.geometry.pixel_at_axis, make_projector(backend))
        self.world = build_world(phantom) if mode == "monte-carlo" else None
        self.scatter = None
        if scanner.scatter:
            coarse = replace(phantom, metal=self.tracer.coarse_parts)
            self.scatter = ScatterField(coarse, self.geometry, self.spectrum, self.detector.aperture, scatter)
        shape = len(self.geometry), *self.geometry.shape
        self.corrupted, self.twin, self.truth, self.path_mm = (np.zeros(shape, np.float32) for _ in range(4))
        self.has_metal = bool(phantom.metal)
        self.totals = np.zeros((len(self.geometry), 4))

    def take_view(self, paths: Paths, first: int, view: int, progress: Progress = silent) -> None:
        """Fill one view of each stack. `paths` starts at the view `first`."""
        water, bone, metal = (
            paths.water_mm[view - first],
            paths.bone_mm[view - first],
            paths.metal(view - first),
        )
        tissue = self.beam.through_tissue(water, bone)
        expected = self._arriving(tissue, view, metal=False)
        self.truth[view] = self.detector.ideal(expected[1])
        if metal:
            self.path_mm[view][metal.window] = pixel_means(metal.metal_mm.sum(axis=0), paths.rays)

        rng = self.generators[view]
        normals = rng.standard_normal((3, *water.shape), np.float32)
        if self.world is not None:
            kev = expose(self.world, self.geometry[view], self.spectrum, self.photons, rng, progress)
            corrupted, twin = kev[:, 0] + np.float32(self.scanner.scatter) * kev[:, 1]
        else:
            corrupted = twin = draw_energy(expected, normals[:2])
            if self.has_metal:
                primary = self.beam.with_metal(tissue, water, bone, metal) if metal else tissue
                corrupted = draw_energy(self._arriving(primary, view, metal=True), normals[:2])
        self.twin[view] = self.detector.read(twin, normals[2])
        self.corrupted[view] = (
            self.detector.read(corrupted, normals[2]) if self.has_metal else self.twin[view]
        )

        sparse = np.s_[::4, ::4]
        seen = (self.detector.aperture[sparse] > 0.999) & (water[sparse] > 1)
        self.totals[view] = (
            seen.sum(),
            *(image[sparse][seen].sum() for image in (water, bone, self.truth[view])),
        )

    def _arriving(self, primary: np.ndarray, view: int, *, metal: bool) -> np.ndarray:
        expected = primary * self.photons
        if self.scatter:
            expected += np.float32(self.scanner.photons * self.scanner.scatter) * self.scatter.expected(
                view, metal=metal
            )
        return expected

    def mu_water(self) -> float:
        """The attenuation per mm that water shows in this scan, after beam hardening and scatter."""
        rays, water, bone, attenuation = self.totals.sum(axis=0)
        if attenuation <= 0:  # Nothing is in the beam, so calibrate on 100 mm of water.
            passed = self.beam.through_tissue(np.array([0, 100], np.float32), np.zeros(2, np.float32))[1]
            return float(np.log(passed[0] / passed[1]) / 100)
        return float(attenuation / (water + bone * self.beam.bone_per_water(water / rays, bone / rays)))
