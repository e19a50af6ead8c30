"""The one table of cross-sections and scattering angles that both simulation modes read."""

from functools import cache
from typing import NamedTuple

import numpy as np
import xraylib
import xraylib_np

from .phantom import METALS

ENERGIES_KEV = np.arange(150) + 0.5
"""The centres of the table's bins, so that the bin of an energy is its integer part."""

ELECTRON_KEV = 510.999
KEV_ANGSTROM = 12.39842
ANGLE_NODES = 128

MATERIALS = ("water", "bone", *METALS)

# Density in g/cm3, and each element's share of the mass. Bone is ICRU 44's cortical bone.
_COMPOSITIONS = {
    "water": (1.0, {"H": 0.111898, "O": 0.888102}),
    "bone": (
        1.92,
        {"H": 0.034, "C": 0.155, "N": 0.042, "O": 0.435, "Ca": 0.225, "P": 0.103}
        | {"Na": 0.001, "Mg": 0.002, "S": 0.003},
    ),
    "titanium": (4.51, {"Ti": 1.0}),
    "steel": (8.0, {"Fe": 0.635, "Cr": 0.18, "Ni": 0.14, "Mo": 0.027, "Mn": 0.018}),
    "cobalt-chrome": (8.3, {"Co": 0.66, "Cr": 0.28, "Mo": 0.06}),
    "amalgam": (11.6, {"Hg": 0.47, "Ag": 0.30, "Sn": 0.15, "Cu": 0.08}),
    "gold": (15.5, {"Au": 0.75, "Ag": 0.11, "Cu": 0.10, "Pd": 0.04}),
    "aluminium": (2.699, {"Al": 1.0}),
    "copper": (8.96, {"Cu": 1.0}),
}


class PhysicsTable(NamedTuple):
    """Float32 arrays indexed [energy bin, material], in the order of `MATERIALS`."""

    mu: np.ndarray
    """Attenuation per mm."""
    shares: np.ndarray
    """[..., 2]: the chance that an interaction is photoelectric, and that it is not Rayleigh."""
    cosines: np.ndarray
    """[..., Compton or Rayleigh, node]: the quantile (node / ANGLE_NODES) ** 2 of the angle's cosine."""


@cache
def physics_table() -> PhysicsTable:
    """The table, computed from xraylib once a process."""
    partial = np.stack([cross_sections(material) for material in MATERIALS], axis=1)
    mu = partial.sum(axis=2)
    shares = partial.cumsum(axis=2)[..., :2] / mu[..., None]
    cosines = np.stack([_cosine_quantiles(material) for material in MATERIALS], axis=1)
    return PhysicsTable(*(np.ascontiguousarray(array, np.float32) for array in (mu, shares, cosines)))


@cache
def cross_sections(material: str) -> np.ndarray:
    """Attenuation per mm as [energy bin, photoelectric or Compton or Rayleigh]."""
    density, elements, shares = composition(material)
    processes = (xraylib_np.CS_Photo, xraylib_np.CS_Compt, xraylib_np.CS_Rayl)
    return (
        np.stack([shares @ process(elements, ENERGIES_KEV) for process in processes], axis=1) * density / 10
    )


def composition(material: str) -> tuple[float, np.ndarray, np.ndarray]:
    """The density in g/cm3, the atomic numbers and their shares of the mass."""
    density, shares = _COMPOSITIONS[material]
    elements = [xraylib.SymbolToAtomicNumber(symbol) for symbol in shares]
    return density, np.array(elements), np.array(list(shares.values()))


def _cosine_quantiles(material: str) -> np.ndarray:
    """Klein-Nishina times the incoherent function, and Thomson times the squared form factor, inverted."""
    _, elements, shares = composition(material)
    atoms = shares / xraylib_np.AtomicWeight(elements)
    transfers = np.geomspace(2e-3, 13, 200)
    incoherent = atoms @ xraylib_np.SF_Compt(elements, transfers)
    coherent = atoms @ xraylib_np.FF_Rayl(elements, transfers) ** 2

    edges = np.cos(np.pi * np.linspace(1, 0, 301) ** 2)
    cos = (edges[1:] + edges[:-1]) / 2
    transfer = ENERGIES_KEV[:, None] / KEV_ANGSTROM * np.sqrt((1 - cos) / 2)
    kept = 1 / (1 + ENERGIES_KEV[:, None] / ELECTRON_KEV * (1 - cos))
    compton = kept**2 * (kept + 1 / kept - 1 + cos**2) * np.interp(transfer, transfers, incoherent)
    rayleigh = (1 + cos**2) * np.interp(transfer, transfers, coherent)

    below = np.cumsum(np.stack([compton, rayleigh], axis=1) * np.diff(edges), axis=2)
    below = np.pad(below / below[..., -1:], ((0, 0), (0, 0), (1, 0)))
    levels = np.linspace(0, 1, ANGLE_NODES + 1) ** 2
    return np.apply_along_axis(lambda row: np.interp(levels, row, edges), 2, below)
