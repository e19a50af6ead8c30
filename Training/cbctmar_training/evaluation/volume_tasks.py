"""Scoring `correct-volume` on real volumes: with simulated streaks, with no metal, and with real metal."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

import cbctmar
from cbctmar.comparing.virtual_views import refilled
from cbctmar.errors import InputError
from cbctmar.methods import MethodOptions
from cbctmar.runtime.progress import Progress, tracked

from .hybrids import HYBRIDS
from .metrics import Regions, harm_scores, teeth_scores
from .programs import ran, volume_corrected_by
from .real_scores import edges_vs_flat, lowest_peak_kept, real_scores
from .sheet import Sheet
from .tables import Row, unchanged_scores

VOLUME_TASKS = ("hybrid", "metal-free", "real-volumes")
WITH_METAL = ("dental-filling", "seeds", "spinal-rods")
WINDOWS_HU = {"bone": (-500, 1500), "wide": (-1000, 3000), "soft": (-160, 240)}
"""The 8-bit windows in which a metal-free volume is also tried."""

Corrector = Callable[[sitk.Image], sitk.Image]


def evaluate_volumes(
    task: str,
    set_name: str,
    names: Sequence[str] | None,
    *,
    data: Path,
    cache: Path,
    options: MethodOptions,
    against: Path | None,
    sheet: Sheet,
    progress: Progress,
) -> list[Row]:
    """A row for each case and method. `against` is another `cbctmar` program, to score beside this one."""
    if set_name not in HYBRIDS or (task, set_name) == ("real-volumes", "validation"):
        raise InputError(f"The task '{task}' has no {set_name} set.")
    if not data.is_dir():
        raise InputError(f"The task '{task}' needs real data, but there is no folder {data}; give --data.")
    methods: dict[str, Corrector] = {
        "correct-volume": lambda image: cbctmar.correct_volume(image, options=options).volume
    }
    if against:
        methods[ran(against, "--version").strip() + " (against)"] = partial(volume_corrected_by, against)
    run = _Run(set_name, data, cache / f"{set_name}-hybrids", methods, sheet)
    known, score = {
        "hybrid": (list(HYBRIDS[set_name]), run.hybrid),
        "metal-free": (list(run.metal_free_files()), run.metal_free),
        "real-volumes": (list(WITH_METAL), run.real),
    }[task]
    for name in set(names or ()) - set(known):
        raise InputError(f"The task '{task}' has no case named {name!r}; choose from {', '.join(known)}.")
    return [row for name in tracked(names or known, "Evaluating", progress) for row in score(name)]


@dataclass
class _Run:
    set_name: str
    data: Path
    cache: Path
    methods: dict[str, Corrector]
    sheet: Sheet

    def hybrid(self, name: str) -> Iterator[Row]:
        case = HYBRIDS[self.set_name][name].load(name, self.data, self.cache)
        image = sitk.GetImageFromArray(case.streaked)
        image.SetSpacing(case.spacing.tolist())
        truth, before, distance = case.truth.astype("f4"), case.streaked.astype("f4"), case.metal_distance_mm
        regions = Regions.of(truth, distance)
        old = harm_scores(before, truth, regions, before)
        results = dict(self._corrections(image))
        results["nmar, true mask"] = refilled(before, case.metal, case.spacing[0], "nmar").clip(
            -1024, before.max()
        )
        for method, after in results.items():
            scores = harm_scores(after, truth, regions, before)
            ratios = {
                f"{part}_vs_uncorrected": (scores[f"{part}_error"], old[f"{part}_error"])
                for part in ("soft", "bone", "edge")
            }
            scores["edges_vs_flat"] = edges_vs_flat(before, after, distance)
            if name.startswith("jaw"):
                scores |= teeth_scores(after, truth, distance)
            yield Row(name, method, scores, ratios)
        self.sheet.add_change(name, before, results["correct-volume"], truth)

    def metal_free_files(self) -> dict[str, Path]:
        split = "test" if self.set_name == "test" else "train"
        files = sorted(self.data.glob(f"*/{split}/*.nii.gz"))
        files += [self.data / "real-volumes/teeth-no-metal.nii.gz"] * (split == "test")
        return {file.name.removesuffix(".nii.gz"): file for file in files}

    def metal_free(self, name: str) -> Iterator[Row]:
        whole = cbctmar.read_volume(self.metal_free_files()[name])
        images = {name: whole} | {
            f"{name}, {window} window": sitk.Cast(sitk.IntensityWindowing(whole, *limits), sitk.sitkUInt8)
            for window, limits in WINDOWS_HU.items()
        }
        for title, image in images.items():
            before = sitk.GetArrayFromImage(image).astype(np.float32)
            for method, after in self._corrections(image):
                yield Row(title, method, unchanged_scores(after, before))
                if method == "correct-volume" and (image is whole or (after != before).any()):
                    self.sheet.add_change(title, before, after)

    def real(self, name: str) -> Iterator[Row]:
        image = sitk.DICOMOrient(cbctmar.read_volume(self.data / f"real-volumes/{name}.nii.gz"), "LPS")
        before = sitk.GetArrayFromImage(image).astype(np.float32)
        metal = before == before.max()  # All these volumes are clipped, so no method has a say in this.
        distance = ndimage.distance_transform_edt(~metal, sampling=image.GetSpacing()[::-1])
        for method, after in self._corrections(image):
            peaks = {"lowest_peak_kept": lowest_peak_kept(before, after, metal)} if name == "seeds" else {}
            kept = {"implant_kept": float(np.mean(after[metal] >= 0.8 * before[metal]))}
            yield Row(name, method, real_scores(before, after, distance) | kept | peaks)
            self.sheet.add_change(f"{name}, {method}", before, after)

    def _corrections(self, image: sitk.Image) -> Iterator[tuple[str, np.ndarray]]:
        for method, correct in self.methods.items():
            yield method, sitk.GetArrayFromImage(correct(image)).astype(np.float32)
