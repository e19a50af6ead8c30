"""Metal artifact reduction for cone-beam CT. Research software, not a medical device.

Names load on first use, so importing the package costs nothing and pulls in neither torch nor numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .comparing import compare
    from .errors import Cancelled, InputError
    from .geometry import Geometry
    from .io.scans import read_scan
    from .io.volumes import read_volume, write_volume
    from .methods import MethodOptions
    from .pipeline import correct, inpaint, reconstruct, segment
    from .result import Result
    from .scan import Scan
    from .volume_only.pipeline import correct_volume

__version__ = "0.2.0"

_HOMES = {
    "Cancelled": "errors",
    "Geometry": "geometry",
    "InputError": "errors",
    "MethodOptions": "methods",
    "Result": "result",
    "Scan": "scan",
    "compare": "comparing",
    "correct": "pipeline",
    "correct_volume": "volume_only.pipeline",
    "inpaint": "pipeline",
    "read_scan": "io.scans",
    "read_volume": "io.volumes",
    "reconstruct": "pipeline",
    "segment": "pipeline",
    "write_volume": "io.volumes",
}

__all__ = [
    "Cancelled",
    "Geometry",
    "InputError",
    "MethodOptions",
    "Result",
    "Scan",
    "compare",
    "correct",
    "correct_volume",
    "inpaint",
    "read_scan",
    "read_volume",
    "reconstruct",
    "segment",
    "write_volume",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
