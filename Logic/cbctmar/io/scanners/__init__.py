"""Scanners' own files. Adding a scanner means one module with an `open_scan` and one row in `READERS`."""

from collections.abc import Callable
from pathlib import Path

from ...errors import InputError
from ..acquisition import Acquisition, Settings, Views
from . import bruker, elekta, matrices, nikon, varian, xa

# Each returns None for a path that is not its own. None of them loads a pixel.
READERS: tuple[Callable[[Path], Acquisition | None], ...] = (
    nikon.open_scan,
    bruker.open_scan,
    varian.open_scan,
    elekta.open_scan,
    xa.open_scan,
)


def open_scanner(path: Path) -> Acquisition | None:
    """The scan in a file or folder that a known scanner wrote, or None."""
    try:
        return next(filter(None, (read(path) for read in READERS)), None)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from error


def read_geometry(path: Path, views: Views) -> Acquisition:
    """The views with what a geometry file says of them: 3 x 4 matrices, a Nikon .xtekct or a Bruker .log."""
    if path.suffix.lower() == ".xtekct":
        return nikon.describe(path, views)
    if path.suffix.lower() == ".log":
        return bruker.describe(path, views)
    geometry, warnings = matrices.matrix_geometry(path, views)
    return Acquisition(
        format="projection matrices",
        views=views,
        settings=Settings(geometry=geometry),
        handedness_known=True,
        warnings=warnings,
    )
