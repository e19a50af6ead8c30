"""Scans of upright cylinders. Unlike the balls of `analytic`, they fill every row of the detector."""

import numpy as np

import analytic

WATER = 0.024

# (x, y and radius in mm, added attenuation per mm): water on the axis, and a bone with its marrow.
LIMB = ((0, 0, 42, WATER), (-15, 10, 12, 0.045), (-15, 10, 8, -0.035))
WATER_AT, CORTEX_AT = (15, -15, 0), (-15, 20, 0)


def scanner(columns=144, pixel=1.1):
    return analytic.circle(np.arange(0, 360, 4), shape=(40, columns), pixel=pixel)


def integrals(geometry, cylinders=LIMB):
    rows, columns = (np.arange(n) - (n - 1) / 2 for n in geometry.shape)
    rays = (geometry.detector - geometry.source)[:, None] + columns[:, None] * geometry.u[:, None]
    run = np.linalg.norm(rays, axis=-1)
    level = np.zeros(run.shape)
    for x, y, radius, mu in cylinders:
        miss = np.cross((x, y, 0) - geometry.source[:, None], rays)[..., 2] / run
        level += 2 * mu * np.sqrt((radius**2 - miss**2).clip(0))
    return level[:, None] * np.hypot(1, rows[:, None] * geometry.pixel[1] / run[:, None])


def counts(transmission, air=40_000):
    return np.random.default_rng(0).poisson(air * transmission).clip(0, 65_535).astype(np.uint16)
