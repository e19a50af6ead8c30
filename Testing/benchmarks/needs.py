"""The least memory and disk that each case takes, from the arrays that it holds and writes.

A case that cannot fit is skipped before its inputs are made. The engine may still refuse one that passes.
"""

import math
import shutil

from sizes import CACHE, HERE, SIZES

from cbctmar.runtime.limits import available_memory

# Bytes for each (pixel of the scan, voxel of its grid, voxel of the volume that correct-volume takes).
MEMORY = {
    "read": (4, 0, 0),
    "forward": (5, 8, 0),
    "reconstruct": (4, 4, 0),
    "correct": (6, 9, 0),
    "batch": (6, 9, 0),
    "segment": (6.3, 0, 0),
    "segment:cmar": (4, 6, 0),
    "segment:mmar": (4, 6, 0),
    "segment:consistency": (10, 10, 0),
    "inpaint": (9, 0, 0),
    "correct-volume": (0, 0, 12),
    "convert": (0, 0, 2),
}
INPUTS = (5, 0, 2)
WRITTEN = {
    "reconstruct": (0, 4, 0),
    "correct": (0, 4, 0),
    "batch": (0, 4, 2),
    "inpaint": (4, 0, 0),
    "correct-volume": (0, 0, 2),
    "convert": (0, 0, 2),
}
WRITTEN_FOR_SLICER = WRITTEN | {
    "correct": (5, 9, 0),
    "segment": (5, 0, 0),
    "correct-volume": (0, 0, 5),
    "convert": (0, 0, 4),
}
LIBRARIES = 1e9


def shortage(name, route, size):
    """A sentence on what the case lacks on this computer, or None."""
    shape = SIZES[size]
    counts = shape.views * shape.columns * shape.rows, math.prod(shape.grid), math.prod(shape.volume)

    def total(rates):
        return sum(rate * count for rate, count in zip(rates, counts, strict=True))

    def of(table):
        return total(table.get(name) or table.get(name.partition(":")[0], (0, 0, 0)))

    disk = of({"command": WRITTEN, "slicer": WRITTEN_FOR_SLICER}.get(route, {"convert": WRITTEN["convert"]}))
    disk += 0 if (CACHE / size).is_dir() else total(INPUTS)
    for what, needed, free in (
        ("memory", LIBRARIES + of(MEMORY), available_memory()),
        ("disk", disk, shutil.disk_usage(CACHE if CACHE.is_dir() else HERE).free),
    ):
        if needed > free:
            return f"it needs at least {needed / 1e9:.0f} GB of {what}, and {free / 1e9:.0f} GB is free"
    return None
