"""How a row goes on where the patient is wider than the detector.

It goes on as the shadow of an ellipse, sized so that it meets the row's value at the edge. The ellipse's
place and proportions are those of a fitted `Body`. Without one, it is a centred circle of water.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..arrays import as_float32, library, like
from ..geometry import Geometry
from .field_of_view import Coverage, fan_angles

STRETCHES = 5
"""A body's reach is adjusted as a whole, towards two sides, and along two pairs of opposite sides."""

_MU_WATER = 0.02  # per mm
_WIDEST_FAN = np.radians(50)  # Rays further out would need a very long filter, and add almost nothing.
_LONGEST = 3  # An extension spans at most so many detector widths.


@dataclass(frozen=True, eq=False)
class Body:
    """The patient's cross-section at a few rising `heights`, in mm. `calibration.body` fits it."""

    heights: np.ndarray
    ellipses: np.ndarray
    """[height, 6], each as `ellipse_shadow` takes it."""
    misfits: np.ndarray
    """By how much the line integrals at each height typically differ from the ellipse's."""
    stretches: np.ndarray
    """[height, STRETCHES]: the Fourier series, round the body, of the logarithm of a factor on its reach."""

    def shares(self, z: np.ndarray) -> np.ndarray:
        """[..., height]: the weights that interpolate between the heights."""
        return np.stack([np.interp(z, self.heights, one) for one in np.eye(len(self.heights))], -1)


class Shadow(NamedTuple):
    """At a distance s from the axis, it is `steepness` sqrt(`half_width`² - (s - `centre`)²)."""

    centre: np.ndarray
    half_width: np.ndarray
    steepness: np.ndarray

    def at(self, distance: np.ndarray) -> np.ndarray:
        return self.steepness * np.sqrt((self.half_width**2 - (distance - self.centre) ** 2).clip(min=0))


def ellipse_shadow(ellipse: np.ndarray, normal: np.ndarray) -> Shadow:
    """An ellipse's shadow along rays whose unit normals are the complex numbers x + iy.

    Its last axis holds x, y, the logarithms of two half axes, a shear in mm, and that of its attenuation.
    """
    x, y, log_a, log_b, shear, log_mu = np.moveaxis(ellipse, -1, 0)
    width = np.hypot(np.exp(log_a) * normal.real + shear * normal.imag, np.exp(log_b) * normal.imag)
    return Shadow(x * normal.real + y * normal.imag, width, 2 * np.exp(log_mu + log_a + log_b) / width**2)


def rays_from_above(geometry: Geometry, fan: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For (views, n) fan angles: the rays' normals, towards a growing angle, and signed distances."""
    source = geometry.source[:, :1] + 1j * geometry.source[:, 1:2]
    return -1j * source / np.abs(source) * np.exp(1j * fan), np.abs(source) * np.sin(fan)


def heights_at_axis(geometry: Geometry) -> np.ndarray:
    """(views, rows): the z at which each row's rays pass the axis."""
    rows = np.arange(geometry.shape[0]) - (geometry.shape[0] - 1) / 2
    rise = (geometry.detector - geometry.source)[:, 2:] + rows * geometry.v[:, 2:]
    return geometry.source[:, 2:] + rise * (geometry.sod / geometry.sdd)[:, None]


class Tails(NamedTuple):
    """[..., row, side]. At i columns beyond the edge, a row is the sum of the body's part and the rest:

    `value` sqrt((1 - i / `length`) (1 + i `bulge`)) and `excess` (1 - i / `Extension.shortest`)².
    """

    value: Any
    length: Any
    bulge: Any
    excess: Any


class Extension:
    """The tails of an upright detector's rows. None is longer than `reach` columns."""

    def __init__(self, geometry: Geometry, coverage: Coverage, body: Body | None) -> None:
        columns = geometry.shape[1]
        self.reach, self.shortest = columns // 2, max(columns // 2 / 8, 1e-3)
        self._pitch = geometry.pixel[0] * float(np.mean(geometry.sod / geometry.sdd))
        fan = fan_angles(geometry, np.array([0, columns - 1]))
        outward = np.sign(fan_angles(geometry, np.array([-1, columns])) - fan)
        normal, distance = (outward * part for part in rays_from_above(geometry, fan))
        self._edges, self._terms = np.abs(distance), None
        if body is None:
            return

        normal, distance, fan = normal[..., None], distance[..., None], (outward * fan)[..., None]
        shadow = ellipse_shadow(body.ellipses, normal)
        waves = [np.ones(normal.shape), normal.real, normal.imag, (normal**2).real, (normal**2).imag]
        stretch = np.exp(np.concatenate(waves, -1) @ body.stretches.T)
        # What stands far above the ellipse is metal, which is narrow and says nothing of the body's size.
        ceiling = shadow.at(distance) + 2 * body.misfits
        past_centre = distance - shadow.centre
        length = (np.hypot(past_centre, ceiling / shadow.steepness) - past_centre) * stretch

        # Far out in the fan, or near the source, a mm takes more columns.
        along = -1j * outward[..., None] * normal
        depth = geometry.sod[:, None, None] * np.cos(fan) + ellipse_shadow(body.ellipses, along).centre
        depth = depth.clip(min=0.1 * coverage.sod)
        turn = np.subtract(*(np.arcsin((s / depth).clip(-1, 1)) for s in (past_centre + length, past_centre)))
        end = np.minimum(fan + turn, np.maximum(_WIDEST_FAN, fan))
        longest = ((np.tan(end) - np.tan(fan)) * coverage.sod / self._pitch).clip(0, _LONGEST * columns)
        if coverage.half_fan:  # Its narrow side has no weight.
            longest *= outward[..., None] == np.sign(coverage.wide)
        self.reach = max(int(longest.max()), self.reach)
        scale = stretch * longest / np.maximum(length, 1e-9)
        terms = np.stack([ceiling, past_centre, shadow.steepness, scale]).swapaxes(-1, -2)
        self._terms = (body.shares(heights_at_axis(geometry)) @ terms).astype(np.float32)

    def __call__(self, views: Any, index: Any) -> Tails:
        """Of one view and its number or, on a GPU, of a stack of views and their slice."""
        xp = library(views)
        edge = xp.stack([views[..., :3].mean(-1), views[..., -3:].mean(-1)], -1).clip(min=0)
        if self._terms is None:
            distance = like(self._edges[index][..., None, :], views)
            length = (xp.hypot(distance, edge / (2 * _MU_WATER)) - distance) / self._pitch
            return Tails(edge, as_float32(length.clip(self.shortest, self.reach)), 0 * edge, 0 * edge)
        ceiling, past_centre, steepness, scale = like(self._terms[:, index], views)
        value = xp.minimum(edge, ceiling)
        # A row too faint for a body that is centred beyond the edge has its own centre nearer.
        past_centre = xp.maximum(past_centre, -value / steepness)
        half_width = xp.hypot(past_centre, value / steepness)
        length = ((half_width - past_centre) * scale).clip(self.shortest, self.reach)
        bulge = 1 / ((half_width + past_centre) * scale).clip(min=self.shortest)
        return Tails(value, length, bulge, edge - value)
