"""From the metal along a ray to what the detector shows of it."""

from __future__ import annotations

import math
from dataclasses import astuple, dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import least_squares
from scipy.special import expit, logit
from torch import Tensor

_FITTED_RAYS = 6000
_USUAL_MISFIT = 0.05
_PRIOR_WEIGHT = 0.015
"""It is high, because any error in the metal's shape flattens the curve, as hardening does."""
_MOST_SCATTER = 0.12
"""Of the unattenuated beam. A shadow that is brighter than this is not that of something opaque."""
# For each field of a curve, and then the metal's scale: the least, the most, and the usual departure.
_LEAST = 0.01, 0.0, -12.0, 0.0, 0.0, 0.02
_MOST = 0.6, 0.4, 1.0, 1.3, 1.5, 10.0
_SPREAD = 0.05, 0.05, 4.0, 0.3, 0.5, 2.0


class Rays(NamedTuple):
    """One value for each traced pixel."""

    added: Tensor
    """Measured minus filled."""
    tissue: Tensor
    """The fill, less its mean."""
    glow: Tensor
    """The logarithm of how much the patient scatters in the ray's view, less its mean."""


class Response(NamedTuple):
    added: Tensor
    slope: Tensor
    """How fast `added` grows with the metal."""
    clear: Tensor
    """How fast the measurement grows with the anatomy: 1 with no metal, and 0 where only scatter arrives."""


@dataclass(frozen=True)
class Curve:
    """It is fitted to each scan, so neither the spectrum, nor the alloy, nor the scatter need be known.

    The metal's attenuation is taken to follow a gamma distribution over the spectrum. Of a line integral m,
    the share (1 + hardening * m) ** (-1 / hardening) of the beam then gets through, beside the scatter.
    """

    hardening: float = 0.17
    filtering: float = 0.05
    """How much weaker the metal looks behind more tissue, which has hardened the beam already."""
    scatter: float = -3.0
    """The log-odds of scatter in the signal that there would be without the metal."""
    by_tissue: float = 1.0
    by_glow: float = 1.0

    def __call__(self, metal: Tensor, rays: Rays) -> Response:
        scattered, scale = self._terms(rays)
        hardened = 1 + self.hardening * scale * metal.clamp(min=0)
        primary = hardened ** (-1 / self.hardening)
        passed = primary.lerp(primary.new_ones(()), scattered)
        clear = primary / passed
        return Response(-passed.log(), clear * (1 - scattered) * scale / hardened, clear)

    def inverse(self, rays: Rays) -> Tensor:
        """The metal that the measurement implies, up to where the beam is lost in the scatter."""
        scattered, scale = self._terms(rays)
        primary = torch.maximum((torch.exp(-rays.added) - scattered) / (1 - scattered), 0.05 * scattered)
        return (primary.clamp(max=1) ** -self.hardening - 1) / (self.hardening * scale)

    def fitted(self, metal: Tensor, rays: Rays, tissue: float) -> tuple[Curve, float]:
        """The curve that best explains the rays, whose mean fill is `tissue`, and its factor on the metal."""
        shadowed = (metal > 0).nonzero()[:, 0]
        shadowed = shadowed[:: len(shadowed) // _FITTED_RAYS + 1]
        if not len(shadowed):
            return self, 1.0
        metal, *values = (each[shadowed].cpu().double() for each in (metal, *rays))
        rays, usual = Rays(*values), np.array([*astuple(Curve()), 1])

        def misfits(numbers: np.ndarray) -> np.ndarray:
            misfit = (Curve(*numbers[:-1])(numbers[-1] * metal, rays).added - rays.added).numpy()
            # Large misfits count by their size and not its square, and the usual curve settles any doubt.
            robust = misfit / np.sqrt(len(misfit) * (1 + np.abs(misfit) / _USUAL_MISFIT))
            return np.append(robust, _PRIOR_WEIGHT * (numbers - usual) / _SPREAD)

        most = np.array(_MOST)
        most[2] = logit(min(_MOST_SCATTER * math.exp(max(tissue, 0)), expit(most[2])))
        # Faint metal, and opaque metal under much scatter, are two minima. So both are tried.
        faint = [*astuple(Curve()), float(Curve().inverse(rays) @ metal / (metal @ metal))]
        fits = (
            least_squares(misfits, start, bounds=(_LEAST, most), x_scale=_SPREAD, ftol=1e-3, max_nfev=15)
            for start in np.clip([[*astuple(self), 1], faint], _LEAST, most)
        )
        best = min(fits, key=lambda fit: fit.cost)
        return Curve(*best.x[:-1].tolist()), float(best.x[-1])

    def _terms(self, rays: Rays) -> tuple[Tensor, Tensor]:
        """The scatter's share, and a scale that makes faint metal add its own line integral."""
        scattered = torch.sigmoid(self.scatter + self.by_tissue * rays.tissue + self.by_glow * rays.glow)
        return scattered, torch.exp(-self.filtering * rays.tissue) * (1 + math.exp(self.scatter))
