"""`cbctmar train`: train a preset, or fine-tune weights."""

import argparse
from dataclasses import fields, replace
from typing import Any

from cbctmar.runtime.progress import Progress
from cbctmar_training.training.presets import PRESETS, recipe_of
from cbctmar_training.training.settings import ENDLESS, OPTIMIZERS, SCHEDULES, Settings

from .options import number, path
from .summary import say, warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "presets:\n" + "\n".join(f"  {name:24}{row.summary}" for name, row in PRESETS.items())
    parser.add_argument("preset", metavar="PRESET", choices=PRESETS, help="what to train; listed below")
    parser.add_argument(
        "data",
        nargs="*",
        type=path,
        metavar="DATA",
        help="folders written by `simulate`; for volume-only, also CT",
    )
    add = parser.add_argument
    add("-o", "--output", type=path, required=True, metavar="DIR", help="the run's folder; repeat to resume")
    add("--validation", nargs="+", type=path, default=[], metavar="DATA", help="default: held-out subjects")
    add("--radiographs", nargs="+", type=path, default=[], metavar="DIR", help="metal-free radiographs")
    add("--start-from", metavar="WEIGHTS", help="fine-tune this file, or the shipped weights of this name")
    add("--cache", type=path, metavar="DIR", help="for prepared scans, which runs may share (default: in -o)")

    add("--steps", type=int, metavar="N", help="the budget")
    add("--minutes", type=float, metavar="M", help="a budget on the clock, alone or with --steps")
    add("--seed", type=int, metavar="N")
    add_settings(parser)


def add_settings(parser: argparse.ArgumentParser) -> None:
    """The options that `reproduce` has too."""
    parser.add_argument(
        "--pack",
        type=_fineness,
        metavar="FINENESS",
        help="also write packed.safetensors; 10 gives 5.5 bits a weight, and each doubling one more",
    )
    add = parser.add_argument_group("settings (each preset has its own defaults)").add_argument
    add("--batch-size", type=int, metavar="N", help="examples a step, over all processes")
    add("--learning-rate", type=float, metavar="RATE")
    add("--schedule", choices=SCHEDULES)
    add("--warmup-steps", type=int, metavar="N")
    add("--optimizer", choices=OPTIMIZERS)
    add("--weight-decay", type=float, metavar="RATE")
    add("--epoch-steps", type=int, metavar="N", help="steps between validations and checkpoints")
    add("--patience", type=int, metavar="EPOCHS", help="stop after so many epochs with no gain")
    add("--averaging", type=float, metavar="DECAY", help="keep a moving average of the weights; 0 for none")
    add("--adversarial", type=float, metavar="WEIGHT", help="the adversarial loss's weight; 0 for none")
    add("--float32", dest="bfloat16", action="store_const", const=False, help="never compute in bfloat16")
    add("--pool", type=int, metavar="N", help="make N examples once and keep them on the device")
    add("--workers", type=int, metavar="N", help="processes that prepare data (default: one a core)")
    add("--eager", action="store_const", const=True, help="on a GPU, do not record steps as CUDA graphs")


def _fineness(text: str) -> float:
    if not 1 <= (value := number(text)) <= 127:
        raise argparse.ArgumentTypeError(f"{text} is not from 1 to 127")
    return value


def given_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """The fields of `Settings` that the options replace."""
    values = {field.name: getattr(arguments, field.name, None) for field in fields(Settings)}
    given: dict[str, Any] = {name: value for name, value in values.items() if value is not None}
    if "minutes" in given:
        given.setdefault("steps", ENDLESS)
    return given | ({"pool": None} if given.get("pool") == 0 else {})


def run(arguments: argparse.Namespace, progress: Progress) -> None:
    from cbctmar.networks.weights import pack_weights
    from cbctmar_training.training.loop import PACKED, WEIGHTS, train
    from cbctmar_training.training.task import Sources

    recipe = recipe_of(arguments.preset)
    settings = replace(recipe.settings, **given_settings(arguments))
    sources = Sources(
        training=arguments.data,
        validation=arguments.validation,
        radiographs=arguments.radiographs,
        start_from=arguments.start_from,
        cache=arguments.cache or arguments.output / "cache",
        workers=settings.workers,
        progress=progress,
    )
    history = train(
        recipe.blueprint,
        recipe.task(sources),
        settings,
        arguments.output,
        start_from=arguments.start_from,
        progress=progress,
    )
    if arguments.pack:
        pack_weights(arguments.output / WEIGHTS, arguments.output / PACKED, arguments.pack)
    step, error = history.best
    if step == 0:
        sentence = (
            f"No step did better than the starting weights (validation error {error:.4g}, and "
            f"{history.errors[-1][1]:.4g} at the end), so those are kept; try a lower learning rate or "
            "more data."
        )
        warn(arguments, [sentence])
    say(
        arguments,
        f"Kept step {step} of {history.step} after {history.seconds:.0f} s, validation error {error:.4g}: "
        f"{arguments.output / WEIGHTS}",
    )
