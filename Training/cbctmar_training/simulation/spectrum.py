"""The tube's spectrum, from SpekPy."""

import os
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np

from cbctmar.io.atomic import atomic_path

from .physics import ENERGIES_KEV, cross_sections

ANODE_DEG = 12


def spectrum(*, kv: float, aluminium_mm: float, copper_mm: float = 0.0) -> np.ndarray:
    """The share of the photons in each bin of `ENERGIES_KEV`, for a tungsten anode behind these filters."""
    depth = aluminium_mm * cross_sections("aluminium") + copper_mm * cross_sections("copper")
    photons = _unfiltered(round(kv)) * np.exp(-depth.sum(axis=1))
    return photons / photons.sum()


@cache
def _unfiltered(kv: int) -> np.ndarray:
    """SpekPy takes longer than a small scan does, so its answers are kept in the user's cache folder."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cbctmar"
    path = folder / f"spekpy-{version('spekpy')}-{kv}kv-{ANODE_DEG}deg.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.load(path)
    import spekpy

    energies, fluence = spekpy.Spek(kvp=kv, th=ANODE_DEG, dk=1).get_spectrum()
    photons = np.zeros(len(ENERGIES_KEV))
    photons[energies.astype(int)] = fluence
    with suppress(OSError, ValueError):
        folder.mkdir(parents=True, exist_ok=True)
        with atomic_path(path) as temporary:
            np.save(temporary, photons)
    return photons
