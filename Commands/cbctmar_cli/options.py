"""Groups of options that several commands share, and the keywords that they turn into."""

import argparse
import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from cbctmar.io.choices import AXES, DIRECTIONS, SCAN_SETTINGS, VALUES
from cbctmar.methods import (
    INPAINTERS,
    PROJECTORS,
    SEGMENTERS,
    WINDOWS,
    Method,
    MethodOptions,
    anchored_name,
    is_own_name,
)

VOLUME_FORMATS = ".nrrd, .nii, .nii.gz, .mha, or a new folder for DICOM"
STACK_FORMATS = ".nrrd, .mha, .nii.gz, .tif or .npy"
MODELS = "a new folder for bone.stl and metal.stl"

_PROCESSING = (
    *("segmenter", "inpainter", "margin", "frequency_split", "threshold", "region"),
    *("voxel", "size", "center", "window", "motion", "scatter", "backend"),
)


def number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise argparse.ArgumentTypeError(f"{text!r} is not a plain number such as 0.25")
    return value


def positive(text: str) -> float:
    if number(text) <= 0:
        raise argparse.ArgumentTypeError(f"{text} is not above 0")
    return float(text)


def whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def count(text: str) -> int:
    positive(text)
    return whole(text)


def path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text).expanduser()


def pitch(text: str) -> float | tuple[float, float]:
    across, _, down = text.lower().partition("x")
    return (positive(across), positive(down)) if down else positive(text)


def level_or_path(text: str) -> float | Path:
    is_level = re.fullmatch(r"\d+(\.\d*)?(e\d)?", text) and not Path(text).exists()
    return float(text) if is_level else path(text)


def add_scan(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("scan", type=path, metavar="SCAN", help="a stack, a folder of views or a scan.toml")
    add_reading(parser)


def add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("scan", "Needed only where the scan's own files do not say.").add_argument
    add("--geometry", type=path, metavar="FILE", help="scan.toml, RTK XML or 3 x 4 matrices")
    add("--sod", type=positive, metavar="MM", help="distance from the source to the rotation axis")
    add("--sdd", type=positive, metavar="MM", help="distance from the source to the detector")
    add("--pixel", type=pitch, metavar="MM", help="detector pixel size; 0.3x0.4 if not square")
    add("--arc", type=number, metavar="DEG", help="the views' count times their step (default: 360)")
    add("--angles", type=path, metavar="FILE", help="a list of each view's angle in degrees")
    add("--axis", choices=AXES, help="how the rotation axis lies in the views")
    add("--offset", type=number, metavar="MM", help="the axis off the detector's centre (default: estimated)")
    add("--roll", type=number, metavar="DEG", help="the detector's turn in its plane (default: estimated)")
    add("--direction", choices=DIRECTIONS, help="direction of rotation (default: estimated)")
    add("--flat", type=level_or_path, metavar="FILE", help="air image, folder or level (default: estimated)")
    add("--dark", type=level_or_path, metavar="FILE", help="dark image, folder or level")
    add("--values", choices=VALUES, help="what the pixels hold")
    add("--rings", action=argparse.BooleanOptionalAction, help="remove ring artifacts (default: as needed)")
    add("--kv", type=positive, help="tube voltage, from which water's attenuation follows")
    add("--mu-water", type=positive, metavar="PER_MM", help="water's attenuation (default: estimated)")
    add("--raw", metavar="LAYOUT", help="columns, rows and type of headerless views, as in 1024x768:uint16")
    add("--dataset", metavar="NAME", help="which stack or scan, where an HDF5 file holds several")


def add_volume(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("volume", type=path, metavar="VOLUME", help="DICOM, NRRD, NIfTI or MHA")
    add_series(parser)


def add_series(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--series", help="which DICOM series, where a folder holds several")


def add_grid(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("volume").add_argument
    add("--voxel", type=positive, metavar="MM", help="voxel size (default: from the detector's pixel)")
    add("--size", type=count, nargs=3, metavar=("NX", "NY", "NZ"), help="(default: the field of view)")
    add("--center", type=number, nargs=3, metavar=("X", "Y", "Z"), help="the volume's centre, in LPS mm")
    add("--window", choices=WINDOWS, help=f"filter window (default: {WINDOWS[0]})")


def add_motion_and_scatter(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("motion and scatter").add_argument
    for name, what in (("motion", "the patient's motion"), ("scatter", "scattered radiation")):
        add(f"--{name}", choices=("auto", "on", "off"), help=f"correct for {what} (default: auto)")


def add_backend(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", choices=PROJECTORS, metavar="NAME", help=_described(PROJECTORS))


def add_segmenter(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("finding the metal")
    _add_table(group, "--segmenter", SEGMENTERS)
    add_weights(group, "segmenter")
    add_thresholds(group)


def add_thresholds(group: Any) -> None:
    add, usual = group.add_argument, MethodOptions()
    add("--seed-hu", type=number, metavar="HU", help=f"metal starts above this (default: {usual.seed_hu:g})")
    add("--grow-hu", type=number, metavar="HU", help=f"and grows above this (default: {usual.grow_hu:g})")
    add("--enlarge", type=number, metavar="TIMES", help="look for metal in 1 to 3 times the field of view")


def add_inpainter(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("filling the trace")
    _add_table(group, "--inpainter", INPAINTERS)
    add_weights(group, "inpainter")
    group.add_argument(
        "--match-noise",
        action=argparse.BooleanOptionalAction,
        help="give the fill the noise of its surroundings",
    )


def add_weights(group: Any, role: str) -> None:
    group.add_argument(
        f"--{role}-weights", type=path, action=_Once, metavar="FILE", help="your own .safetensors"
    )


def add_methods(group: Any, role: str, names: Collection[str], *, dest: str, usual: str = "auto") -> None:
    """An option that takes several methods."""
    group.add_argument(
        f"--{role}",
        dest=dest,
        nargs="+",
        action="extend",
        type=_method(names),
        metavar="NAME",
        help=f"{', '.join(names)}, or your own as module:Class (default: {usual})",
    )


def add_correction(parser: argparse.ArgumentParser) -> None:
    add_segmenter(parser)
    add_inpainter(parser)
    add = parser.add_argument_group("correction").add_argument
    add("--margin", type=whole, metavar="PIXELS", help="safety margin round the trace")
    add(
        "--frequency-split",
        action=argparse.BooleanOptionalAction,
        help="add the uncorrected volume's fine detail back near the metal",
    )


def add_threshold(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threshold",
        type=number,
        metavar="VALUE",
        help="a volume's metal is above this (default: estimated)",
    )


def add_given_metal(group: Any) -> None:
    group.add_argument(
        "--given-metal",
        type=path,
        metavar="MASK",
        help="a mask or a segmentation of the metal, which replaces the search",
    )


def add_seg(group: Any) -> None:
    group.add_argument("--seg", type=path, metavar="FILE", help="the metal as DICOM SEG, with DICOM output")


def add_bone_level(group: Any) -> None:
    group.add_argument(
        "--bone-level", type=number, metavar="VALUE", help="the bone's model starts here (default: 250 HU)"
    )


def add_framing(group: Any) -> None:
    add = group.add_argument
    add("--picture-window", type=number, nargs=2, metavar=("BLACK", "WHITE"), help="(default: for bone)")
    add("--picture-at", type=number, nargs=3, metavar=("X", "Y", "Z"), help="in LPS mm (default: the metal)")


def add_outputs(parser: argparse.ArgumentParser, what: str, formats: str, *, corrected: bool = False) -> Any:
    """Returns the group, for a command's further outputs."""
    group = parser.add_argument_group("outputs")
    add = group.add_argument
    add("-o", "--output", type=path, required=True, metavar=what, help=formats)
    add("--report", type=path, metavar="FILE", help="the JSON report (default: beside the output)")
    if corrected:
        add("--picture", type=path, metavar="FILE", help="before, after and difference, as .png or .jpg")
        add_framing(group)
        add("--uncorrected", type=path, metavar="FILE", help="the volume before correction")
        add("--metal", type=path, metavar="FILE", help="the metal as a 0/1 volume")
        add("--uncertainty", type=path, metavar="FILE", help="the HU error not exceeded nine times in ten")
        add_seg(group)
        add("--models", type=path, metavar="DIR", help=MODELS)
        add_bone_level(group)
    return group


def add_saved_projections(outputs: Any) -> None:
    outputs.add_argument("--save-projections", type=path, metavar="FILE", help="the scan as line integrals")


def add_cluster(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("cluster").add_mutually_exclusive_group().add_argument
    add("--workers", type=count, metavar="N", help="local Dask worker processes; 1 runs without Dask")
    add("--scheduler", metavar="ADDRESS", help="a running Dask scheduler, such as tcp://HOST:8786")


def reading(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `read_scan` or `read_volume` that were given."""
    return _given(arguments, (*SCAN_SETTINGS, "series"))


def processing(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords of the processing step that were given. The rest keep the engine's defaults."""
    keywords = _given(arguments, _PROCESSING)
    if tuning := _given(arguments, tuple({f.name for f in fields(MethodOptions)} - set(_PROCESSING))):
        keywords["options"] = MethodOptions(**tuning)
    return keywords


def _given(arguments: argparse.Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    values = {name: getattr(arguments, name, None) for name in names}
    return {name: tuple(v) if isinstance(v, list) else v for name, v in values.items() if v is not None}


def _add_table(group: Any, flag: str, table: Mapping[str, Method]) -> None:
    text = f"{_described(table)} Or your own, as module:Class or file.py:Class."
    group.add_argument(flag, type=_method(table), metavar="NAME", help=text)


def _described(table: Mapping[str, Method]) -> str:
    return "(default: auto) " + " ".join(f"{name}: {method.summary}." for name, method in table.items())


def _method(names: Collection[str]) -> Callable[[str], str]:
    def checked(text: str) -> str:
        if text not in names and not is_own_name(text):
            raise argparse.ArgumentTypeError(
                f"invalid choice: {text!r} (choose from {', '.join(names)}, or give module:Class)"
            )
        return anchored_name(text)

    return checked


class _Once(argparse.Action):
    """By itself, argparse would drop all but the last value."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        if getattr(namespace, self.dest) not in (None, values):
            raise argparse.ArgumentError(self, "it takes one file, but was given two")
        setattr(namespace, self.dest, values)
