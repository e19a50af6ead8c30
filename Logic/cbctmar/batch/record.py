"""The record that `batch` keeps in each folder: whose results lie there, and what they were made from.

A file counts as written by `batch` only if a record holds its checksum. New results are made in a hidden
work folder, and their record is written there before any file moves. So whenever a run is killed, every
file is still accounted for, and of two runs that reach one folder together at least one sees the other.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path

from ..errors import InputError
from ..io.atomic import move_together, new_folder
from ..runtime.limits import MAX_REPORT_BYTES

RECORD, EARLIER = "batch-record.json", "earlier-"

_WORK = ".batch-work-"
_FILE_MANAGERS = ("._*", ".DS_Store", "Thumbs.db", "desktop.ini")

Checksums = dict[str, str]


@dataclass(frozen=True)
class Record:
    """`owner` is as `owner_of` gives it. `results` has the checksums of each file or series, by its name."""

    owner: list[str]
    fingerprint: str
    results: dict[str, Checksums]


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def owner_of(source: Path, output: Path, series: object = None) -> list[str]:
    """Digests of where a source lies, absolutely and from the output, so that the two can move together."""
    places = [source.resolve()]
    if places[0].anchor == output.anchor:
        places.append(Path(os.path.relpath(places[0], output)))
    return [digest([place.as_posix(), str(series)]) for place in places]


@dataclass(frozen=True)
class ResultFolder:
    """A folder as one owner sees it. `unrecorded` names the results that release 0.2.0 left in it.

    Those are set aside, not replaced, as are another owner's if the folder may be `shared`.
    """

    path: Path
    owner: list[str]
    unrecorded: Callable[[Path], Sequence[str]]
    shared: bool = False

    def is_taken(self) -> bool:
        """Whether another owner has results here, or is about to."""
        return not all(map(self._owns, self._records()))

    def is_ours(self) -> bool:
        return bool(self._records()) and not self.is_taken()

    def is_done(self, fingerprint: str, names: Iterable[str]) -> bool:
        """Whether these results were made from exactly that, and are still as they were written."""
        record = _read(self.path)
        if record is None or not self._owns(record) or record.fingerprint != fingerprint:
            return False
        return all(
            name in record.results and _checksums(self.path / name) == record.results[name] for name in names
        )

    def check(self, names: Iterable[str]) -> None:
        """Refuse to go on if a file under one of these names could not be replaced or set aside."""
        self._leaving(list(names), "")

    @contextmanager
    def publishing(self, fingerprint: str, names: Sequence[str]) -> Iterator[Path]:
        """Yield a folder to write the named results in, and put them in place if the block succeeds."""
        self.path.mkdir(parents=True, exist_ok=True)
        abandoned, work = self._work_folders(), new_folder(self.path, _WORK)
        try:
            yield work
            self._publish(work, Record(self.owner, fingerprint, {n: _checksums(work / n) for n in names}))
            self.tidy(abandoned)
        finally:
            self.tidy([work])
            with suppress(OSError):
                self.path.rmdir()  # Only if nothing was ever published.

    def tidy(self, folders: Iterable[Path] | None = None) -> None:
        """Delete what killed runs left. Only finished results make their records needless."""
        for folder in self._work_folders() if folders is None else folders:
            shutil.rmtree(folder, ignore_errors=True)

    def _publish(self, work: Path, record: Record) -> None:
        """The old results leave first, so that a report never stands beside another run's volume."""
        names = list(record.results)
        _write(record, work)
        replaced, kept, set_aside = self._leaving(names, record.fingerprint)
        _write(Record(record.owner, record.fingerprint, kept | record.results), work)
        moves = [(self.path / name, work / f"old-{name}") for name in replaced]
        if set_aside:
            aside = next(p for n in count(1) if not os.path.lexists(p := self.path / f"{EARLIER}{n}"))
            aside.mkdir()
            moves += [(self.path / name, aside / name) for name in set_aside]
        if (self.path / RECORD).exists():
            moves.append((self.path / RECORD, work / f"old-{RECORD}"))
        move_together(moves + [(work / name, self.path / name) for name in (RECORD, *names)])

    def _leaving(
        self, names: list[str], fingerprint: str
    ) -> tuple[list[str], dict[str, Checksums], list[str]]:
        """The old results that the new ones replace, those that hold beside them, and those to set aside."""
        if self.is_taken() and not self.shared:
            raise InputError(
                f"{self.path} has just been taken by another case of that name; run batch again."
            )
        records = self._records()
        old = [] if (self.path / RECORD).exists() else list(self.unrecorded(self.path))
        recorded = [name for record in records for name in record.results]
        present = [n for n in dict.fromkeys([*old, *names, *recorded]) if os.path.lexists(self.path / n)]
        replaced, kept, set_aside = [], {}, []
        for name in present:
            found = _checksums(self.path / name)
            makers = [r for r in records if name in r.results and found.items() <= r.results[name].items()]
            ours = list(filter(self._owns, makers))
            if ours and name in names:
                replaced.append(name)
            elif same := [record for record in ours if record.fingerprint == fingerprint]:
                kept[name] = same[0].results[name]
            elif makers or name in old:
                set_aside.append(name)
            elif name in names:
                raise _not_written(self.path / name)
        if os.path.lexists(self.path / RECORD) and _read(self.path) is None:
            raise _not_written(self.path / RECORD)
        # A volume that is set aside keeps the report that describes it.
        return ([], kept, set_aside + replaced) if set_aside else (replaced, kept, [])

    def _owns(self, record: Record) -> bool:
        return not set(self.owner).isdisjoint(record.owner)

    def _work_folders(self) -> list[Path]:
        return sorted(self.path.glob(f"{_WORK}*"))

    def _records(self) -> list[Record]:
        return list(filter(None, map(_read, [self.path, *self._work_folders()])))


def _not_written(path: Path) -> InputError:
    return InputError(
        f"{path} holds something that batch did not write, or that has changed since; move it or choose "
        "another output."
    )


def _checksums(result: Path) -> Checksums:
    """Of a file, or of each file of a series. Anything else gets one that no record holds."""
    entries = sorted(result.iterdir()) if result.is_dir() and not result.is_symlink() else [result]
    return {
        entry.name: checksum(entry) if entry.is_file() and not entry.is_symlink() else ""
        for entry in entries
        if entry == result or not any(map(entry.match, _FILE_MANAGERS))
    }


def _read(folder: Path) -> Record | None:
    with suppress(OSError, ValueError, TypeError, AttributeError, RecursionError):
        if (folder / RECORD).stat().st_size <= MAX_REPORT_BYTES:
            record = Record(**json.loads((folder / RECORD).read_bytes()))
            if all(name == Path(name).name != ".." for name in record.results):
                return record
    return None


def _write(record: Record, work: Path) -> None:
    draft = work / f"new-{RECORD}"
    draft.write_text(json.dumps(asdict(record), indent=1), encoding="ascii")
    os.replace(draft, work / RECORD)
