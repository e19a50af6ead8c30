"""Running methods on cases through the public pipeline, and scoring them beside their baselines."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

import cbctmar
from cbctmar.errors import InputError
from cbctmar.images import to_image
from cbctmar.methods import INPAINTERS, SEGMENTERS, MethodOptions, is_own_name, name_of
from cbctmar.own_methods import class_named
from cbctmar.segmentation.margin import default_margin, with_margin

from .cases import Case
from .lesions import lesion_contrasts, lesion_scores
from .metrics import RANGE_HU, implant_scores, segmentation_scores, trace_scores, volume_scores
from .programs import ran, reconstructed_by, scan_corrected_by
from .recipes import LESION_RECIPES
from .sheet import Sheet
from .tables import Row, unchanged_scores

TASKS = ("segment", "inpaint", "correct", "volume", "lesions")
TRUE_TRACE = "truth"
"""Stands for a segmenter that returns the true trace."""
INPAINTING_MARGIN = 1
"""Pixels added round the true trace for the task "inpaint", because the detector's blur spoils them."""


def evaluate(
    cases: Iterable[Case],
    *,
    task: str,
    segmenters: Sequence[str] = ("auto",),
    inpainters: Sequence[str] = ("auto",),
    options: MethodOptions | None = None,
    margin: int | None = None,
    frequency_split: bool | None = None,
    sheet: Sheet | None = None,
    against: Path | None = None,
) -> list[Row]:
    """A row for each case and method. docs/evaluation.md defines the tasks and their scores.

    `margin` and `frequency_split` keep the pipeline's defaults if not given. Pictures go to `sheet`.
    `against` is another installation's program, whose default correction is scored too.
    """
    for kind, names, known in (
        ("task", [task], TASKS),
        ("segmenter", segmenters, [*SEGMENTERS, TRUE_TRACE]),
        ("inpainter", inpainters, INPAINTERS),
    ):
        for name in set(names) - set(known):
            if kind == "task" or not is_own_name(name):
                raise InputError(f"There is no {kind} named {name!r}; choose from {', '.join(known)}.")
            class_named(name)  # It should fail before any case is built.
    if against and task not in ("correct", "lesions"):
        raise InputError(f"The task '{task}' cannot be run against another program.")
    given = {"margin": margin, "frequency_split": frequency_split}
    run = _Run(
        list(dict.fromkeys(segmenters)),
        list(dict.fromkeys(inpainters)),
        options or MethodOptions(),
        {name: value for name, value in given.items() if value is not None},
        sheet or Sheet(),
        against,
    )
    return [row for case in cases for row in getattr(run, task)(case)]


@dataclass
class _Run:
    """The methods under test, with a function for each task."""

    segmenters: list[str]
    inpainters: list[str]
    options: MethodOptions
    settings: dict[str, Any]
    sheet: Sheet
    against: Path | None
    contrasts: dict[tuple[str, str], dict[str, dict[str, float]]] = field(default_factory=dict)

    def segment(self, case: Case) -> Iterator[Row]:
        self.sheet.add_view(case, "view", case.sample.corrupted)
        for name in self.segmenters:
            found = self._trace(case, name)
            self.sheet.add_trace(case, name_of(name), found)
            yield Row(
                case.name, name_of(name), segmentation_scores(found, case.sample.trace), group=_group(case)
            )

    def inpaint(self, case: Case) -> Iterator[Row]:
        if not case.has_metal:
            return
        margin = self.settings.get("margin", INPAINTING_MARGIN)
        baseline = case.remembered(
            f"interpolation-{margin}", lambda c: _filled(c, "interpolation", margin)[1]
        )
        self.sheet.add_view(case, "view", case.sample.corrupted)
        self.sheet.add_view(case, "truth", case.sample.truth)
        for name in self.inpainters:
            filled, scores = _filled(case, name, margin, self.options)
            self.sheet.add_view(case, name_of(name), filled)
            yield Row(
                case.name, name_of(name), scores, {"mae_vs_interpolation": (scores["mae"], baseline["mae"])}
            )

    def correct(self, case: Case) -> Iterator[Row]:
        self.sheet.add_slice(case, "uncorrected", case.uncorrected)
        if case.has_metal:
            self.sheet.add_slice(case, "reference", case.reference)
        theirs = None
        for method, hu, mask in self._corrections(case):
            self.sheet.add_slice(case, method, hu)
            if not case.has_metal:
                plain = cbctmar.reconstruct(
                    case.sample.scan(), backend=self.options.backend, **case.volume_options
                )
                yield _unchanged(case, method, hu, sitk.GetArrayViewFromImage(plain))
                continue
            scores = _above(case.score(hu), case.noise_floor)
            scores |= implant_scores(hu, mask, np.where(case.reference == -1000, 0, case.metal_share))
            before = _above(case.remembered("before", lambda c: c.score(c.uncorrected)), case.noise_floor)
            nmar = _above(case.remembered("nmar", _nmar_scores), case.noise_floor)
            ratios = {
                **_against_uncorrected(scores, before),
                "excess_vs_nmar": (scores["hu_excess"], nmar["hu_excess"]),
                "bone_vs_nmar": (scores["bone_excess"], nmar["bone_excess"]),
            }
            if self.against:
                theirs = theirs or scores  # The other program comes first.
                ratios["bone_5mm_vs_other"] = scores["bone_5mm_error"], theirs["bone_5mm_error"]
            yield Row(case.name, method, scores, ratios, _group(case))

    def volume(self, case: Case) -> Iterator[Row]:
        clipped = _stored(case.uncorrected)
        result = cbctmar.correct_volume(to_image(clipped, case.grid), options=self.options)
        hu, method = sitk.GetArrayViewFromImage(result.volume), "correct-volume"
        for title, volume in (("uncorrected", clipped), ("reference", case.reference), (method, hu)):
            self.sheet.add_slice(case, title, volume)
        if not case.has_metal:
            yield _unchanged(case, method, hu, clipped)
            return
        floor = case.remembered("stored-floor", lambda c: _stored_scores(c, c.reconstructed("twin")))
        before = _above(case.remembered("stored-before", lambda c: _stored_scores(c, c.uncorrected)), floor)
        scores = _above(_stored_scores(case, hu), floor)
        yield Row(case.name, method, scores, _against_uncorrected(scores, before), _group(case))

    def lesions(self, case: Case) -> Iterator[Row]:
        """Rows come with the second case of each pair."""
        if case.name not in LESION_RECIPES:
            raise InputError(
                f"The task 'lesions' needs the cases named 'lesions', and {case.name} is not one."
            )
        recipe = LESION_RECIPES[case.name]
        state = "lesions" if recipe.lesions else "intact"
        self.sheet.add_slice(case, "reference", case.reference)
        true = lesion_contrasts(case.reference, case.grid)
        for method, hu in [
            ("uncorrected", case.uncorrected),
            *(each[:2] for each in self._corrections(case)),
        ]:
            self.sheet.add_slice(case, method, hu)
            pair = self.contrasts.setdefault((recipe.material, method), {})
            pair |= {state: lesion_contrasts(hu, case.grid), f"true_{state}": true}
            if {"lesions", "intact"} <= pair.keys():
                yield Row(f"{recipe.material} screw", method, lesion_scores(**pair))

    def _trace(self, case: Case, segmenter: str) -> np.ndarray:
        if segmenter == TRUE_TRACE:
            return case.sample.trace
        return cbctmar.segment(case.sample.scan(), segmenter=segmenter, options=self.options)

    def _corrections(self, case: Case) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Each method's name, its volume in HU and its mask of the metal."""
        scan = case.sample.scan()
        if self.against:
            hu, mask = _arrays(*scan_corrected_by(self.against, scan, case.grid))
            if case.body:  # It may extend truncated rows in another way, which is not the metal's error.
                plain = reconstructed_by(self.against, case.sample.scan("truth"), case.grid)
                hu += case.reference - sitk.GetArrayFromImage(plain)
            yield ran(self.against, "--version").strip(), hu, mask
        for segmenter, inpainter in product(self.segmenters, self.inpainters):
            keywords = case.volume_options | self.settings
            keywords |= {"trace": case.sample.trace} if segmenter == TRUE_TRACE else {"segmenter": segmenter}
            result = cbctmar.correct(scan, inpainter=inpainter, options=self.options, **keywords)
            yield f"{name_of(segmenter)} + {name_of(inpainter)}", *_arrays(result.volume, result.metal)


def _arrays(volume: sitk.Image, metal: sitk.Image) -> tuple[np.ndarray, np.ndarray]:
    return sitk.GetArrayFromImage(volume), sitk.GetArrayFromImage(metal) > 0


def _nmar_scores(case: Case) -> dict[str, float]:
    """NMAR as published, given the true trace: the reconstruction of its fill, and nothing more."""
    return case.score(case.reconstruction_of(_filled(case, "nmar", default_margin(case.sample.geometry))[0]))


def _filled(
    case: Case, inpainter: str, margin: int, options: MethodOptions | None = None
) -> tuple[np.ndarray, dict[str, float]]:
    sample = case.sample
    hole = with_margin(sample.trace, margin)
    filled = cbctmar.inpaint(sample.scan(), hole, inpainter=inpainter, options=options)
    changed = np.count_nonzero((filled != sample.corrupted) & ~hole)
    return filled, trace_scores(filled, sample.truth, sample.trace) | {"changed_outside": float(changed)}


def _above(scores: dict[str, float], floor: dict[str, float]) -> dict[str, float]:
    """The scores, and the two errors less their noise floors."""
    return scores | {
        f"{part}_excess": scores[f"{part}_error"] - floor[f"{part}_error"] for part in ("hu", "bone")
    }


def _against_uncorrected(
    scores: dict[str, float], before: dict[str, float]
) -> dict[str, tuple[float, float]]:
    """Any of these above 1 is harm."""
    names = {
        "error": "hu_error",
        "excess": "hu_excess",
        "soft": "soft_error",
        "bone": "bone_excess",
        "edge": "edge_error",
    }
    return {f"{part}_vs_uncorrected": (scores[name], before[name]) for part, name in names.items()}


def _stored(hu: np.ndarray) -> np.ndarray:
    """A volume as a scanner stores it, in 12 bits."""
    return np.rint(np.clip(hu, RANGE_HU[1] - 4095, RANGE_HU[1])).astype(np.int16)


def _stored_scores(case: Case, hu: np.ndarray) -> dict[str, float]:
    return volume_scores(_stored(hu), _stored(case.reference), case.regions, _stored(case.uncorrected))


def _unchanged(case: Case, method: str, hu: np.ndarray, plain: np.ndarray) -> Row:
    return Row(case.name, method, unchanged_scores(hu, plain), group=_group(case))


def _group(case: Case) -> str:
    return "with metal" if case.has_metal else "without metal"
