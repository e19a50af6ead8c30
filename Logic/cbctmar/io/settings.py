"""Checking the settings of a scan, and laying the user's over those of its files."""

import math
from dataclasses import fields, replace
from numbers import Real
from typing import Any, cast

import numpy as np

from ..errors import InputError
from .acquisition import Settings
from .choices import AXES, CIRCLE, DIRECTIONS, VALUES

_WORDS = {"axis": AXES, "direction": DIRECTIONS, "values": VALUES}
_RANGES = {
    "sod": (0.01, 1e5, "mm"),
    "sdd": (0.01, 1e5, "mm"),
    "pixel": (1e-4, 30, "mm"),
    "arc": (-3600, 3600, "degrees"),
    "offset": (-1e4, 1e4, "mm"),
    "roll": (-45, 45, "degrees"),
    "kv": (10, 1000, "kV"),
    "mu_water": (1e-4, 10, "per mm"),
}


def stated(settings: Settings) -> dict[str, Any]:
    """The settings that are not None."""
    values = {field.name: getattr(settings, field.name) for field in fields(settings)}
    return {name: value for name, value in values.items() if value is not None}


def overlaid(under: Settings, over: Settings) -> Settings:
    """`under` with what `over` states. A geometry replaces a circle, and angles an arc, or the reverse."""
    if over.geometry is not None:
        under = replace(under, **dict.fromkeys(set(CIRCLE) - {"pixel"}))
    elif over.sod is not None and over.sdd is not None:
        under = replace(under, geometry=None)
    if over.angles is not None or over.arc is not None:
        under = replace(under, angles=None, arc=None)
    return replace(under, **stated(over))


def check_settings(settings: Settings) -> None:
    """Refuse a value of the wrong kind or of an impossible size."""
    for name, value in stated(settings).items():
        if name in _WORDS and not (isinstance(value, str) and value in _WORDS[name]):
            raise InputError(f"'{name}' must be one of {', '.join(_WORDS[name])}, not {value!r}.")
        if name in ("raw", "dataset") and not isinstance(value, str):
            raise InputError(f"'{name}' must be a text in quotes, not {value!r}.")
        if name in _RANGES:
            low, high, unit = _RANGES[name]
            pair = name == "pixel" and isinstance(value, list | tuple | np.ndarray) and len(value) in (1, 2)
            for number in value if pair else [value]:
                if (
                    isinstance(number, bool)
                    or not isinstance(number, Real)
                    or not low <= cast(float, number) <= high
                ):
                    raise InputError(f"'{name}' must be from {low:g} to {high:g} {unit}, not {number!r}.")
    if settings.arc is not None and abs(settings.arc) <= 2 * math.pi + 0.01:
        raise InputError(f"An arc of {settings.arc:g} looks like radians: give it in degrees.")
    if settings.rings not in (None, True, False):
        raise InputError(f"'rings' must be true or false, not {settings.rings!r}.")
