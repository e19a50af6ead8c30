"""A user's own segmenter or inpainter: found by name, given copies to work on, and checked."""

import inspect
import sys
from copy import deepcopy
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import as_numpy, is_tensor
from .errors import InputError
from .methods import MethodOptions, is_own_name, name_of
from .runtime.progress import Progress, silent
from .scan import Scan


def class_named(name: str) -> Any:
    """Import "module:Class" or "file.py:Class". A file's folder is searched for what that file imports."""
    place, _, attribute = name.rpartition(":")
    file = Path(place).resolve() if place.endswith(".py") else None
    if file and not file.is_file():
        raise InputError(f"There is no Python file at {place}.")
    if file and str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # Last, so that nothing in that folder replaces a library.
    try:
        module = import_module(file.stem if file else place)
    except Exception as error:
        raise InputError(f"The method {name_of(name)} cannot be imported: {error!r}.") from error
    if file and Path(module.__file__ or "").resolve() != file:
        raise InputError(f"Python already has another module named {file.stem!r}; rename {file.name}.")
    if not callable(found := getattr(module, attribute, None)):
        raise InputError(f"The module {module.__name__!r} has no class named {attribute!r}.")
    return found


def source_files(choice: object) -> list[Path]:
    """The file that defines a method named "module:Class". Any other choice has none."""
    if not is_own_name(choice):
        return []
    file = getattr(inspect.getmodule(class_named(str(choice))), "__file__", None)
    return [Path(file)] if file else []


class _Own:
    kind: str
    verb: str

    def __init__(self, choice: Any, options: MethodOptions) -> None:
        self._title = f"The {self.kind} {name_of(choice)}"
        method = class_named(choice) if isinstance(choice, str) else choice
        if not callable(getattr(method, self.verb, None)):
            raise InputError(f"{self._title} has no method named {self.verb!r}.")
        if isinstance(method, type):
            method = self._called(method, options=options)
        self._function = getattr(method, self.verb)

    def _called(self, function: Any, *arguments: Any, **offers: Any) -> Any:
        """Of the `offers`, the function gets those that it has a parameter for."""
        signature = inspect.signature(function)
        keywords = {name: value for name, value in offers.items() if name in signature.parameters}
        try:
            signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise InputError(f"{self._title} cannot be called as `{function.__name__}`: {error}.") from error
        return function(*arguments, **keywords)

    def _stack(self, scan: Scan, *more: np.ndarray, progress: Progress) -> np.ndarray:
        """What the method makes of a copy. A read-only flag would not do, since torch writes through it."""
        usable, report = deepcopy((scan.usable, scan.report))
        copy = replace(scan, projections=scan.projections.copy(), usable=usable, report=report)
        result = self._called(self._function, copy, *more, progress=progress)
        result = as_numpy(result.detach()) if is_tensor(result) else result
        if not isinstance(result, np.ndarray) or result.dtype.kind not in "buif":
            what = getattr(result, "dtype", type(result).__name__)
            raise InputError(f"{self._title} returned {what}, not an array of real numbers.")
        if result.shape != scan.projections.shape:
            raise InputError(
                f"{self._title} returned the shape {result.shape}, but the scan's is "
                f"{scan.projections.shape} (views, rows, columns)."
            )
        return result


class OwnSegmenter(_Own):
    kind, verb = "segmenter", "segment"

    def segment(self, scan: Scan, progress: Progress = silent) -> np.ndarray:
        marks = self._stack(scan, progress=progress)
        trace = np.array(marks, bool, order="C")
        if not all(map(np.array_equal, marks, trace)):
            raise InputError(f"{self._title} returned other values than 0 and 1; apply a threshold to them.")
        return trace


class OwnInpainter(_Own):
    kind, verb = "inpainter", "inpaint"

    def inpaint(self, scan: Scan, trace: np.ndarray, progress: Progress = silent) -> np.ndarray:
        # A copy, because later steps write to it, and the method may have kept what it returned.
        filled = np.array(self._stack(scan, trace.copy(), progress=progress), np.float32, order="C")
        for index, (new, old, hole) in enumerate(zip(filled, scan.projections, trace, strict=True)):
            if not np.isfinite(new).all():
                raise InputError(f"{self._title} returned NaN or infinity, first in view {index}.")
            if ((new != old) & ~hole).any():
                raise InputError(
                    f"{self._title} changed pixels outside the trace, first in view {index}; return "
                    "numpy.where(trace, fill, scan.projections)."
                )
        return filled
