"""A scan, ready to reconstruct."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .arrays import Array, moved
from .calibration.usable import fill, usable_box, within
from .errors import InputError
from .geometry import Geometry


@dataclass(frozen=True, eq=False)
class Scan:
    """Finite float32 line integrals [view, row, column], laid out as in their files, and their geometry.

    `mu_water` is water's attenuation per mm. `report` says what was read and estimated, as plain JSON
    values with no patient data. `source` is a DICOM file of the scan, whose patient and study an
    exported series joins. `usable` is false at the pixels [row, column] that measure nothing; None means
    that all measure.
    """

    projections: np.ndarray
    geometry: Geometry | None = None
    mu_water: float | None = None
    kv: float | None = None
    report: dict[str, Any] = field(default_factory=dict)
    source: str | None = field(default=None, repr=False)
    usable: np.ndarray | None = field(default=None, repr=False)
    _uploaded: Array | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "projections", np.ascontiguousarray(self.projections, dtype=np.float32))
        shape = self.projections.shape
        if len(shape) != 3 or 0 in shape:
            raise InputError(f"Projections must be an array [view, row, column], not one of shape {shape}.")
        if self.geometry is not None and shape != (len(self.geometry), *self.geometry.shape):
            rows, columns = self.geometry.shape
            raise InputError(
                f"The geometry describes {len(self.geometry)} views of {columns} x {rows} pixels, "
                f"but the scan has {shape[0]} views of {shape[2]} x {shape[1]}."
            )
        if self.usable is not None and self.usable.shape != shape[1:]:
            # A copy with other views, such as binned ones, is no longer described by the map.
            object.__setattr__(self, "usable", None)
        if self.mu_water is not None and not 0 < self.mu_water < 10:
            raise InputError(f"Water's attenuation must be per mm (near 0.02), not {self.mu_water:g}.")

    @property
    def views(self) -> Array:
        """The projections where work on them should be done: on the GPU if `on` has put them there."""
        return self.projections if self._uploaded is None else self._uploaded

    @property
    def usable_box(self) -> tuple[slice, slice]:
        """The rows and columns within any border or blades. Only they set the field of view."""
        _, rows, columns = self.projections.shape
        return (slice(0, rows), slice(0, columns)) if self.usable is None else usable_box(self.usable)

    def usable_geometry(self) -> Geometry:
        """The geometry of `views[:, *usable_box]`."""
        return within(self.require_geometry(), self.usable_box)

    @property
    def has_gaps(self) -> bool:
        """Whether unusable pixels are still as they were read. Only those of counts are filled at once."""
        kept = self.report.get("values") == "line-integrals"
        return kept and self.usable is not None and not self.usable.all()

    def with_gaps_filled(self) -> Scan:
        """The scan, or if it `has_gaps` a copy in which they are filled from their neighbours."""
        if self.usable is None or not self.has_gaps:
            return self
        projections = self.projections.copy()
        fill(projections, ~self.usable)
        return replace(self, projections=projections)

    def on(self, device: str) -> Scan:
        """The same scan with its `views` on a device."""
        scan = replace(self)
        object.__setattr__(scan, "_uploaded", moved(self.views, device))
        return scan

    def require_geometry(self) -> Geometry:
        """The geometry, for steps that cannot do without it."""
        if self.geometry is None:
            raise InputError("This step needs the geometry: give --geometry, or --sod, --sdd and --pixel.")
        return self.geometry
