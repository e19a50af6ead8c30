"""`cbctmar evaluate`: score methods on a fixed set, as a table and a contact sheet."""

import argparse
from pathlib import Path
from typing import Any

from cbctmar.errors import InputError
from cbctmar.methods import INPAINTERS, SEGMENTERS, MethodOptions
from cbctmar.runtime.progress import Progress

from . import options
from .summary import say

_TASKS = {
    "segment": "the trace that is found",
    "inpaint": "the values filled into the true trace",
    "correct": "the corrected volume",
    "volume": "correct-volume on the clipped, uncorrected volume",
    "hybrid": "correct-volume on real volumes with simulated streaks",
    "metal-free": "whether it leaves real metal-free volumes and their 8-bit windows alone",
    "real-volumes": "what it does to real volumes with metal",
    "lesions": "the contrast of a fracture and a lucency beside a screw",
    "radiographs": "what unet marks on real radiographs",
}
_SETS = ("test", "validation", "cylinder", "head-phantom")


def _set(text: str) -> str | Path:
    if text not in _SETS and not options.path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is neither a folder nor one of {', '.join(_SETS)}")
    return text if text in _SETS else options.path(text).resolve()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what to score").add_argument
    tasks = " ".join(f"{name}: {scored}." for name, scored in _TASKS.items())
    add("--task", choices=_TASKS, default="correct", help=f"(default: correct) {tasks}")
    add(
        "--set",
        type=_set,
        default="test",
        help=f"{', '.join(_SETS)}, or a folder of your own cases (default: test)",
    )
    add("--voxel", type=options.positive, metavar="MM", help="for your own cases (default: from the pixel)")
    add("--cases", nargs="+", metavar="NAME", help="names of cases, metal, or clean (default: all)")
    add(
        "--data",
        type=options.path,
        default=Path("../shared/data"),
        metavar="DIR",
        help="(default: %(default)s)",
    )
    add(
        "--cache",
        type=options.path,
        default=Path("runs"),
        metavar="DIR",
        help="where built scans are kept (default: runs)",
    )

    group = parser.add_argument_group("methods", "Each segmenter is paired with each inpainter.")
    for role, names in (("segmenter", [*SEGMENTERS, "truth"]), ("inpainter", list(INPAINTERS))):
        options.add_methods(group, role, names, dest=role)
        options.add_weights(group, role)
    add = group.add_argument
    add(
        "--enlarge",
        type=options.number,
        metavar="TIMES",
        help="look for metal in 1 to 3 times the field of view",
    )
    add("--margin", type=options.whole, metavar="PIXELS", help="safety margin round the trace")
    add("--frequency-split", action=argparse.BooleanOptionalAction, help="as for correct")
    add("--match-noise", action=argparse.BooleanOptionalAction, help="as for correct")
    add(
        "--against",
        type=options.path,
        metavar="PROGRAM",
        help="another cbctmar, such as an earlier release, to score too",
    )
    options.add_backend(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=options.path,
        metavar="DIR",
        help="a folder for SET-TASK.md, .csv and .png (default: evaluation, in the cache)",
    )


def run(arguments: argparse.Namespace, progress: Progress) -> None:
    from cbctmar.io.atomic import atomic_path
    from cbctmar.io.picture import write_picture
    from cbctmar_training.evaluation.radiographs import evaluate_radiographs
    from cbctmar_training.evaluation.tables import as_csv, markdown

    folder = arguments.output or arguments.cache / "evaluation"
    if folder.exists() and not folder.is_dir():
        raise InputError(f"The output {folder} is a file; give a folder.")
    names = ("backend", "enlarge", "match_noise", "segmenter_weights", "inpainter_weights")
    tuning = MethodOptions(
        **{name: value for name in names if (value := getattr(arguments, name)) is not None}
    )
    is_own = isinstance(arguments.set, Path)
    if is_own and folder.resolve().is_relative_to(arguments.set):
        raise InputError(f"The output {folder} would lie among the cases; give another with -o.")
    if arguments.voxel and not is_own:
        raise InputError("The fixed sets have their own voxel sizes; --voxel is for a folder of cases.")
    if is_own or arguments.task != "radiographs":
        stem = folder / f"{Path(arguments.set).name.replace('.', '-')}-{arguments.task}"
        rows, picture = _score_set(arguments, tuning, progress)
    elif arguments.cases or arguments.inpainter or arguments.segmenter not in (None, ["unet"]):
        raise InputError("The task 'radiographs' scores only the segmenter unet, and has no cases to choose.")
    else:
        stem = folder / "radiographs"
        rows, picture = evaluate_radiographs(arguments.data / "radiographs", tuning, progress)

    table = markdown(rows)
    say(arguments, table)
    for suffix, text in ((".md", table), (".csv", as_csv(rows))):
        with atomic_path(stem.with_suffix(suffix)) as temporary:
            temporary.write_text(text, encoding="utf-8")
    write_picture(picture, stem.with_suffix(".png"))
    say(arguments, f"Wrote {stem}.md, .csv and .png.")


def _score_set(arguments: argparse.Namespace, tuning: MethodOptions, progress: Progress) -> tuple[list, Any]:
    """The rows and the contact sheet."""
    from cbctmar_training.evaluation.own_cases import load_own_cases
    from cbctmar_training.evaluation.sets import load_cases
    from cbctmar_training.evaluation.sheet import Sheet
    from cbctmar_training.evaluation.tasks import evaluate
    from cbctmar_training.evaluation.volume_tasks import VOLUME_TASKS, evaluate_volumes

    sheet = Sheet()
    if isinstance(arguments.set, Path):
        cases = load_own_cases(
            arguments.set, arguments.cases, task=arguments.task, voxel=arguments.voxel, progress=progress
        )
    elif arguments.task in VOLUME_TASKS:
        places = {name: getattr(arguments, name) for name in ("data", "cache", "against")}
        chosen = arguments.task, arguments.set, arguments.cases
        return evaluate_volumes(
            *chosen, **places, options=tuning, sheet=sheet, progress=progress
        ), sheet.picture()
    else:
        names = arguments.cases or {"inpaint": ["metal"], "lesions": ["lesions"]}.get(arguments.task)
        cases = load_cases(
            arguments.set, names, data=arguments.data, cache=arguments.cache, progress=progress
        )
    rows = evaluate(
        cases,
        task=arguments.task,
        segmenters=arguments.segmenter or ["auto"],
        inpainters=arguments.inpainter or ["auto"],
        options=tuning,
        margin=arguments.margin,
        frequency_split=arguments.frequency_split,
        sheet=sheet,
        against=arguments.against,
    )
    if not rows:
        raise InputError(f"The task '{arguments.task}' has nothing to score in those cases.")
    return rows, sheet.picture()
