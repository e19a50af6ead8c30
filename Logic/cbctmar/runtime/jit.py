"""The decorator that every compiled kernel uses."""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba

_LONGEST_PATH = 259 if sys.platform == "win32" else sys.maxsize
_ADDED_TO_PATH = 60
"""The characters that numba adds to a source's path and a function's name: __pycache__, the line number,
Python's version, and a random ending while it writes."""


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, release the GIL, and assume finite numbers.

    numba keeps the machine code beside the source or, where that is read-only, in the user's cache folder.
    Where the source lies too deep for Windows, as in an installed Slicer extension, it goes in ~/.cbctmar.
    """
    compiled = numba.njit(nogil=True, fastmath=True, error_model="numpy")(function)
    chosen = numba.config.CACHE_DIR
    too_deep = len(inspect.getfile(function)) + len(function.__qualname__) + _ADDED_TO_PATH > _LONGEST_PATH
    try:
        with suppress(RuntimeError):  # No place is writable, so each run compiles.
            if too_deep and not chosen:
                numba.config.CACHE_DIR = str(Path.home() / ".cbctmar" / "kernels")
            compiled.enable_caching()
    finally:
        numba.config.CACHE_DIR = chosen  # Other packages' kernels stay where they were.
    return compiled
