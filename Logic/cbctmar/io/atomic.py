"""Outputs that appear whole or not at all, and never in place of an input."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path of the same name, and move it to `path` if the block succeeds.

    The block may make a file there, with companions beside it (the `.raw` of an `.mhd`), or a folder.
    A file replaces an older file; a folder must be new or empty. Missing parents are made, and a
    failure to write becomes an `InputError`.
    """
    target = Path(path).resolve()
    try:
        refuse_special(path)
        # The nearest folder that exists is on the target's own disk, where a move is only a rename.
        home = next(folder for folder in (target, *target.parents) if folder.is_dir())
        scratch = new_folder(home, ".cbctmar-")
        try:
            yield scratch / target.name
            _publish(scratch / target.name, target)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or 'the disk may be full'}.") from error


def new_folder(home: Path, prefix: str) -> Path:
    """Unlike `mkdtemp`'s, its files inherit the access rights of `home`, which on Windows a move keeps."""
    folder = home / f"{prefix}{secrets.token_hex(4)}"
    folder.mkdir()
    return folder


def refuse_overwriting(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None]) -> None:
    """Refuse an output that is an input, lies inside an input folder, holds an input or is given twice."""
    sources = [Path(path) for path in inputs if path is not None and os.path.exists(path)]
    seen = set()
    for output in (Path(path) for path in outputs if path is not None):
        target = output.resolve()
        if target in seen:
            raise InputError(f"Two outputs would both be written to {output}; give each its own name.")
        seen.add(target)
        for source in sources:
            if _same(target, source):
                raise InputError(f"The output {output} is also an input; choose another name.")
            if any(_same(folder, source) for folder in target.parents):
                raise InputError(f"The output {output} is inside the input folder; choose another place.")
            if any(_same(folder, target) for folder in source.resolve().parents):
                raise InputError(f"The output folder {output} holds an input; choose a new folder.")


def refuse_occupied(folder: PathLike) -> None:
    """Refuse an output folder that is neither new nor empty. A file manager's own files do not count."""
    folder = Path(folder)
    if folder.exists() and (not folder.is_dir() or any(not is_litter(entry) for entry in folder.iterdir())):
        raise InputError(f"{folder} already exists and is not an empty folder; choose a new or empty one.")


def refuse_special(path: PathLike) -> None:
    """Refuse to write over a device, a pipe or a socket."""
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise InputError(f"Cannot write {path}: it is neither a file nor a folder.")


def is_litter(path: Path) -> bool:
    """Whether a file is hidden, or one of those that file managers leave in folders."""
    return path.name.startswith(".") or path.name.lower() in ("thumbs.db", "desktop.ini")


def _same(first: Path, second: Path) -> bool:
    return os.path.exists(first) and os.path.exists(second) and first.samefile(second)


def _publish(made: Path, target: Path) -> None:
    if made.is_dir():
        refuse_occupied(target)
        entries = sorted(made.iterdir())
        moves = [(entry, target / entry.name) for entry in entries] if target.exists() else [(made, target)]
    elif target.is_dir():
        raise InputError(f"Cannot write {target}: it is a folder.")
    else:
        moves = [(entry, target.with_name(entry.name)) for entry in made.parent.iterdir() if entry != made]
        for _, companion in moves:
            if companion.exists() and not target.exists():
                raise InputError(f"Writing {target.name} would replace {companion}; choose another name.")
        moves.append((made, target))
    target.parent.mkdir(parents=True, exist_ok=True)
    if len(moves) == 1:
        os.replace(*moves[0])
    else:
        spare = new_folder(made.parent, "old-")
        move_together([(to, spare / to.name) for _, to in moves if to.exists()] + moves)


def move_together(steps: list[tuple[Path, Path]]) -> None:
    """Make all the moves, or put everything back."""
    begun = []
    try:
        for step in steps:
            begun.append(step)
            os.replace(*step)
    except BaseException:
        for origin, to in reversed(begun):
            if not origin.exists():
                os.replace(to, origin)
        raise
