"""A simulated scan with its ground truth, and its file."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal
from zipfile import BadZipFile

import numpy as np

from cbctmar.errors import InputError
from cbctmar.geometry import Geometry
from cbctmar.io.atomic import atomic_path
from cbctmar.scan import Scan

FORMAT_VERSION = 1
TRACE_MM = 0.1
_STACKS = ("corrupted", "twin", "truth", "path_mm")
_VECTORS = ("source", "detector", "u", "v")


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
    notes: dict[str, Any] = field(default_factory=dict)
    """How it was made, as JSON values."""

    @cached_property
    def trace(self) -> np.ndarray:
        """The pixels behind more than `TRACE_MM` of metal."""
        return self.path_mm > TRACE_MM

    def scan(self, stack: Literal["corrupted", "twin", "truth"] = "corrupted") -> Scan:
        """One of the stacks, ready for the engine."""
        return Scan(getattr(self, stack), self.geometry, mu_water=self.mu_water, kv=self.kv)

    def save(self, path: str | Path) -> None:
        """Write a NumPy .npz file, whole or not at all."""
        header = {"format": FORMAT_VERSION, "mu_water": self.mu_water, "kv": self.kv, "notes": self.notes}
        arrays = {name: getattr(self, name) for name in (*_STACKS, "trace")}
        arrays |= {name: getattr(self.geometry, name) for name in _VECTORS}
        with atomic_path(Path(path)) as temporary, open(temporary, "wb") as file:
            np.savez(file, header=json.dumps(header), **arrays)

    @classmethod
    def load(cls, path: str | Path) -> Sample:
        """Read what `save` wrote."""
        try:
            with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as arrays:
                header = json.loads(str(arrays["header"]))
                if header["format"] != FORMAT_VERSION:
                    raise ValueError(
                        f"its format is {header['format']}, and this version reads {FORMAT_VERSION}"
                    )
                stacks = {name: arrays[name] for name in _STACKS}
                vectors = {name: arrays[name] for name in _VECTORS}
        except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
            raise InputError(f"{path} cannot be read as a simulated sample ({error}).") from error
        geometry = Geometry(**vectors, shape=stacks["path_mm"].shape[1:])
        return cls(
            **stacks, geometry=geometry, mu_water=header["mu_water"], kv=header["kv"], notes=header["notes"]
        )
