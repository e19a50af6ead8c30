"""The scan with metal in an .npz file that `cbctmar simulate` wrote."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from ..errors import InputError
from ..geometry import Geometry
from ..runtime.limits import check_scan_size
from ..runtime.progress import Progress
from .acquisition import Acquisition, Settings, Views

FORMAT_VERSION = 1
VECTORS = ("source", "detector", "u", "v")


@contextmanager
def opened_sample(path: str | Path) -> Iterator[tuple[dict, np.lib.npyio.NpzFile]]:
    """The header and the arrays. Whatever the block finds missing or damaged becomes an `InputError`."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            header = json.loads(str(arrays["header"]))
            if header["format"] != FORMAT_VERSION:
                raise ValueError(f"its format is {header['format']}, and this version reads {FORMAT_VERSION}")
            yield header, arrays
    except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
        raise InputError(f"{path} cannot be read as a simulated sample ({error}).") from error


def open_simulated(path: Path) -> Acquisition:
    def load(progress: Progress) -> np.ndarray:
        with opened_sample(path) as (_, arrays):
            return arrays["corrupted"]

    with opened_sample(path) as (header, arrays), ZipFile(path) as file, file.open("corrupted.npy") as stack:
        np.lib.format.read_magic(stack)
        count, rows, columns = np.lib.format.read_array_header_1_0(stack)[0]
        check_scan_size((count, rows, columns))
        settings = Settings(
            geometry=Geometry(**{name: arrays[name] for name in VECTORS}, shape=(rows, columns)),
            values="line-integrals",
            mu_water=header["mu_water"],
            kv=header["kv"],
        )
    views = Views((count, rows, columns), load, (path,))
    return Acquisition(format="simulated sample", views=views, settings=settings, handedness_known=True)
