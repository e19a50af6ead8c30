"""The files that one run writes: checked before the work, and published together after it."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from .atomic import atomic_path, refuse_overwriting, refuse_special
from .report import report_path


@dataclass(frozen=True, kw_only=True)
class Outputs:
    """`main` is the volume, trace or stack that was asked for. The report goes beside it unless placed."""

    main: Path
    uncorrected: Path | None = None
    metal: Path | None = None
    uncertainty: Path | None = None
    seg: Path | None = None
    models: Path | None = None
    trace: Path | None = None
    projections: Path | None = None
    picture: Path | None = None
    report: Path | None = None

    @property
    def report_file(self) -> Path:
        return self.report or report_path(self.main)

    @property
    def paths(self) -> list[Path]:
        return [path for path in {**vars(self), "report": self.report_file}.values() if path is not None]


def check_writable(outputs: Iterable[Path], inputs: Iterable[Path | None]) -> None:
    """Refuse outputs that would replace an input or cannot be made. Nothing is left behind."""
    outputs = list(outputs)
    refuse_overwriting(outputs, inputs)
    for path in outputs:
        refuse_special(path)
        target = path.resolve()
        home = target if target.is_dir() else next(folder for folder in target.parents if folder.exists())
        if not home.is_dir():
            raise InputError(f"Cannot write {path}: {home} is a file, not a folder.")
        if not os.access(home, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
            raise InputError(f"Cannot write {path}: it or its folder is read-only.")


def write_together(writers: Mapping[Path, Callable[[Path], object]]) -> None:
    """Call each writer on a temporary path, and move the results into place once all have succeeded."""
    with ExitStack() as stack:
        temporaries = {path: stack.enter_context(atomic_path(path)) for path in reversed(list(writers))}
        for path, write in writers.items():
            if path.is_dir():
                temporaries[path].mkdir()
            try:
                write(temporaries[path])
            except InputError as error:
                raise InputError(str(error).replace(str(temporaries[path]), str(path))) from error
