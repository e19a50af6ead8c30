"""The decorator that every compiled kernel uses."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, release the GIL, and assume finite numbers.

    numba keeps the machine code beside the source or, where that is read-only, in the user's cache folder.
    """
    compiled = numba.njit(nogil=True, fastmath=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # Neither is writable, so each run compiles.
        compiled.enable_caching()
    return compiled
