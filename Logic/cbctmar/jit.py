"""The decorator that every compiled kernel uses."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, release the GIL, and assume finite numbers.

    numba keeps the machine code beside the source or, where that is read-only, in the user's cache folder.
    """
    return numba.njit(nogil=True, cache=True, fastmath=True, error_model="numpy")(function)
