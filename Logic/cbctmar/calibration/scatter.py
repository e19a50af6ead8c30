"""Taking scatter and beam hardening out of views, given their strengths."""

from dataclasses import dataclass

import numpy as np

from ..geometry import Geometry
from ..resampling import coarser, finer
from ..runtime.jit import kernel

# Standard deviations over the gap between the axis and the detector, from the simulator's Monte Carlo.
_COMPTON_WIDTH, _RAYLEIGH_WIDTH = 0.35, 0.06
_VEIL_MM = 20  # The standard deviation of the light and the X-rays that spread within a flat panel.
_ESCAPE = 0.85  # Under 1, since photons that scatter twice find a way round thick tissue.
_CELLS = 40  # Along each side of a view. Scatter has no finer detail.
_MOST_SCATTER = 0.9  # Of a pixel's signal. Behind metal the rest is too little to be known.
_HARDENED = 10  # The line integral by which a beam has lost most of its soft photons.


@dataclass(frozen=True)
class Correction:
    """All at their defaults, it changes nothing."""

    compton: float = 0.0
    """The strength of the scatter that spreads widely."""
    rayleigh: float = 0.0
    """The strength of the scatter that stays near its ray."""
    glare: float = 0.0
    """The signal that reaches all pixels alike, over the open beam's."""
    veil: float = 0.0
    """The share of the signal that spreads within the detector, from bright pixels onto dark ones."""
    hardening: float = 0.0
    """A small line integral p becomes p + `hardening` p²."""
    air: float = 0.0
    """The line integral of air once the scatter is gone, which is taken off."""
    scale: float = 1.0

    def applied(
        self, views: np.ndarray, geometry: Geometry, box: tuple[slice, slice] | None = None
    ) -> np.ndarray:
        """A corrected copy of line integrals [..., row, column], of which the part in `box` is lit."""
        out = self.scatter_share(views, geometry, box)
        np.log(np.subtract(1, out, out=out), out=out)
        _linearise(views.ravel(), out.ravel(), *map(np.float32, (self.air, self.hardening, self.scale)))
        return out

    def scatter_share(
        self, views: np.ndarray, geometry: Geometry, box: tuple[slice, slice] | None = None
    ) -> np.ndarray:
        """The share of each pixel's signal to take away.

        It levels off smoothly, so a darker ray stays darker and noise grows at most 3.5 times.
        """
        share = np.clip(views, -10, 20, dtype=np.float32, order="C")
        scatter = self._scatter(views, geometry, box or (slice(0, None), slice(0, None)))
        _levelled_share(np.exp(share, out=share).ravel(), scatter.ravel())
        return share

    def _scatter(self, views: np.ndarray, geometry: Geometry, box: tuple[slice, slice]) -> np.ndarray:
        """Over the open beam's signal. A ray scatters by the matter that it meets, and fades behind it."""
        lit = views[..., *box]
        bins = [max(n // _CELLS, 1) for n in lit.shape[-2:]]
        depth = coarser(lit, bins).clip(min=0)
        source = depth * np.exp(-_ESCAPE * depth)
        # A geometry may put its detector on the axis, but a real one stands clear of the patient.
        half_width = max(geometry.shape) * geometry.pixel_at_axis / 2
        gap = max(float(np.mean(geometry.sdd - geometry.sod)), half_width)
        cell_mm = np.multiply(bins, geometry.pixel[::-1])
        field = self.compton * _blurred(source, _COMPTON_WIDTH * gap / cell_mm) + self.glare
        field += self.rayleigh * _blurred(source, _RAYLEIGH_WIDTH * gap / cell_mm)
        # A flat field hides what the veil loses at the detector's edges.
        kept = _blurred(np.ones(depth.shape[-2:], np.float32), _VEIL_MM / cell_mm)
        field += self.veil * _blurred(np.exp(-depth), _VEIL_MM / cell_mm) / kept
        down, across = (
            finer(
                np.eye(cells, dtype=np.float32),
                (n, 1),
                (slice(-part.start, size - part.start), slice(0, cells)),
            )
            for cells, n, part, size in zip(depth.shape[-2:], bins, box, views.shape[-2:], strict=True)
        )
        return down @ (field @ across.T)


@kernel
def _levelled_share(out: np.ndarray, scatter: np.ndarray) -> None:
    """Turn the open beam over each signal into the scatter's share of it, held under `_MOST_SCATTER`."""
    for i in range(len(out)):
        share = min(out[i] * scatter[i], np.float32(4))  # It is level by then, and the power stays finite.
        square = (share / np.float32(_MOST_SCATTER)) ** 2
        out[i] = share / np.sqrt(np.sqrt(np.sqrt(np.float32(1) + square * square * square * square)))


@kernel
def _linearise(views: np.ndarray, out: np.ndarray, air: float, hardening: float, scale: float) -> None:
    """Turn the logarithms of the primary beam's share into corrected line integrals."""
    hardened = np.float32(_HARDENED)
    for i in range(len(out)):
        depth = views[i] - out[i] - air
        matter = max(depth, np.float32(0))
        out[i] = scale * (depth + hardening * matter * matter * hardened / (matter + hardened))


def _blurred(cells: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    """The last two axes under a Gaussian, with nothing beyond their ends."""

    def matrix(count: int, sigma: float) -> np.ndarray:
        apart = np.subtract.outer(np.arange(count), np.arange(count))
        return (np.exp(-0.5 * (apart / sigma) ** 2) / max(np.sqrt(2 * np.pi) * sigma, 1)).astype(np.float32)

    down, across = map(matrix, cells.shape[-2:], sigmas)
    return down @ cells @ across
