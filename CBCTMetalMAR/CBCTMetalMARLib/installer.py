"""The worker's Python and its packages, which live in a folder of their own and never in Slicer's."""

import json
import os
import platform
import shutil
import sys
import tomllib
from pathlib import Path

import qt
import slicer
from slicer.i18n import tr as _

from cbctmar.errors import InputError

from .job import Steps
from .locations import ENGINE, ENGINE_PATHS
from .worker import Interpreter, Worker, WorkerError, removeAbandoned

CPU_TORCH_INDEX = "https://download.pytorch.org/whl/cpu"

_PYTHON_SETTING = "CBCTMetalMAR/Python"
_RECORD = "cbctmar-requirements.json"


def otherPython() -> str:
    """The interpreter that the user chose instead of Slicer's, or "".

    It is kept in the application's settings: a scene from elsewhere must not name a program to run.
    """
    chosen = slicer.util.settingsValue(_PYTHON_SETTING, "") or os.environ.get("CBCTMAR_PYTHON", "")
    return os.path.expanduser(chosen.strip().strip('"'))


def setOtherPython(path: str) -> None:
    qt.QSettings().setValue(_PYTHON_SETTING, path)


def packagesFolder() -> Path:
    """Short, because PyTorch's longest file name takes 171 of the 259 characters that Windows allows."""
    name = f"py{sys.version_info.major}.{sys.version_info.minor}-{platform.machine().lower()}"
    return Path.home() / ".cbctmar" / name


def requirements(*, gpu: bool = False, varian: bool = False) -> list[str]:
    project = tomllib.loads((ENGINE / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = ["astra"] * gpu + ["rtk"] * varian
    return project["dependencies"] + [
        line for name in extras for line in project["optional-dependencies"][name]
    ]


def isReady() -> bool:
    """Whether the worker can run without an installation. Another Python is the user's to equip."""
    return bool(otherPython()) or _record().get("requirements") == requirements(**_extras())


def lacksVarianReader(error: Exception | None) -> bool:
    """Whether the work failed for want of itk-rtk, which is too large to install for everybody."""
    wanted = isinstance(error, InputError) and "pip install itk-rtk" in str(error)
    return wanted and not otherPython() and not _extras()["varian"]


def interpreter() -> Interpreter:
    """Either Python runs the extension's own copy of the engine, so the two never differ in version."""
    if otherPython():
        return Interpreter(otherPython(), slicer.util.startupEnvironment(), ENGINE_PATHS)
    if not isReady():
        raise WorkerError(_("The worker's packages are not installed: click Apply, or call logic.install()."))
    return _slicerPython(*ENGINE_PATHS, packagesFolder())


def install(*, gpu: bool = False, varian: bool = False) -> Steps[None]:
    """Install into a scratch folder that takes the place of the earlier packages only once it is whole."""
    gpu, varian = gpu or _extras()["gpu"], varian or _extras()["varian"]
    wanted, target = requirements(gpu=gpu, varian=varian), packagesFolder()
    removeAbandoned(target.parent)
    with Worker(_slicerPython(), target.parent) as worker:
        staged, wheels = worker.folder / "new", worker.folder / "wheels"
        quiet = ["--disable-pip-version-check", "--no-input", "--progress-bar=off"]
        if sys.platform == "linux" and not gpu:
            # PyPI's Linux build brings gigabytes of CUDA. With a file to install, pip cannot fall back on it.
            torch = next(line for line in wanted if line.startswith("torch"))
            download = ["download", *quiet, "--no-deps", "--index-url", CPU_TORCH_INDEX, "-d", wheels, torch]
            yield from worker.run("pip", download, _("Downloading PyTorch"))
        command = ["install", *quiet, "--prefer-binary", "--target", staged, *wheels.glob("*.whl"), *wanted]
        yield from worker.run("pip", command, _("Installing packages, which takes a few minutes"))
        record = {"gpu": gpu, "varian": varian, "requirements": wanted}
        (staged / _RECORD).write_text(json.dumps(record), encoding="ascii")
        if target.exists():
            target.rename(worker.folder / "old")
        staged.rename(target)


def _slicerPython(*paths: Path) -> Interpreter:
    executable = shutil.which("PythonSlicer")
    if executable is None:
        raise WorkerError(_("PythonSlicer was not found. Choose another Python under Advanced."))
    return Interpreter(executable, dict(os.environ), paths)


def _extras() -> dict[str, bool]:
    return {name: _record().get(name, False) for name in ("gpu", "varian")}


def _record() -> dict:
    try:
        return json.loads((packagesFolder() / _RECORD).read_text(encoding="ascii"))
    except (OSError, ValueError):
        return {}
