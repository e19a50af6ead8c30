"""Phantoms of balls, whose line integrals are known exactly and owe nothing to the projectors."""

import numpy as np

from cbctmar.geometry import Geometry
from cbctmar.scan import Scan

MU_WATER = 0.02

# (centre in mm, radius in mm, added attenuation per mm). No mirror image of it matches it.
WATER = ((4.0, -3.0, 0.0), 40.0, MU_WATER)
BONE = ((20.0, 8.0, 6.0), 7.0, MU_WATER)
CAVITY = ((-8.0, 18.0, -9.0), 6.0, -MU_WATER)
MARKER = ((-14.0, -16.0, 10.0), 4.0, MU_WATER / 2)
ASYMMETRIC = (WATER, BONE, CAVITY, MARKER)


def circle(angles_deg=None, *, shape=(96, 128), pixel=1.5, sod=400.0, sdd=600.0):
    angles_deg = np.arange(0, 360, 2) if angles_deg is None else angles_deg
    return Geometry.circle(sod=sod, sdd=sdd, pixel=pixel, shape=shape, angles_deg=angles_deg)


def line_integrals(geometry, balls=ASYMMETRIC):
    rows, columns = ((np.arange(n) - (n - 1) / 2) for n in geometry.shape)
    views = np.zeros((len(geometry), *geometry.shape), np.float32)
    for i, view in enumerate(views):
        rays = geometry.detector[i] - geometry.source[i] + columns[:, None] * geometry.u[i]
        rays = rays + rows[:, None, None] * geometry.v[i]
        rays /= np.sqrt(np.einsum("ijk,ijk->ij", rays, rays))[..., None]
        for centre, radius, mu in balls:
            offset = centre - geometry.source[i]
            view += 2 * mu * np.sqrt(np.maximum(radius**2 - offset @ offset + (rays @ offset) ** 2, 0))
    return views


def scan_of(geometry, balls=ASYMMETRIC):
    return Scan(line_integrals(geometry, balls), geometry, mu_water=MU_WATER)


def mean_near(image, point, radius=2.0):
    """The mean of an axis-aligned SimpleITK image within `radius` mm of a point."""
    import SimpleITK as sitk

    axes = zip(image.GetOrigin(), image.GetSpacing(), image.GetSize(), point, strict=True)
    x, y, z = ((origin + step * np.arange(n) - at) ** 2 for origin, step, n, at in axes)
    return float(sitk.GetArrayViewFromImage(image)[x + y[:, None] + z[:, None, None] <= radius**2].mean())


def rod_paths(geometry, start, end, radius):
    """The path lengths through a cylinder with flat ends, as the mean of four rays a pixel."""
    rows, columns = ((np.arange(2 * n) + 0.5 - n) / 2 for n in geometry.shape)
    length = np.linalg.norm(np.subtract(end, start))
    axis, views = np.subtract(end, start) / length, np.zeros((len(geometry), *geometry.shape), np.float32)
    for i, view in enumerate(views):
        rays = geometry.detector[i] - geometry.source[i] + columns[:, None] * geometry.u[i]
        rays = rays + rows[:, None, None] * geometry.v[i]
        rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
        offset = geometry.source[i] - start
        height, rise = offset @ axis, rays @ axis + 1e-12
        a, b, c = 1 - rise**2, rays @ offset - rise * height, offset @ offset - height**2 - radius**2
        root = np.sqrt(np.maximum(b**2 - a * c, 0))
        low, high = np.sort([-height / rise, (length - height) / rise], axis=0)
        paths = np.maximum(np.minimum((root - b) / a, high) - np.maximum((-root - b) / a, low), 0)
        view[:] = paths.reshape(len(view), 2, -1, 2).mean(axis=(1, 3))
    return views
