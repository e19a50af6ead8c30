"""The benchmarks' inputs: how large they are, and where they are kept."""

from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = HERE.parents[1] / "runs" / "benchmarks"
SOD, SDD = 392.0, 580.0
SIMULATED = {"scans": 4, "views": 24, "validation": 0.25}
"""The data set that `simulate` makes, on the detector of each size."""


@dataclass(frozen=True)
class Size:
    """`grid` is what a scan is reconstructed into, and `volume` the input of `correct-volume`."""

    views: int
    columns: int
    rows: int
    grid: tuple[int, int, int]
    volume: tuple[int, int, int]

    @property
    def pixel(self) -> float:
        """Every size covers the same field, so each has the same share of metal."""
        return round(0.254 * 940 / self.columns, 4)

    @property
    def voxel(self) -> float:
        return round(0.2 * 801 / self.grid[0], 4)

    def __str__(self) -> str:
        return f"{self.views} views of {self.columns} x {self.rows} into {' x '.join(map(str, self.grid))}"


# From `medium` on, each has ten times the pixels and ten times the voxels of the one before.
SIZES = {
    "small": Size(61, 151, 119, (101, 97, 75), (83, 79, 51)),
    "medium": Size(185, 437, 347, (373, 371, 279), (237, 239, 185)),
    "clinical": Size(400, 940, 748, (801, 801, 601), (512, 512, 400)),
    "ten-times": Size(863, 2025, 1611, (1725, 1725, 1295), (1103, 1103, 861)),
}
