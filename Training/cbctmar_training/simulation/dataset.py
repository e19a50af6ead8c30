"""A folder of samples and the manifest that describes it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cbctmar.errors import InputError
from cbctmar.io.simulated import FORMAT_VERSION

from .sample import Sample

MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Entry:
    """One sample's file, whose anatomy it shows, and "train" or "validation"."""

    path: Path
    subject: str
    split: str

    def load(self) -> Sample:
        return Sample.load(self.path)


def read_dataset(folder: str | Path, split: str | None = None) -> list[Entry]:
    """The finished samples of a data set, or of one split of it."""
    if split not in (None, "train", "validation"):
        raise InputError(f"There is no split named {split!r}; choose from train, validation.")
    rows = read_manifest(folder)["samples"]
    entries = [Entry(Path(folder, row["file"]), row["subject"], row["split"]) for row in rows]
    return [entry for entry in entries if split in (None, entry.split) and entry.path.is_file()]


def read_manifest(folder: str | Path) -> dict[str, Any]:
    """The format, the recipe, the inputs with their checksums, and a row for each planned sample."""
    path = Path(folder, MANIFEST)
    if not path.is_file():
        raise InputError(f"{folder} is not a data set written by 'cbctmar simulate': it has no {MANIFEST}.")
    try:
        manifest = json.loads(path.read_bytes())
        version = manifest["format"]
        whole = version != FORMAT_VERSION or (
            isinstance(manifest["recipe"], dict)
            and isinstance(manifest["inputs"], list)
            and all(
                isinstance(row[key], str)
                for row in manifest["samples"]
                for key in ("file", "subject", "split")
            )
        )
    except (OSError, ValueError, KeyError, TypeError):
        whole = False
    if not whole:
        raise InputError(f"{path} is damaged or is not a data set's manifest.")
    if version != FORMAT_VERSION:
        raise InputError(
            f"{folder} is a data set of format {version}, and this version reads {FORMAT_VERSION}."
        )
    return manifest
