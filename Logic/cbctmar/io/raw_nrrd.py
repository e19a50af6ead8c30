"""Uncompressed NRRD, written straight from an array. SimpleITK and Slicer would each copy it first."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

_TYPES = {"float32": "float", "float64": "double"}


def write_raw_nrrd(
    voxels: np.ndarray, index_to_lps: np.ndarray, metadata: Mapping[str, str], path: Path
) -> None:
    """Write [k, j, i] voxels. The first three rows of `index_to_lps` take (i, j, k, 1) to mm."""
    *axes, origin = (f"({','.join(map(repr, column))})" for column in index_to_lps[:3].T.tolist())
    lines = [
        "NRRD0004",
        f"type: {_TYPES.get(voxels.dtype.name, voxels.dtype.name)}",
        "dimension: 3",
        "space: left-posterior-superior",
        f"sizes: {' '.join(map(str, voxels.shape[::-1]))}",
        f"space directions: {' '.join(axes)}",
        "kinds: domain domain domain",
        "endian: little",
        "encoding: raw",
        f"space origin: {origin}",
        *(f"{key}:={' '.join(text.split())}" for key, text in metadata.items()),
    ]
    with path.open("wb") as file:
        file.write("\n".join([*lines, "", ""]).encode("ascii", "replace"))
        file.write(np.ascontiguousarray(voxels, voxels.dtype.newbyteorder("<")).data)
