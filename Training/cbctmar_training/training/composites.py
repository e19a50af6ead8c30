"""Training crops for the fast segmenter, put together on the fly from backgrounds and metal."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cbctmar.networks.fast_unet import FAINTEST_PEAK, GREY_PEAK
from cbctmar.resampling import coarser

from ..simulation import overlay, silhouettes
from ..simulation.backdrop import Backdrop, blurred, smoothed
from ..simulation.constructs import random_construct
from ..simulation.sample import TRACE_MM
from ..simulation.silhouettes import Pose, log_uniform
from ..simulation.sketch import Sketch

FAINTEST_GREY = 0.012
"""Metal that brightens a radiograph by less cannot be seen, and does not count in the loss."""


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
    collimated: bool = False
    """Whether blades shade its sides. Mirrored, they would look like bars of metal."""


class Composer:
    """Draws crops from whichever sources it has. Plain solids need none."""

    def __init__(self, radiographs: Sequence[Backdrop], views: Sequence[SimulatedView]) -> None:
        self.radiographs, self.views = radiographs, views
        self.implants = [view.path for view in views if view.path.image.max() > TRACE_MM]
        self.tissues = [view.tissue for view in [view for view in views if not view.collimated] or views]
        # Bone that is shown nearly white is the hardest negative, so it comes up more often, as do mistakes.
        hardness = np.array(
            [0.015 + min(_white_share(r), 0.03) + 0.06 * (r.mistakes is not None) for r in radiographs]
        )
        self.radiograph_shares = hardness / hardness.sum()
        shares = {self.phantom: 0.08}
        if radiographs:
            shares |= {self.displayed: 0.38, self.radiograph_measured: 0.07}
        if views:
            shares |= {self.simulated: 0.35, self.simulated_tissue: 0.08, self.simulated_displayed: 0.04}
        self.makers, self.shares = list(shares), np.array(list(shares.values())) / sum(shares.values())

    def crop(self, rng: np.random.Generator, size: int) -> Crop:
        return self.makers[rng.choice(len(self.makers), p=self.shares)](rng, size)

    def simulated(self, rng: np.random.Generator, size: int) -> Crop:
        """Part of a simulated view, with its own metal."""
        corrupted, path, tissue, collimated = self.views[rng.choice(len(self.views))]
        binning = 2 if rng.random() < 0.12 else 1
        metal = np.argwhere(path.image[::3, ::3] > TRACE_MM) * 3
        places = metal if len(metal) and rng.random() < 0.7 else tissue.anchors[:, :2]
        side = size * binning
        corner = places[rng.integers(len(places))] - rng.uniform(0.1, 0.9, 2) * side
        top, left = np.clip(corner, 0, np.maximum(np.subtract(corrupted.shape, side + 3), 0)).astype(int)
        top, left = np.add((top, left), rng.integers(4, size=2))  # Small views too meet the blocks anew.
        pair = np.stack([image[top : top + side, left : left + side] for image in (corrupted, path.image)])
        pair = np.pad(
            pair, [(0, 0), *((0, side - n) for n in pair.shape[1:])], "edge" if collimated else "symmetric"
        )
        pair = np.rot90(pair[:, :: rng.choice([-1, 1])], int(rng.integers(4)), (1, 2))
        view, path_mm = pair
        if binning > 1:
            signal, path_mm = coarser(np.stack([np.exp(-view), path_mm]), (2, 2))
            view = -np.log(signal)
        view = view * log_uniform(rng, 0.85, 1.2)
        if rng.random() < 0.4:
            other = self.tissues[rng.choice(len(self.tissues))].crop(rng, size, 1.0)[0]
            view += rng.uniform(0, 0.3) * (other - other.min())
        if rng.random() < 0.2:
            view += log_uniform(rng, 0.005, 0.06) * rng.standard_normal(view.shape, np.float32)
        return _finished(rng, view, path_mm > TRACE_MM, np.ones(view.shape, bool), path.pixel_mm * binning)

    def simulated_tissue(self, rng: np.random.Generator, size: int) -> Crop:
        """Simulated anatomy with other metal, on another detector."""
        tissue = self.tissues[rng.choice(len(self.tissues))]
        image, foreign, pose = tissue.crop(rng, size, log_uniform(rng, 0.4, 1.5))
        return self._measured(rng, image * log_uniform(rng, 0.7, 1.35), pose, ~foreign)

    def displayed(self, rng: np.random.Generator, size: int) -> Crop:
        """Metal in a real radiograph, as it is shown."""
        in_shaft = rng.random() < 0.65
        image, foreign, pose = self._radiograph(rng, size, on_shaft=in_shaft)
        if rng.random() < 0.18:  # Other bones lie across these.
            other, also_foreign, _ = self._radiograph(rng, size)
            image = (image + rng.uniform(0.2, 0.9) * (other - other.min())) * rng.uniform(0.65, 1)
            foreign |= also_foreign
        return self._shown(rng, image, pose, ~foreign, in_shaft=in_shaft)

    def simulated_displayed(self, rng: np.random.Generator, size: int) -> Crop:
        """Simulated anatomy shown as a radiograph, for the spines, hips and jaws that real ones lack."""
        tissue = self.tissues[rng.choice(len(self.tissues))]
        image, foreign, pose = tissue.crop(rng, size, log_uniform(rng, 0.7, 1.5))
        return self._shown(rng, overlay.as_radiograph(rng, image), pose, ~foreign, in_shaft=False)

    def radiograph_measured(self, rng: np.random.Generator, size: int) -> Crop:
        """A real radiograph's sharp anatomy, taken as line integrals."""
        image, foreign, pose = self._radiograph(rng, size, on_shaft=rng.random() < 0.4)
        tissue = np.maximum(image - image.min() * rng.random(), 0) * log_uniform(rng, 1.2, 4)
        tissue += log_uniform(rng, 0.05, 3) * (rng.random() < 0.4)
        return self._measured(rng, tissue, pose, ~foreign)

    def phantom(self, rng: np.random.Generator, size: int) -> Crop:
        """Plain solids with sharp edges."""
        row, column = rng.uniform(0.15, 0.85, 2) * size
        pose = Pose((size, size), log_uniform(rng, 0.1, 1.3), row, column, rng.uniform(0, 2 * np.pi))
        return self._measured(rng, silhouettes.random_body(rng, pose), pose, np.ones(pose.shape, bool), 0.6)

    def _radiograph(
        self, rng: np.random.Generator, size: int, *, on_shaft: bool = False
    ) -> tuple[np.ndarray, np.ndarray, Pose]:
        backdrop = self.radiographs[rng.choice(len(self.radiographs), p=self.radiograph_shares)]
        zoom = log_uniform(rng, 0.6, 2.2) if backdrop.pixel_mm > 0.3 else log_uniform(rng, 0.3, 1.3)
        return backdrop.crop(rng, size, zoom if rng.random() < 0.7 else None, on_shaft=on_shaft)

    def _shown(
        self, rng: np.random.Generator, image: np.ndarray, pose: Pose, counts: np.ndarray, *, in_shaft: bool
    ) -> Crop:
        if rng.random() < 0.1:
            image = image + _dressing(rng, pose) * float(np.ptp(image[::4, ::4]))
        bare = image = overlay.regraded(rng, image)
        scale = log_uniform(
            rng, 0.8, 1.3
        )  # The pixel size is a guess, and the bone stays as wide as it looks.
        pose = replace(pose, pixel_mm=pose.pixel_mm * scale, bone_mm=pose.bone_mm * scale)
        trace = np.zeros(pose.shape, bool)
        for path in self._implants(rng, pose, none=0.3, in_shaft=in_shaft, solids=0.06):
            image = overlay.over_radiograph(rng, image, path)
            trace |= path > TRACE_MM
        counts = np.where(trace, image >= bare + FAINTEST_GREY, counts)
        if rng.random() < 0.2:  # Something else in the image has set its window.
            contrast = log_uniform(rng, 0.3, 1)
            image = image * contrast + (1 - contrast) * rng.uniform(0, 0.6) * (rng.random() < 0.4)
        if rng.random() < 0.08:
            covered = 1 - np.exp(-_collimator(rng, pose))
            image = image + covered * (np.float32(rng.choice([0, rng.uniform(0.7, 1)])) - image)
            trace &= covered < 0.5
        peak = GREY_PEAK if rng.random() < 0.7 else log_uniform(rng, FAINTEST_PEAK, 7)
        view = overlay.stored(rng, image) * peak
        return Crop(view, trace, counts, log_uniform(rng, 0.1, 1.5) * (rng.random() < 0.1))

    def _measured(
        self,
        rng: np.random.Generator,
        tissue: np.ndarray,
        pose: Pose,
        counts: np.ndarray,
        solids: float = 0.25,
    ) -> Crop:
        total, path = tissue.astype(np.float32), np.zeros(pose.shape, np.float32)
        for implant in self._implants(rng, pose, none=0.25, in_shaft=False, solids=solids):
            total += overlay.random_attenuation(rng, implant)
            path += implant
        trace = path > TRACE_MM
        thickness = float(np.percentile(tissue[trace] if trace.any() else tissue[::4, ::4], 65))
        counts = np.where(trace, tissue <= thickness + 1.5, counts)  # Scatter and noise may hide it there.
        if rng.random() < 0.06:
            shade = _collimator(rng, pose)
            total += shade
            counts = counts & ~(trace & (shade > 1))
        return _finished(rng, overlay.measured(rng, total, thickness), trace, counts, pose.pixel_mm)

    def _implants(
        self, rng: np.random.Generator, pose: Pose, *, none: float, in_shaft: bool, solids: float
    ) -> Iterator[np.ndarray]:
        """The paths in mm through a few implants, the first at `pose`; with the chance `none`, no implant.

        `solids` is the share of them that are plain beads, rods and blocks.
        """
        for number in range(0 if rng.random() < none else rng.choice([1, 1, 1, 2, 2, 3])):
            at, kind = pose, rng.random()
            if number:
                along, across = rng.normal(0, pose.pixel_mm * pose.shape[0] * 0.17, 2)
                at = pose.moved(
                    along, across, rng.normal(0, 0.06) if rng.random() < 0.5 else rng.uniform(0, 7)
                )
            if kind < solids:
                path = silhouettes.random_solid(rng, at.moved(turn=rng.uniform(0, 7) * rng.integers(2)))
                # A real pixel averages over its area, where an analytic simulator takes one ray.
                yield blurred(path, rng.uniform(0.3, 0.45)) if rng.random() < 0.4 else path
            elif self.implants and kind > 1 - min(solids, 0.2):
                yield self.implants[rng.choice(len(self.implants))].laid_at(rng, at)
            else:
                yield random_construct(rng, at, in_shaft=in_shaft and not number)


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


def _dressing(rng: np.random.Generator, pose: Pose) -> np.ndarray:
    """Plaster, splints and folds along a limb: soft, uneven bands, as a share of the image's contrast."""
    sketch, along = Sketch(pose), np.linspace(-200, 200, 30)
    for _ in range(rng.integers(1, 5)):
        across = rng.normal(0, 35) + rng.normal(0, 0.1) * along + np.cumsum(rng.normal(0, 1.8, len(along)))
        sketch.tube(
            np.stack([along, across], 1), log_uniform(rng, 1.5, 9) * rng.uniform(0.5, 1.3, len(along))
        )
    bands = blurred(sketch.path_mm, rng.uniform(1, 3))
    weave = smoothed(rng.standard_normal(pose.shape, np.float32), rng.uniform(0.7, 3))
    return (
        bands
        * (1 + weave * (rng.uniform(0.1, 0.35) / weave.std()))
        * (rng.uniform(0.1, 0.5) / (bands.max() + 1e-6))
    )
