"""Any exception as one line for a user."""

import errno
import os

from ..errors import InputError


def explain(error: BaseException) -> str:
    """What went wrong, without a traceback."""
    text = " ".join(str(error).split())
    if isinstance(error, InputError):
        return text
    if isinstance(error, MemoryError):
        return "The computer ran out of memory: use a larger --voxel or a smaller --size."
    if isinstance(error, ModuleNotFoundError):
        return f"This needs the Python package {error.name!r}, which is not installed."
    if isinstance(error, OSError) and error.errno:
        reason = "The disk is full" if error.errno == errno.ENOSPC else error.strerror or text
        where = f": {os.fsdecode(error.filename)}" if isinstance(error.filename, str | os.PathLike) else ""
        return f"{reason.rstrip('.')}{where}."
    if isinstance(error, OSError):
        return text
    return f"Unexpected {type(error).__name__} ({text.rstrip('.')}); add --verbose to see where it arose."
