"""A folder with one file for each view."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..runtime.limits import MAX_VIEWS
from ..runtime.progress import silent
from .acquisition import Views
from .atomic import is_litter
from .loading import common_shape, views_by_number
from .raw import RAW_SUFFIXES, open_raw
from .stack_files import SUFFIXES, open_file, suffix_of

_INTEGER = re.compile(r"\d+")
_DECIMAL = re.compile(r"(?:(?<![^_ ])-)?\d+(?:\.\d+)?")
FIELD_NAME = re.compile(r"flat|dark|(?<![a-z])(gain|air|white|bright|blank|offset|ff|df|i0)(?![a-z])")


def is_headerless(path: Path) -> bool:
    """Whether a file is named as raw pixels are, or a folder holds mostly such files and no headers."""
    if not path.is_dir():
        return path.suffix.lower() in RAW_SUFFIXES
    raw = view_files(path, raw=True)
    return bool(raw) and len(raw) > 4 * len(view_files(path))


def view_files(folder: Path, *, skip: Collection[Path] = (), raw: bool = False) -> list[Path]:
    """The folder's image files, or its `raw` ones, in natural order, without hidden ones and `skip`."""
    skipped = {path.resolve() for path in skip}
    try:
        files = [path for path in folder.iterdir() if not is_litter(path)]
    except OSError as error:
        raise InputError(f"'{folder}' cannot be read: {error.strerror}.") from error
    files = [path for path in files if (path.suffix.lower() in RAW_SUFFIXES if raw else suffix_of(path))]
    if len(files) > 2 * MAX_VIEWS:
        raise InputError(f"'{folder}' holds {len(files):,} images, beyond the limit of {MAX_VIEWS:,} views.")
    files = [path for path in files if not path.is_dir() and path.resolve() not in skipped]
    number = _number_pattern(files)
    return sorted(files, key=lambda path: (_template(path), _numbers(path, number), path.name))


def open_folder(
    folder: Path, dtype: type = np.float32, *, skip: Collection[Path] = (), raw: str | None = None
) -> Views:
    """The one numbered series of images in a folder. Other images are left out, with a warning."""
    files = view_files(folder, skip=skip, raw=raw is not None)
    if not files:
        known = ", ".join(SUFFIXES if raw is None else RAW_SUFFIXES)
        nested = raw is None and any(path.is_dir() for path in folder.iterdir())
        hint = "; if its folders hold a reconstructed volume, use 'cbctmar correct-volume'" * nested
        raise InputError(f"'{folder}' holds no views of a known format ({known}){hint}.")
    groups = defaultdict(list)
    twins = len({_stem(path) for path in files}) < len(files)  # Such as a JPEG preview of each view.
    for path in files:
        groups[_template(path), path.suffix.lower() if twins else ""].append(path)
    series, *others = sorted(groups.values(), key=len, reverse=True)
    unnumbered = len(series) == 1 < len(files)
    for group in [series, *others] if unnumbered else others:
        if FIELD_NAME.search(group[0].name.lower()):
            raise InputError(
                f"'{group[0].name}' looks like a flat or dark field among the views: "
                "name it with --flat or --dark, or move it."
            )
        if len(group) > max(2, len(series) / 10):
            raise InputError(
                f"'{folder}' holds more than one series of images, such as '{series[0].name}' and "
                f"'{group[0].name}': give each its own folder."
            )
    series, others = (files, []) if unnumbered else (series, others)
    left_out = [f"'{path.name}' is not named like the views and was left out." for g in others for path in g]
    views = open_files(series, dtype) if raw is None else open_raw(series, raw, dtype)
    return replace(views, warnings=tuple(left_out))


def open_files(paths: Sequence[Path], dtype: type = np.float32) -> Views:
    """One view from each file, in the given order."""
    if len(paths) > MAX_VIEWS:
        raise InputError(f"There are {len(paths):,} files, beyond the limit of {MAX_VIEWS:,} views.")
    opened = [open_file(path, dtype) for path in paths]
    if len(opened) == 1:
        return opened[0]
    for path, view in zip(paths, opened, strict=True):
        if view.shape[0] > 1:
            raise InputError(f"'{path.name}' holds {view.shape[0]} images, where one view is expected.")
    shape = (len(paths), *common_shape(paths, [view.shape[1:] for view in opened]))
    views = views_by_number(paths, shape, lambda index: opened[index].load(silent)[0], dtype)
    return replace(opened[0], shape=shape, load=views.load, files=views.files, read=views.read)


def missing_file(files: Sequence[Path]) -> str | None:
    """The name of the first file that is absent from evenly numbered ones."""
    number = _number_pattern(files)
    if len(files) < 4 or len({_template(path) for path in files}) > 1:
        return None
    steps = np.diff([_numbers(path, number) for path in files], axis=0).round(6)
    for field in np.flatnonzero((steps > 0).all(axis=0)):
        step, count = Counter(steps[:, field]).most_common(1)[0]
        gaps = np.flatnonzero(steps[:, field] > 1.5 * step)
        if count > 0.6 * len(steps) and len(gaps):
            name = files[gaps[0]].name
            match = list(number.finditer(name))[field]
            following = f"{float(match[0]) + step:.10g}".zfill(len(match[0]))
            return name[: match.start()] + following + name[match.end() :]
    return None


def _stem(path: Path) -> str:
    return path.name.lower().removesuffix(suffix_of(path) or path.suffix.lower())


def _template(path: Path) -> str:
    return _DECIMAL.sub("#", _stem(path))


def _numbers(path: Path, number: re.Pattern[str]) -> tuple[float, ...]:
    return tuple(float(text) for text in number.findall(path.name))


def _number_pattern(files: Sequence[Path]) -> re.Pattern[str]:
    """Names may hold angles, such as "-0.25", unless that makes two of them equal, such as 1.1 and 1.10."""
    integers, decimals = ({_numbers(path, number) for path in files} for number in (_INTEGER, _DECIMAL))
    return _DECIMAL if len(decimals) >= len(integers) else _INTEGER
