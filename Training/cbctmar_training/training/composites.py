"""Training crops for the fast segmenter, put together on the fly from backgrounds and metal."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cbctmar.networks.fast_unet import FAINTEST_PEAK, GREY_PEAK
from cbctmar.reconstruction.upright import bin_views

from ..simulation import overlay, silhouettes
from ..simulation.backdrop import Backdrop, blurred
from ..simulation.sample import TRACE_MM
from ..simulation.silhouettes import Pose, log_uniform


class Crop(NamedTuple):
    """A standardised view, its trace, the pixels that count, and its pixel size or 0 for unknown."""

    view: np.ndarray
    trace: np.ndarray
    counts: np.ndarray
    pixel_mm: float


class SimulatedView(NamedTuple):
    corrupted: np.ndarray
    path: Backdrop
    tissue: Backdrop
    """Without the metal and the noise."""


class Composer:
    """Draws crops from whichever sources it has. Plain solids need none."""

    def __init__(self, radiographs: Sequence[Backdrop], views: Sequence[SimulatedView]) -> None:
        self.radiographs, self.views = radiographs, views
        self.implants = [view.path for view in views if view.path.image.max() > TRACE_MM]
        # Bone that is shown nearly white is the hardest negative, so it comes up more often, as do mistakes.
        hardness = np.array(
            [0.004 + min(_white_share(r), 0.03) + 0.06 * (r.mistakes is not None) for r in radiographs]
        )
        self.radiograph_shares = hardness / hardness.sum()
        shares = {self.phantom: 0.09}
        if radiographs:
            shares |= {self.displayed: 0.34, self.radiograph_measured: 0.07}
        if views:
            shares |= {self.simulated: 0.41, self.simulated_tissue: 0.09}
        self.makers, self.shares = list(shares), np.array(list(shares.values())) / sum(shares.values())

    def crop(self, rng: np.random.Generator, size: int) -> Crop:
        return self.makers[rng.choice(len(self.makers), p=self.shares)](rng, size)

    def simulated(self, rng: np.random.Generator, size: int) -> Crop:
        """Part of a simulated view, with its own metal."""
        corrupted, path, tissue = self.views[rng.choice(len(self.views))]
        binning = 2 if rng.random() < 0.12 else 1
        metal = np.argwhere(path.image[::3, ::3] > TRACE_MM) * 3
        places = metal if len(metal) and rng.random() < 0.7 else tissue.anchors[:, :2]
        side = size * binning
        corner = places[rng.integers(len(places))] - rng.uniform(0.1, 0.9, 2) * side
        top, left = np.clip(corner, 0, np.maximum(np.subtract(corrupted.shape, side), 0)).astype(int)
        pair = np.stack([image[top : top + side, left : left + side] for image in (corrupted, path.image)])
        pair = np.pad(pair, [(0, 0), *((0, side - n) for n in pair.shape[1:])], "symmetric")
        pair = np.rot90(pair[:, :: rng.choice([-1, 1])], int(rng.integers(4)), (1, 2))
        view, path_mm = pair
        if binning > 1:
            view, path_mm = -np.log(bin_views(np.exp(-view), 2, 2)), bin_views(path_mm, 2, 2)
        view = view * log_uniform(rng, 0.85, 1.2)
        if rng.random() < 0.4:
            other = self.views[rng.choice(len(self.views))].tissue.crop(rng, size, 1.0)[0]
            view += rng.uniform(0, 0.3) * (other - other.min())
        if rng.random() < 0.2:
            view += log_uniform(rng, 0.005, 0.06) * rng.standard_normal(view.shape, np.float32)
        return _finished(rng, view, path_mm > TRACE_MM, np.ones(view.shape, bool), path.pixel_mm * binning)

    def simulated_tissue(self, rng: np.random.Generator, size: int) -> Crop:
        """Simulated anatomy with other metal, on another detector."""
        tissue = self.views[rng.choice(len(self.views))].tissue
        image, foreign, pose = tissue.crop(rng, size, log_uniform(rng, 0.4, 1.5))
        return self._measured(rng, image * log_uniform(rng, 0.7, 1.35), pose, ~foreign)

    def displayed(self, rng: np.random.Generator, size: int) -> Crop:
        """Metal in a real radiograph, as it is shown."""
        image, foreign, pose = self._radiograph(rng, size)
        image = overlay.regraded(rng, image)
        pose = replace(pose, pixel_mm=pose.pixel_mm * log_uniform(rng, 0.7, 1.4))
        path = self._metal(rng, pose, none=0.42)
        trace = path > TRACE_MM
        hidden = trace & (image > 0.96)
        image = overlay.stored(rng, overlay.over_radiograph(rng, image, path) if trace.any() else image)
        peak = (FAINTEST_PEAK, GREY_PEAK, log_uniform(rng, FAINTEST_PEAK, 9))[rng.integers(3)]
        view = image * (peak * rng.uniform(1, 1.15))
        return Crop(view, trace, ~(foreign | hidden), log_uniform(rng, 0.1, 1.5) * (rng.random() < 0.15))

    def radiograph_measured(self, rng: np.random.Generator, size: int) -> Crop:
        """A real radiograph's sharp anatomy, taken as line integrals."""
        image, foreign, pose = self._radiograph(rng, size)
        tissue = np.maximum(image - image.min() * rng.random(), 0) * log_uniform(rng, 1.2, 4)
        tissue += log_uniform(rng, 0.05, 3) * (rng.random() < 0.4)
        return self._measured(rng, tissue, pose, ~foreign)

    def phantom(self, rng: np.random.Generator, size: int) -> Crop:
        """Plain solids with sharp edges."""
        row, column = rng.uniform(0.15, 0.85, 2) * size
        pose = Pose((size, size), log_uniform(rng, 0.1, 1.5), row, column, rng.uniform(0, 2 * np.pi))
        return self._measured(rng, silhouettes.random_body(rng, pose), pose, np.ones(pose.shape, bool))

    def _radiograph(self, rng: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray, Pose]:
        backdrop = self.radiographs[rng.choice(len(self.radiographs), p=self.radiograph_shares)]
        zoom = log_uniform(rng, 0.7, 2.2) if backdrop.pixel_mm > 0.3 else log_uniform(rng, 0.3, 1.4)
        return backdrop.crop(rng, size, zoom)

    def _measured(self, rng: np.random.Generator, tissue: np.ndarray, pose: Pose, counts: np.ndarray) -> Crop:
        path = self._metal(rng, pose, none=0.3)
        total = tissue + overlay.random_attenuation(rng, path)
        if rng.random() < 0.15:
            other = self._metal(rng, pose, none=0)
            total += overlay.random_attenuation(rng, other)
            path = path + other
        trace = path > TRACE_MM
        thickness = float(np.percentile(tissue[trace] if trace.any() else tissue[::4, ::4], 65))
        counts = counts & ~(trace & (tissue > thickness + 1.5))  # Scatter and noise may hide it there.
        if rng.random() < 0.06:
            shade = _collimator(rng, pose)
            total += shade
            counts = counts & ~(trace & (shade > 1))
        return _finished(rng, overlay.measured(rng, total, thickness), trace, counts, pose.pixel_mm)

    def _metal(self, rng: np.random.Generator, pose: Pose, *, none: float) -> np.ndarray:
        """The path in mm through a few implants near `pose`; with the chance `none`, through nothing."""
        path = np.zeros(pose.shape, np.float32)
        for number in range(0 if rng.random() < none else rng.choice([1, 1, 1, 2, 2, 3])):
            spread = pose.pixel_mm * pose.shape[0] * (0.2 if number else 0.03)
            turn = rng.normal(0, 0.06) + np.pi * rng.integers(2) if rng.random() < 0.5 else rng.uniform(0, 7)
            at = pose.moved(rng.normal(0, spread), rng.normal(0, spread), turn)
            if self.implants and rng.random() < 0.35:
                path += self.implants[rng.choice(len(self.implants))].laid_at(rng, at)
            else:
                path += silhouettes.random_metal(rng, at)
        # A real pixel averages over its area, where an analytic simulator takes one ray.
        return blurred(path, rng.uniform(0.3, 0.45)) if rng.random() < 0.4 else path


def _finished(
    rng: np.random.Generator, view: np.ndarray, trace: np.ndarray, counts: np.ndarray, pixel_mm: float
) -> Crop:
    """The crop with a gain that its whole view might be given, and with its pixel size or without."""
    most = max(FAINTEST_PEAK / max(float(view[::4, ::4].max()), 0.25), 1)
    gain = most ** (rng.random() * (rng.random() < 0.6))
    return Crop(
        view * gain, trace, counts, pixel_mm * gain * log_uniform(rng, 0.9, 1.1) * (rng.random() < 0.65)
    )


def _white_share(radiograph: Backdrop) -> float:
    """The share of the image's middle that is nearly white."""
    white = radiograph.image > 0.75
    if radiograph.foreign is not None:
        white &= ~radiograph.foreign
    rows, columns = white.shape
    return float(white[rows // 10 : rows - rows // 10, columns // 10 : columns - columns // 10].mean())


def _collimator(rng: np.random.Generator, pose: Pose) -> np.ndarray:
    """The line integrals of a blade that covers one side of the crop."""
    size = pose.shape[0]
    angle = rng.integers(4) * np.pi / 2 + rng.normal(0, 0.02) * rng.integers(2)
    along = Pose(pose.shape, 1.0, size / 2, size / 2, angle).axes[0]
    covered = (along > size / 2 - log_uniform(rng, 3, size / 3)).astype(np.float32)
    return -np.log(1 - blurred(covered, log_uniform(rng, 0.5, 5)) * (1 - log_uniform(rng, 1e-3, 0.1)))
