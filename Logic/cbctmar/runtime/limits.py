"""The largest jobs that are accepted, and the memory that there is for them."""

import ctypes
import math
import sys
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError

MAX_VIEWS = 20_000
MAX_DETECTOR_SIDE = 16_384
MAX_SCAN_PIXELS = 64 * 10**9
MAX_VOLUME_SIDE = 8_192
MAX_VOXELS = 32 * 10**9
MAX_HEADER_BYTES, MAX_HEADER_LINES = 2**21, 25_000
MAX_REPORT_BYTES = 2**23
MAX_FILES, MAX_ZIP_INDEX_BYTES = 100_000, 2**23
MAX_TABLE_BYTES, MAX_TABLE_COLUMNS, MAX_CASES = 2**23, 1_000, 20_000

_MAX_PACKING = 100  # Noise keeps a scan far below this, and a run of zeros reaches 1,000.
_ALWAYS_UNPACKED = 100 * 10**6
_CGROUP = Path("/sys/fs/cgroup")


def check_scan_size(shape: Sequence[int]) -> None:
    """Refuse a scan of (views, rows, columns) that is empty or beyond the limits."""
    views, rows, columns = (int(n) for n in shape)
    scan = f"The scan has {views:,} views of {columns:,} x {rows:,} pixels"
    if min(views, rows, columns) < 1:
        raise InputError(f"{scan}, so it is empty.")
    if (
        views > MAX_VIEWS
        or max(rows, columns) > MAX_DETECTOR_SIDE
        or views * rows * columns > MAX_SCAN_PIXELS
    ):
        raise InputError(
            f"{scan}, beyond the limit of {MAX_VIEWS:,} views, {MAX_DETECTOR_SIDE:,} pixels a side "
            f"and {MAX_SCAN_PIXELS // 10**9} billion pixels in all."
        )


def check_volume_size(size: Sequence[int]) -> None:
    """Refuse a volume of (x, y, z) voxels that is empty or beyond the limits."""
    sides = [int(n) for n in size]
    volume = f"The volume has {' x '.join(f'{n:,}' for n in sides)} voxels"
    if min(sides) < 1:
        raise InputError(f"{volume}, so it is empty.")
    if max(sides) > MAX_VOLUME_SIDE or math.prod(sides) > MAX_VOXELS:
        raise InputError(
            f"{volume}, beyond the limit of {MAX_VOLUME_SIDE:,} a side "
            f"and {MAX_VOXELS // 10**9} billion in all."
        )


def check_unpacked_size(unpacked: int, packed: int, name: str) -> None:
    """Refuse a zip archive or a deflated DICOM file that holds far more than any scan packs into it."""
    if unpacked > max(_MAX_PACKING * packed, _ALWAYS_UNPACKED):
        raise InputError(
            f"{name} unpacks to over {_MAX_PACKING} times its size, beyond the limit; use an unpacked copy."
        )


def available_memory() -> int:
    """The bytes that this process can still take, within its container's limit if it has one."""
    import psutil

    available = int(psutil.virtual_memory().available)
    try:
        limit = int((_CGROUP / "memory.max").read_text())
        usage = dict(line.split() for line in (_CGROUP / "memory.stat").read_text().splitlines())
        return max(min(available, limit - int(usage["anon"])), 0)
    except (OSError, ValueError, KeyError):
        return available


def check_memory(needed_bytes: float, advice: str) -> None:
    """Refuse a job that needs more memory than is free. `advice` ends the message: "use --voxel 0.4"."""
    available = available_memory()
    if needed_bytes > available:
        raise InputError(
            f"This job needs {needed_bytes / 1e9:,.1f} GB of memory but {available / 1e9:,.1f} GB is free: "
            f"{advice.rstrip('.')}."
        )


def release_freed_memory() -> None:
    """Hand back what glibc keeps after the networks have run, before the large volumes are made."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)
