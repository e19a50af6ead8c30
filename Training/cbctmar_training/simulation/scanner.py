"""Scanners: their settings, the two papers' presets, and random ones."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from cbctmar.errors import InputError
from cbctmar.geometry import Geometry

NOISY_PHOTONS = (300.0, 1400.0)
CLEAN_PHOTONS = 5000.0
ORBITS = ("full", "short", "half-fan")


@dataclass(frozen=True, kw_only=True)
class Scanner:
    """Everything about a simulated scan but the patient. The defaults are a perfect detector."""

    geometry: Geometry
    kv: float = 90.0
    aluminium_mm: float = 2.5
    copper_mm: float = 0.5
    photons: float = CLEAN_PHOTONS
    """Photons that reach one pixel through air."""
    scatter: float = 1.0
    """A factor on the scattered photons: 0 for none, under 1 for an anti-scatter grid."""
    blur: float = 0.0
    """The standard deviation of the detector's point spread, in pixels."""
    gain: float = 0.0
    """The standard deviation of the pixels' relative gains after the flat field."""
    readout_noise: float = 0.0
    """The standard deviation of the electronics' noise, in photons."""
    motion_mm: float = 0.0
    """How far the patient shifts during the scan."""
    motion_deg: float = 0.0
    """How far the patient turns during the scan."""
    collimator: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)
    """The share of the detector that blades hide at the first rows, last rows, first and last columns."""

    def __post_init__(self) -> None:
        limits = {
            "kv": (40, 150),
            "aluminium_mm": (0.5, 50),
            "copper_mm": (0, 5),
            "photons": (1, 1e9),
            "scatter": (0, 20),
            "blur": (0, 10),
            "gain": (0, 0.2),
            "readout_noise": (0, 1e4),
            "motion_mm": (0, 100),
            "motion_deg": (0, 45),
        }
        for name, (low, high) in limits.items():
            if not low <= getattr(self, name) <= high:
                raise InputError(
                    f"A scanner's {name} must be from {low:g} to {high:g}, not {getattr(self, name):g}."
                )
        if not all(0 <= share < 0.5 for share in self.collimator):
            raise InputError("Each collimator blade must hide from 0 to under half of the detector.")

    def settings(self) -> dict[str, Any]:
        """The fields other than the geometry, as JSON values."""
        names = [field.name for field in fields(self) if field.name != "geometry"]
        return {name: np.asarray(getattr(self, name), float).tolist() for name in names}


# Source to axis and to detector in mm, pixel in mm, (rows, columns), views.
PRESETS = {
    "agrawal-2023": (392.0, 580.0, 0.254, (748, 940), 300),
    "fan-2023": (622.0, 1164.0, 0.58, (512, 512), 60),
}


def preset(name: str, *, views: int | None = None, binning: int = 1) -> Scanner:
    """A paper's geometry over a full turn, with blocks of `binning` x `binning` pixels joined."""
    if name not in PRESETS:
        raise InputError(f"There is no scanner preset named {name!r}; choose from {', '.join(PRESETS)}.")
    sod, sdd, pixel, shape, usual_views = PRESETS[name]
    angles = np.linspace(0, 360, views or usual_views, endpoint=False)
    geometry = Geometry.circle(sod=sod, sdd=sdd, pixel=pixel, shape=shape, angles_deg=angles)
    return Scanner(geometry=geometry.binned(binning, binning))


def random_scanner(
    rng: np.random.Generator,
    *,
    views: int,
    shape: tuple[int, int] | None = None,
    pixel_at_axis: float | None = None,
    orbit: str | None = None,
    motion_chance: float = 0.2,
    collimator_chance: float = 0.0,
) -> Scanner:
    """Draw a scanner. `shape` is (rows, columns), `pixel_at_axis` in mm and `orbit` one of `ORBITS`.

    What is left out is drawn too, for a field 80 to 250 mm wide, which truncates larger anatomy.
    Collimator edges suit single views; they spoil a reconstruction, so by default there are none.
    """
    if pixel_at_axis is None:
        pixel_at_axis = log_uniform(rng, 0.15, 0.6) if shape is None else rng.uniform(80, 250) / shape[1]
    if shape is None:
        columns = rng.uniform(80, 250) / pixel_at_axis
        shape = round(columns * rng.uniform(0.6, 1.0)), round(columns)
    geometry = _random_geometry(rng, views, shape, pixel_at_axis, orbit)
    # A small detector stands for part of a larger one, whose whole beam would scatter onto it.
    wider_beam = np.clip(130 / (pixel_at_axis * np.sqrt(shape[0] * shape[1])), 1, 4)
    scanner = Scanner(
        geometry=geometry,
        kv=float(rng.integers(60, 126)),
        aluminium_mm=rng.uniform(2.5, 8),
        copper_mm=float(rng.choice([0.0, 0.1, 0.2, 0.3, 0.5])),
        # The fluence is drawn, so that a larger pixel collects more photons.
        photons=log_uniform(rng, 300, 12000) * max(pixel_at_axis / 0.17, 1) ** 2,
        scatter=rng.uniform(0.1, 1.1) * wider_beam,
        blur=rng.uniform(0.2, np.clip(0.2 / pixel_at_axis, 0.5, 1.0)),
        gain=log_uniform(rng, 5e-4, 1e-2) * min(0.17 / pixel_at_axis, 1),
        readout_noise=rng.uniform(0, 3),
    )
    if rng.random() < motion_chance:
        scanner = replace(scanner, motion_mm=rng.uniform(0.3, 3), motion_deg=rng.uniform(0.1, 1.5))
    if rng.random() < collimator_chance:
        scanner = replace(scanner, collimator=tuple(rng.uniform(0.02, 0.2, 4) * (rng.random(4) < 0.6)))
    return scanner


def _random_geometry(
    rng: np.random.Generator, views: int, shape: tuple[int, int], pixel_at_axis: float, orbit: str | None
) -> Geometry:
    orbit = orbit or str(rng.choice(ORBITS, p=(0.55, 0.3, 0.15)))
    if orbit not in ORBITS:
        raise InputError(f"There is no orbit named {orbit!r}; choose from {', '.join(ORBITS)}.")
    width = shape[1] * pixel_at_axis
    sod = max(log_uniform(rng, 350, 1000), 1.5 * width)
    sdd = max(sod * rng.uniform(1.3, 1.9), sod + 160)
    fan = 2 * np.degrees(np.arctan(width / 2 / sod))
    arc = 180 + fan + rng.uniform(2, 25) if orbit == "short" else 360
    angles = rng.uniform(0, 360) + rng.choice([-1, 1]) * np.linspace(0, arc, views, endpoint=False)
    geometry = Geometry.circle(
        sod=sod, sdd=sdd, pixel=pixel_at_axis * sdd / sod, shape=shape, angles_deg=angles
    )
    offset = rng.uniform(0.25, 0.4) if orbit == "half-fan" else rng.uniform(0, 0.005)
    return geometry.shifted(columns=rng.choice([-1, 1]) * offset * shape[1])


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
