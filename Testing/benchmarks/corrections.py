"""The fixed sets, corrected by either route, beside their truth."""

import argparse
import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import cbctmar
from cbctmar.io.report import plain
from cbctmar_training.evaluation.cases import read_arrays, write_arrays
from cbctmar_training.evaluation.hybrids import HYBRIDS
from cbctmar_training.evaluation.metrics import Regions
from cbctmar_training.evaluation.sets import CACHE, DATA, case_names, load_cases

ROUTES = ("volume", "views")


@dataclass(frozen=True)
class Correction:
    """`truth` is in HU, without the metal. `seconds` is the processor time that the correction took."""

    name: str
    result: cbctmar.Result
    truth: np.ndarray
    tissue: np.ndarray
    metal_distance_mm: np.ndarray
    seconds: float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--cases", nargs="+", metavar="NAME", help="(default: all)")
    add("--data", type=Path, default=DATA)
    add("--cache", type=Path, default=CACHE)
    add("--keep", type=Path, help="keep the corrections here; empty it when the engine or its weights change")


def corrections(
    route: str, set_name: str, names: Sequence[str] | None, arguments: argparse.Namespace
) -> Iterator[Correction]:
    """The hybrids for the route "volume", and the scans with metal for "views"."""
    for name in names or (HYBRIDS[set_name] if route == "volume" else case_names(set_name, ["metal"])):
        file = arguments.keep and arguments.keep / f"{route}-{set_name}-{name}.npz"
        kept = read_arrays(file) if file else {}
        if not kept:
            kept = (_from_volume if route == "volume" else _from_views)(set_name, name, arguments)
            if file:
                write_arrays(file, kept)
        images = [_image(kept[key], kept["spacing"]) for key in ("volume", "uncorrected", "metal")]
        trace = None if route == "volume" else np.empty((0, 0, 0), bool)
        result = cbctmar.Result(*images, trace, json.loads(str(kept["report"])))
        yield Correction(
            name, result, kept["truth"], kept["tissue"], kept["distance"], float(kept["seconds"])
        )


def _from_volume(set_name: str, name: str, arguments: argparse.Namespace) -> dict:
    case = HYBRIDS[set_name][name].load(name, arguments.data, arguments.cache / f"{set_name}-hybrids")
    image = _image(case.streaked, case.spacing)
    tissue = Regions.of(case.truth.astype(np.float32), case.metal_distance_mm).tissue
    truth = {"truth": case.truth, "tissue": tissue, "distance": case.metal_distance_mm}
    return _timed(lambda: cbctmar.correct_volume(image)) | truth


def _from_views(set_name: str, name: str, arguments: argparse.Namespace) -> dict:
    (case,) = load_cases(set_name, [name], data=arguments.data, cache=arguments.cache)
    truth = {"truth": case.reference, "tissue": case.regions.tissue, "distance": case.metal_distance_mm}
    return _timed(lambda: cbctmar.correct(case.sample.scan(), **case.volume_options)) | truth


def _timed(correct) -> dict:
    started = time.process_time()
    result = correct()
    kept = {"seconds": time.process_time() - started, "spacing": result.volume.GetSpacing()}
    kept |= {key: sitk.GetArrayFromImage(getattr(result, key)) for key in ("volume", "uncorrected", "metal")}
    return kept | {"report": json.dumps(plain(result.report))}


def _image(voxels: np.ndarray, spacing: np.ndarray) -> sitk.Image:
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing(spacing.tolist())
    return image
