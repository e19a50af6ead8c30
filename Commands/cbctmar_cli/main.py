"""Pick the command, run it, and turn however it ends into one sentence and an exit code."""

import argparse
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from cbctmar import __version__
from cbctmar.errors import InputError
from cbctmar.runtime.failures import explain

from .interrupts import Interrupts
from .messages import logging_to_stderr
from .options import count
from .progress import STYLES, display

COMMANDS = {
    "demo": "Simulate a limb with a plate and screws, and correct it",
    "info": "Say what a scan or a volume holds, and what is missing",
    "correct": "Reconstruct a scan without its metal artifacts",
    "correct-volume": "Reduce the metal artifacts in a volume that is already reconstructed",
    "reconstruct": "Reconstruct a scan as it is",
    "segment": "Find the metal in each view of a scan",
    "inpaint": "Fill a given trace in each view of a scan",
    "convert": "Write a volume in another format, such as DICOM",
    "models": "Make STL surfaces of the bone and the metal from a correction's files",
    "batch": "Correct a cohort of scans and volumes",
    "compare": "Run several methods on one scan or volume, side by side",
    "simulate": "Simulate scans with implants, for training and testing",
    "train": "Train or fine-tune a network",
    "evaluate": "Score methods on simulated scans or on your own cases",
    "reproduce": "Train and score the two papers' methods, and write their tables",
    "check-gpu": "Compare the astra backend with the CPU, and time both",
}
"""Each is a module of this package with `add_arguments(parser)` and `run(arguments, progress)`."""

FAILED, BAD_INPUT, SIGNALLED = 1, 2, 128

logger = logging.getLogger(__name__)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}; see '{self.prog} --help'.")


def build_parser(chosen: str | None) -> Parser:
    """Only the chosen command's module is imported, which keeps `--help` quick."""
    parser = Parser(
        prog="cbctmar",
        description="Metal artifact reduction for cone-beam CT. Research software, not a medical device.",
        epilog="Start with 'cbctmar demo'. Each command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=f"cbctmar {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary}.", allow_abbrev=False)
        if name == chosen:
            module = import_module(f".{name.replace('-', '_')}", __package__)
            module.add_arguments(command)
            _add_common(command)
            command.set_defaults(run=module.run)
    return parser


def _add_common(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("running")
    group.add_argument(
        "--progress", choices=STYLES, default="bar", help="bars on a terminal, JSON lines on stdout, or none"
    )
    group.add_argument("--threads", type=count, metavar="N", help="threads to use (default: every core)")
    group.add_argument("--verbose", action="store_true", help="log each step, and show tracebacks")


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with Interrupts() as interrupts, logging_to_stderr(verbose="--verbose" in words):
        try:
            return _run(build_parser(words[0]).parse_args(words), interrupts)
        except (Exception, KeyboardInterrupt) as error:
            logger.debug("The command ended here.", exc_info=True)
            if interrupts.received or isinstance(error, KeyboardInterrupt):
                return _fail("Stopped before the end.", SIGNALLED + (interrupts.received or signal.SIGINT))
            if isinstance(error, BrokenPipeError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit flushes it again
                return FAILED
            return _fail(explain(error), BAD_INPUT if isinstance(error, InputError) else FAILED)


def _run(arguments: argparse.Namespace, interrupts: Interrupts) -> int:
    if arguments.threads:
        for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"):
            os.environ[name] = str(arguments.threads)
    with display(arguments.progress) as show:

        def progress(step: str, fraction: float) -> None:
            interrupts.check()
            show(step, fraction)

        code = arguments.run(arguments, progress)
    sys.stdout.flush()
    return code or 0


def _fail(sentence: str, code: int) -> int:
    print(f"cbctmar: {sentence}", file=sys.stderr)
    return code
