"""The table of what `cbctmar train` can train. Needs only the standard library to import."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from cbctmar.errors import InputError
from cbctmar.methods import Method

if TYPE_CHECKING:
    from .task import Recipe

# Each home is "module:function" in this package. The function takes the preset's name and returns a Recipe.
PRESETS: dict[str, Method] = {}


def recipe_of(name: str) -> Recipe:
    if name not in PRESETS:
        raise InputError(f"There is no preset named {name!r}; choose from {', '.join(PRESETS)}.")
    module, attribute = PRESETS[name].home.split(":")
    return getattr(import_module(f".{module}", __package__), attribute)(name)
