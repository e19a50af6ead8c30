"""A simulated scan with its ground truth, and its file."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from cbctmar.geometry import Geometry
from cbctmar.io.atomic import atomic_path
from cbctmar.io.simulated import FORMAT_VERSION, VECTORS, opened_sample
from cbctmar.scan import Scan

TRACE_MM = 0.1
_STACKS = ("corrupted", "twin", "truth", "path_mm")


@dataclass(frozen=True, eq=False, kw_only=True)
class Sample:
    """Float32 stacks [view, row, column]; all but `path_mm` are line integrals."""

    corrupted: np.ndarray
    twin: np.ndarray
    """The same scan without the metal. Away from the metal it has the same noise."""
    truth: np.ndarray
    """The twin without noise or gain errors. Scatter, beam hardening, blur and motion remain."""
    path_mm: np.ndarray
    """The length of metal along each pixel's rays."""
    geometry: Geometry
    """What the scanner believes, without the patient's motion."""
    mu_water: float
    kv: float
    """0 for a measured scan that does not state it."""
    notes: dict[str, Any] = field(default_factory=dict)
    """How it was made, as JSON values."""

    @cached_property
    def trace(self) -> np.ndarray:
        """The pixels behind more than `TRACE_MM` of metal."""
        return self.path_mm > TRACE_MM

    def scan(self, stack: Literal["corrupted", "twin", "truth"] = "corrupted") -> Scan:
        """One of the stacks, ready for the engine."""
        return Scan(getattr(self, stack), self.geometry, mu_water=self.mu_water, kv=self.kv or None)

    def save(self, path: str | Path) -> None:
        """Write a NumPy .npz file, whole or not at all."""
        header = {"format": FORMAT_VERSION, "mu_water": self.mu_water, "kv": self.kv, "notes": self.notes}
        arrays = {name: getattr(self, name) for name in (*_STACKS, "trace")}
        arrays |= {name: getattr(self.geometry, name) for name in VECTORS}
        with atomic_path(Path(path)) as temporary, open(temporary, "wb") as file:
            np.savez(file, header=json.dumps(header), **arrays)

    @classmethod
    def load(cls, path: str | Path) -> Sample:
        """Read what `save` wrote."""
        with opened_sample(path) as (header, arrays):
            stacks = {name: arrays[name] for name in _STACKS}
            vectors = {name: arrays[name] for name in VECTORS}
        geometry = Geometry(**vectors, shape=stacks["path_mm"].shape[1:])
        return cls(
            **stacks, geometry=geometry, mu_water=header["mu_water"], kv=header["kv"], notes=header["notes"]
        )
