"""A tooth's shape and place."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..solids import Solid, box, ellipsoid, rod, union

TOOTH_SIZES_MM = np.array(
    [
        (7.0, 6.4, 9.8, 12.5),
        (6.2, 6.2, 9.2, 13.5),
        (7.3, 7.8, 10.4, 16.0),
        (7.0, 8.3, 8.5, 14.0),
        (7.0, 8.5, 8.2, 14.0),
        (10.6, 10.8, 7.5, 13.0),
        (10.0, 10.5, 7.0, 12.5),
    ]
)
"""Width, depth, crown height and root length, from the central incisor to the second molar."""


@dataclass(frozen=True, eq=False)
class Tooth:
    """A frame at a tooth's neck: z points to the bite and x runs along the arch. Sizes are in mm."""

    center: np.ndarray
    frame: np.ndarray
    width: float
    depth: float
    height: float
    root: float

    @classmethod
    def numbered(cls, number: int, *, center: np.ndarray, frame: np.ndarray, scale: float = 1.0) -> Tooth:
        """Tooth 0 is a central incisor and tooth 6 a second molar."""
        return cls(center, frame, *map(float, TOOTH_SIZES_MM[number] * scale))

    @property
    def crown(self) -> Solid:
        """The crown, in the tooth's frame."""
        half = np.array([self.width, self.depth, self.height + 1]) / 2
        middle = (0, 0, self.height / 2 - 0.5)
        block = box(middle, half, rounding=0.7 * float(half.min()))
        if self.height > self.depth:
            return block & ellipsoid((0, 0, 0.25 * self.height), half * (1.6, 1.0, 1.45))
        return block - ellipsoid((0, 0, self.height + 0.4), (0.35 * self.width, 0.2 * self.depth, 1.6))

    def roots(self, girth: float = 1.0) -> Solid:
        """The roots in the tooth's frame or, with a small `girth`, their canals."""
        sides = (-0.22, 0.22) if self.width > 1.15 * self.height else (0.0,)
        radius = girth * 0.4 * min(self.width, self.depth) / len(sides) ** 0.6
        ends = [((s * self.width, 0, 1.5), (1.3 * s * self.width, 0, 1 - self.root)) for s in sides]
        return union([rod(*end, radius, 0.4 * radius) for end in ends])
