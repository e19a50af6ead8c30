"""Where the module's files and the engine lie, in a built extension and in a checkout."""

from pathlib import Path

_MODULE = Path(__file__).resolve().parents[1]
_BUILT_ENGINE = _MODULE / "CBCTMetalMAREngine"

RESOURCES = _MODULE / "Resources"
ENGINE = _BUILT_ENGINE if _BUILT_ENGINE.is_dir() else _MODULE.parent
ENGINE_PATHS = (ENGINE / "Logic", ENGINE / "Training", ENGINE / "Commands")
