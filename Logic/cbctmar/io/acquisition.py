"""What a reader knows about a scan before any pixel is loaded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..geometry import Geometry
from ..runtime.progress import Progress


@dataclass(frozen=True)
class Views:
    """Images on disk, of shape (views, rows, columns).

    `load` returns them in any real type. A writable float32 result is then changed in place, so it must
    be new at each call. `pixel` is the pitch along a row and down a column, and `origin` the first
    pixel's position, both in mm and only where a header gives them; `direction` is that header's 2 x 2
    direction matrix, row by row. `read` gives one view without the others, where the format allows it.
    """

    shape: tuple[int, int, int]
    load: Callable[[Progress], np.ndarray]
    files: tuple[Path, ...]
    pixel: tuple[float, float] | None = None
    origin: tuple[float, float] | None = None
    direction: tuple[float, ...] = (1.0, 0.0, 0.0, 1.0)
    read: Callable[[int], np.ndarray] | None = None
    warnings: tuple[str, ...] = ()


Field = str | Path | float | np.ndarray | Views
"""A flat or dark field: an image, a stack or folder of images to average, one level, or an array."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The keywords of `read_scan`, which documents them. None stands for "not stated"."""

    geometry: str | Path | Geometry | None = None
    sod: float | None = None
    sdd: float | None = None
    pixel: float | Sequence[float] | None = None
    arc: float | None = None
    angles: str | Path | Sequence[float] | np.ndarray | None = None
    axis: str | None = None
    offset: float | None = None
    roll: float | None = None
    direction: str | None = None
    flat: Field | None = None
    dark: Field | None = None
    values: str | None = None
    rings: bool | None = None
    kv: float | None = None
    mu_water: float | None = None
    raw: str | None = None
    dataset: str | None = None


@dataclass(frozen=True, kw_only=True)
class Acquisition:
    """A scan as its files describe it. What the user states replaces `settings`, one by one.

    A `Geometry` in the settings is used as it is, unless `refine` says that it is nominal: then the axis
    offset, roll and direction are corrected where the data clearly ask for it. `needs_angles` forbids taking
    the views for an even full turn, and `needs_flat` taking their air for even. `handedness_known` says
    whether the files settle left from right. `source` is a DICOM file of the scan.
    """

    format: str
    views: Views
    settings: Settings = field(default_factory=Settings)
    refine: bool = False
    needs_angles: bool = False
    needs_flat: bool = False
    handedness_known: bool = False
    source: str | None = None
    warnings: tuple[str, ...] = ()
