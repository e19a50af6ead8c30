"""A scratch folder, and commands that run on it in another process."""

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import slicer
from slicer.i18n import tr as _

from cbctmar.errors import InputError
from cbctmar.io.atomic import new_folder

from . import supervisor
from .job import Steps

FOLDER_PREFIX = "cbctmar-"
_ABANDONED_SECONDS = 20 * supervisor.HEARTBEAT_SECONDS
_BAD_INPUT = 2


class WorkerError(RuntimeError):
    """The worker could not start, or failed for a reason other than its input."""


@dataclass(frozen=True)
class Interpreter:
    """A Python, its environment variables, and the folders that come first on its path."""

    executable: str
    environment: Mapping[str, str]
    paths: Sequence[Path] = ()


class Worker:
    """A context manager. Leaving it kills what is running and removes `folder`; so does Slicer's death."""

    def __init__(self, interpreter: Interpreter, parent: Path | None = None) -> None:
        self._interpreter = interpreter
        self._requests = 0
        home = parent or Path(slicer.app.temporaryPath)
        home.mkdir(parents=True, exist_ok=True)
        # Scratch files are the user's alone, but an export takes the access rights of the folder it goes to.
        self.folder = (
            new_folder(home, FOLDER_PREFIX)
            if parent
            else Path(tempfile.mkdtemp(prefix=FOLDER_PREFIX, dir=home))
        )
        try:
            self._supervisor = _launch(interpreter, self.folder)
        except OSError as error:
            self.folder.rmdir()
            message = _("The worker's Python, {python}, cannot be started: {reason}.")
            raise WorkerError(message.format(python=interpreter.executable, reason=error.strerror)) from error

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *exception: object) -> None:
        def reap() -> None:
            self._supervisor.wait()
            self._errors.close()
            shutil.rmtree(self.folder, ignore_errors=True)  # in case the supervisor never came up

        with contextlib.suppress(OSError):
            self._input.close()
        if self._supervisor.poll() is None:
            threading.Thread(target=reap, daemon=True).start()
        else:
            reap()

    def cbctmar(self, *arguments: object) -> Steps[dict[str, Any]]:
        """Run the command line. Returns the JSON values that it printed, merged."""
        return self.run("cbctmar_cli", [arguments[0], "--progress=json", *arguments[1:]], _("Starting"))

    def run(self, module: str, arguments: Sequence[object], step: str) -> Steps[dict[str, Any]]:
        """Run `python -m module`. `step` is shown until the module reports steps of its own."""
        request = self._send(module, arguments)
        printed: dict[str, Any] = {"step": step, "fraction": None}
        seen = 0
        while True:
            code = _lines(request.with_suffix(".code"))
            lines = _lines(request.with_suffix(".output"))
            for line in lines[seen:]:
                if line.startswith("{"):
                    with contextlib.suppress(ValueError):
                        printed.update(json.loads(line))
            seen = len(lines)
            if code:
                _check(int(code[0]), _lines(request.with_suffix(".errors")))
                return printed
            if self._supervisor.poll() is not None:
                reason = self._errors.read().decode(errors="replace").strip().splitlines()[-1:]
                message = _("The worker's Python, {python}, stopped unexpectedly.")
                raise WorkerError(" ".join([message.format(python=self._interpreter.executable), *reason]))
            yield printed["step"], printed["fraction"]

    def _send(self, module: str, arguments: Sequence[object]) -> Path:
        """Arguments go in a file, where no launcher rewrites them and no process list shows a patient."""
        self._requests += 1
        request = self.folder / f"request-{self._requests}.json"
        paths = list(map(str, self._interpreter.paths))
        wanted = {"module": module, "arguments": list(map(str, arguments)), "paths": paths}
        request.write_text(json.dumps(wanted), encoding="ascii")
        with contextlib.suppress(OSError):  # `run` reports a supervisor that has gone
            self._input.write(f"{request.name}\n".encode())
        return request

    @property
    def _input(self) -> Any:
        return self._supervisor.stdin

    @property
    def _errors(self) -> Any:
        return self._supervisor.stderr


def removeAbandoned(parent: Path) -> None:
    """Remove the scratch folders whose supervisor died with them, as in a power cut."""
    for folder in parent.glob(FOLDER_PREFIX + "?" * 8):
        with contextlib.suppress(OSError):
            if (folder / "owner").exists() and time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(folder)


def _launch(interpreter: Interpreter, folder: Path) -> subprocess.Popen:
    noWindow = 0
    if sys.platform == "win32":
        noWindow = subprocess.CREATE_NO_WINDOW
    process = subprocess.Popen(
        [interpreter.executable, supervisor.__file__, str(folder)],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env=interpreter.environment,
        start_new_session=True,  # to outlive a signal to Slicer's whole group, and clean up after it
        creationflags=noWindow,
    )
    (folder / "owner").touch()
    return process


def _lines(path: Path) -> list[str]:
    """The whole lines in a file that another process may be writing, or may not have made yet."""
    try:
        return path.read_text(encoding="utf-8", errors="replace").split("\n")[:-1]
    except FileNotFoundError:
        return []


def _check(code: int, errors: list[str]) -> None:
    if code == 0:
        return
    said = [index for index, line in enumerate(errors) if line.startswith("cbctmar: ")]
    if said and code in (1, _BAD_INPUT):
        sentence = "\n".join(errors[said[-1] :]).removeprefix("cbctmar: ")
        raise InputError(sentence) if code == _BAD_INPUT else WorkerError(sentence)
    if code == 1:
        raise WorkerError("\n".join([_("The worker failed:"), *errors[-3:]]))
    message = _("The worker stopped unexpectedly (code {code}). The computer may have run out of memory.")
    raise WorkerError(message.format(code=code))
