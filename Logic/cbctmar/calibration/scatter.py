"""Taking scatter and beam hardening out of views, given their strengths."""

from dataclasses import dataclass

import numpy as np

from ..geometry import Geometry
from ..resampling import coarser, finer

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
        np.subtract(views, out, out=out)
        out -= np.float32(self.air)
        gain = out.clip(min=0)
        gain /= gain + np.float32(_HARDENED)
        gain *= np.float32(self.scale * self.hardening * _HARDENED)
        gain += np.float32(self.scale)
        return np.multiply(out, gain, out=out)

    def scatter_share(
        self, views: np.ndarray, geometry: Geometry, box: tuple[slice, slice] | None = None
    ) -> np.ndarray:
        """The share of each pixel's signal to take away.

        It levels off smoothly, so a darker ray stays darker and noise grows at most 3.5 times.
        """
        share = views.clip(-10, 20)
        np.exp(share, out=share)
        share *= self._scatter(views, geometry, box or (slice(0, None), slice(0, None)))
        np.minimum(share, 4, out=share)
        soft = share * np.float32(1 / _MOST_SCATTER)
        for _ in range(3):  # The eighth power and root, which are far quicker this way.
            soft *= soft
        soft += 1
        for _ in range(3):
            np.sqrt(soft, out=soft)
        return np.divide(share, soft, out=share)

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
        # Columns first, while there are few rows.
        for axis in (-1, -2):
            factors, spans = [1] * field.ndim, [slice(0, int(n)) for n in np.shape(field)]
            factors[axis], spans[axis] = (
                bins[axis],
                slice(-box[axis].start, views.shape[axis] - box[axis].start),
            )
            field = finer(field, factors, spans)
        return field


def _blurred(cells: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    """The last two axes under a Gaussian, with nothing beyond their ends."""

    def matrix(count: int, sigma: float) -> np.ndarray:
        apart = np.subtract.outer(np.arange(count), np.arange(count))
        return (np.exp(-0.5 * (apart / sigma) ** 2) / max(np.sqrt(2 * np.pi) * sigma, 1)).astype(np.float32)

    down, across = map(matrix, cells.shape[-2:], sigmas)
    return down @ cells @ across
