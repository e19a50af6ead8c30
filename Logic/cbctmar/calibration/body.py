"""Fitting the patient's outline to a truncated scan.

The views alone cannot settle how much lies outside the field. An ellipse through them comes near, and the
rest follows from what lies inside: only the right outline gives air, fat and muscle their known values.
"""

from dataclasses import replace

import numpy as np

from ..methods import Projector
from ..scan import Scan
from ..tomography.field_of_view import Coverage, fan_angles
from ..tomography.truncation import STRETCHES, Body, ellipse_shadow, heights_at_axis, rays_from_above
from ..tomography.upright import squared_up
from .blocks import spread
from .hounsfield import estimate_water, usual_water
from .miniature import Miniature

_MUSCLE = 1.035
_TISSUES = np.array(
    [  # Attenuation over water's, its standard deviation, and the share of a patient's voxels.
        (0.00, 0.02, 0.10),  # air
        (0.17, 0.10, 0.10),  # lung
        (0.90, 0.02, 0.20),  # fat
        (0.97, 0.05, 0.05),  # fat mixed with muscle
        (_MUSCLE, 0.02, 0.40),  # muscle, organs and blood
        (1.18, 0.09, 0.12),  # spongy bone
        (0.90, 0.60, 0.03),  # anything else
    ]
)
_TRUNCATED = 0.25  # Of a row's thickest part. A thinner edge has too short a tail for its shape to matter.
_SLAB_MM, _MOST_HEIGHTS = 25, 5  # A body's outline changes little over such a height.
_WORST_MISFIT = 0.4  # Of the line integrals. A chest reaches 0.25; a frame or a hollow part is no ellipse.
_DENSITY_SPREAD = 0.1  # How far the ellipse's attenuation is expected to lie from water's, as a share.
_RAYS_THAT_COUNT = 4  # The ellipse's misfit is anatomy and not noise, so many rays say no more than a few.
_STRETCH_SPREAD = np.array([6, 2.5, 2.5, 2.5, 2.5])  # Times the ellipse's relative misfit, as torsos need.
_ALIKE = 0.9  # The correlation between the stretches of neighbouring heights.
# How far the tissues lie from the table's, where water's attenuation is given and where it is estimated.
_GIVEN_SPREAD, _ESTIMATED_SPREAD = 0.015, 0.04
_VOXELS = 8000
_VOXELS_THAT_COUNT = 20  # For each height. An organ's voxels all err alike, so more of them say no more.
_STEP = 0.05  # For the derivatives.
_STARTS = (-2, -1, 0, 1, 2, 3)  # In standard deviations of the body's size.
_BLURS = np.geomspace(0.05, 0.015, 10)  # The peaks start wide, to draw in values from afar, and end at noise.


def fit_body(scan: Scan, projector: Projector) -> Body | None:
    """None if the scan is not truncated, or shows nothing like a patient."""
    if not is_truncated(scan):
        return None
    small, water = Miniature(scan), usual_water(scan)
    body = fit_ellipses(small, small.metal_free, water)
    if body is None or scan.mu_water is not None:
        return body and _stretched(small, body, water, _GIVEN_SPREAD)
    peak, origin = estimate_water(scan, projector, body)
    if origin != "soft-tissue peak":
        return None
    water = peak / _MUSCLE
    return _stretched(small, fit_ellipses(small, small.metal_free, water) or body, water, _ESTIMATED_SPREAD)


def is_truncated(scan: Scan) -> bool:
    """Whether a tenth of the rows end deep in the patient."""
    views, geometry = squared_up(spread(scan.projections, 32)[:, *scan.usable_box], scan.usable_geometry())
    rows = views[:, :: -(-views.shape[1] // 16)]
    ends = np.stack([rows[..., :3].mean(-1), rows[..., -3:].mean(-1)])
    if Coverage.of(geometry).half_fan:
        ends = ends[np.abs(fan_angles(geometry, np.array([0, views.shape[2] - 1]))).mean(axis=0).argmax()]
    return bool(np.quantile(ends, 0.9) > _TRUNCATED * max(np.quantile(rows, 0.9), 0.1))


def fit_ellipses(small: Miniature, views: np.ndarray, water: float) -> Body | None:
    """The ellipses whose shadows come nearest to metal-free `views` of the miniature, if they come near."""
    z, geometry = heights_at_axis(small.geometry).mean(axis=0), small.geometry[::2]
    count = int(np.clip(np.ptp(z) / _SLAB_MM, 1, min(_MOST_HEIGHTS, len(z))))
    normal, distance = rays_from_above(geometry, fan_angles(geometry, np.arange(geometry.shape[1])[::4]))
    slabs = np.array_split(np.arange(len(z)), count)
    ellipses, misfits = [], []
    for rows in slabs:
        measured = views[::2, rows, ::4].swapaxes(0, 1)
        ellipses.append(_ellipse(measured.mean(axis=0), normal, distance, water))
        misfits.append(np.sqrt(np.mean((measured - ellipse_shadow(ellipses[-1], normal).at(distance)) ** 2)))
    if np.mean(misfits) > _WORST_MISFIT * np.sqrt(np.mean(views**2)):
        return None
    heights = np.array([z[rows].mean() for rows in slabs])
    return Body(heights, np.array(ellipses), np.array(misfits), np.zeros((count, STRETCHES)))


def _ellipse(measured: np.ndarray, normal: np.ndarray, distance: np.ndarray, water: float) -> np.ndarray:
    from scipy.optimize import least_squares  # It takes longer to import than a small scan does to run.

    radius = max(float(np.quantile(measured, 0.9)) / (2 * water), 0.1 * np.abs(distance).max())
    start = np.array([0, 0, np.log(radius), np.log(radius), 0, np.log(water)])
    scales = np.array([radius, radius, 1, 1, radius, 1])

    def misfit(change: np.ndarray) -> np.ndarray:
        return (ellipse_shadow(start + scales * change, normal).at(distance) - measured).ravel()

    def weighed(change: np.ndarray, usual: float) -> np.ndarray:
        return np.append(misfit(change) * (np.sqrt(_RAYS_THAT_COUNT) / usual), change[5] / _DENSITY_SPREAD)

    # The first fit is nearly free and tells the misfit. So an even object keeps its own attenuation in the
    # second, and anatomy gets about water's.
    usual = 1e-3 * float(np.linalg.norm(measured))
    for _ in range(2):
        change = least_squares(
            weighed, np.zeros(6), bounds=(-2, 2), args=(usual + 1e-6,), ftol=1e-4, max_nfev=30
        ).x
        usual = float(np.linalg.norm(misfit(change)))
    return start + scales * change


def stretch_spreads(body: Body) -> np.ndarray:
    """[height, STRETCHES]: the stretches to expect. An ellipse that fits the views well needs none."""
    thickest = 2 * np.exp(body.ellipses[:, 2:4].mean(axis=1) + body.ellipses[:, 5])
    return (body.misfits / thickest).clip(1e-3, 0.1)[:, None] * _STRETCH_SPREAD


def stretch_effects(small: Miniature, views: np.ndarray, body: Body, volume: np.ndarray) -> np.ndarray:
    """[STRETCHES, z, y, x]: how the `volume` of these views changes with each stretch."""
    stretched = (replace(body, stretches=body.stretches + _STEP * one) for one in np.eye(STRETCHES))
    return np.stack([small.volume(views, other) - volume for other in stretched]) / _STEP


def _stretched(small: Miniature, body: Body, water: float, level_spread: float) -> Body:
    """The body, stretched so that the voxels in the field are likeliest to be tissues."""
    count, views = len(body.heights), small.metal_free
    weight = _VOXELS_THAT_COUNT * count
    voxels = np.flatnonzero(small.inner)
    voxels = np.random.default_rng(0).choice(voxels, min(_VOXELS, len(voxels)), replace=False)
    shares = body.shares(small.grid.axes()[2].ravel())[np.unravel_index(voxels, small.grid.shape)[0]]

    # The unknowns are the stretches, and last the tissues' level. Each is in units of its expected size.
    alike = np.linalg.cholesky(_ALIKE ** np.abs(np.subtract.outer(*[np.arange(count)] * 2)))
    to_stretches = stretch_spreads(body).reshape(-1, 1) * np.kron(alike, np.eye(STRETCHES))
    unknowns = np.zeros(count * STRETCHES + 1)
    # A lower level packs the values closer, which must not count as a better fit.
    expected = np.append(unknowns[:-1], weight * level_spread)
    for first in (True, False):  # The effects are nearly linear, so a second round is enough.
        volume = small.volume(views, body)
        values = volume.ravel()[voxels] / water
        effects = stretch_effects(small, views, body, volume).reshape(STRETCHES, -1)[:, voxels].T / water
        effects = (shares[:, :, None] * effects[:, None]).reshape(len(voxels), -1) @ to_stretches
        values -= effects @ unknowns[:-1]
        effects = np.column_stack([effects, level_spread * values])
        # Fat can pass for muscle, and muscle for bone, so the first round starts from several sizes.
        larger = np.append(np.kron(np.linalg.solve(alike, np.ones(count)), np.eye(STRETCHES)[0]), 0)
        starts = [size * larger for size in _STARTS] if first else [unknowns]
        fits = [_likeliest(values, effects, start, expected, weight) for start in starts]
        unknowns = min(fits, key=lambda fit: fit[0])[1]
        body = replace(body, stretches=(to_stretches @ unknowns[:-1]).reshape(count, -1).clip(-1.5, 1.5))
    return body


def _likeliest(
    values: np.ndarray, effects: np.ndarray, unknowns: np.ndarray, expected: np.ndarray, weight: float
) -> tuple[float, np.ndarray]:
    """The cost and the unknowns of the nearest best fit, by expectation maximisation on sharpening peaks."""
    means, deviations, shares = _TISSUES.T[..., None]
    weight /= len(values)
    for blur in _BLURS:
        now, variances = values + effects @ unknowns, deviations**2 + blur**2
        chances = shares / np.sqrt(variances) * np.exp(-0.5 * (now - means) ** 2 / variances)
        total = chances.sum(axis=0) + 1e-6
        cost = 0.5 * np.sum((unknowns - expected) ** 2) - weight * np.log(total).sum()
        pulls = chances * (weight / variances) / total
        curvature = (effects.T * pulls.sum(axis=0)) @ effects + np.eye(len(unknowns))
        unknowns = unknowns + np.linalg.solve(
            curvature, (pulls * (means - now)).sum(axis=0) @ effects + expected - unknowns
        )
    return float(cost), unknowns
