"""Everything that can be set for a run, and the command line's words for it."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from cbctmar.io.choices import SCAN_SETTINGS

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each field is the command line's option of that name, and None leaves it to the files or the engine.

    Lengths are in mm and angles in degrees; only `margin` is in detector pixels. `center` and `region` are in
    LPS, as on the command line. An operation ignores the fields that do not concern it.
    """

    geometry: PathLike | None = None
    sod: float | None = None
    sdd: float | None = None
    pixel: float | tuple[float, float] | None = None
    arc: float | None = None
    angles: PathLike | None = None
    axis: str | None = None
    direction: str | None = None
    offset: float | None = None
    roll: float | None = None
    flat: PathLike | float | None = None
    dark: PathLike | float | None = None
    values: str | None = None
    rings: bool | None = None
    kv: float | None = None
    mu_water: float | None = None
    raw: str | None = None
    dataset: str | None = None

    motion: str | None = None
    scatter: str | None = None

    segmenter: str | None = None
    segmenter_weights: PathLike | None = None
    seed_hu: float | None = None
    grow_hu: float | None = None
    enlarge: float | None = None
    inpainter: str | None = None
    inpainter_weights: PathLike | None = None
    match_noise: bool | None = None
    margin: int | None = None
    frequency_split: bool | None = None

    voxel: float | None = None
    size: tuple[int, int, int] | None = None
    center: tuple[float, float, float] | None = None
    window: str | None = None
    backend: str | None = None

    series: str | None = None
    threshold: float | None = None
    region: tuple[float, ...] | None = None

    def flags(self, names: Iterable[str]) -> list[str]:
        """The command line's words for those of the named fields that are set."""
        values = {name: getattr(self, name) for name in names}
        return [word for name, value in values.items() if value is not None for word in _words(name, value)]


_IMAGING = ("voxel", "size", "center", "window", "motion", "scatter")
_FINDING = ("segmenter", "segmenter_weights", "seed_hu", "grow_hu", "enlarge")
_FILLING = ("inpainter", "inpainter_weights", "match_noise")

FIELDS_OF = {
    "reconstruct": (*SCAN_SETTINGS, *_IMAGING, "backend"),
    "correct": (*SCAN_SETTINGS, *_IMAGING, *_FINDING, *_FILLING, "margin", "frequency_split", "backend"),
    "segment": (*SCAN_SETTINGS, *_FINDING, "backend"),
    "inpaint": (*SCAN_SETTINGS, *_FILLING, "backend"),
    "correct-volume": ("series", "threshold", "region", "inpainter_weights", "backend"),
}
"""The fields that each command takes."""

PATHS = ("geometry", "angles", "flat", "dark", "segmenter_weights", "inpainter_weights")


def absolute(path: PathLike) -> Path:
    return Path(os.path.expanduser(path)).absolute()


def _words(name: str, value: object) -> list[str]:
    option = name.replace("_", "-")
    if isinstance(value, bool):
        return [f"--{option}" if value else f"--no-{option}"]
    if isinstance(value, str | os.PathLike):
        return [f"--{option}={os.path.expanduser(value) if name in PATHS else value}"]
    if not isinstance(value, Iterable):
        return [f"--{option}={value}"]
    if name == "pixel":
        return [f"--pixel={'x'.join(map(str, value))}"]
    # argparse takes -1e-05 for an option, but not -0.000010.
    return [f"--{option}", *(str(int(n)) if name == "size" else f"{n:.9f}" for n in value)]
