"""Views in HDF5 files: NeXus NXtomo, Data Exchange, or a plain stack."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..runtime.limits import MAX_VIEWS
from .acquisition import Acquisition, Settings, Views
from .dicom.sniff import HDF5_SUFFIXES
from .folders import FIELD_NAME, view_files
from .loading import decoding, views_of
from .scanners.layout import files_like
from .settings import check_settings
from .text import MM_PER_UNIT

_VIEW, _FLAT, _DARK = 0, 1, 2  # NXtomo's image keys.
_CACHE_SLOTS = 100_003  # HDF5 asks for a prime well above the number of chunks.


def open_hdf5(path: Path, dataset: str | None, *, skip: Collection[Path] = ()) -> Acquisition | None:
    """The scan in an HDF5 file, or in the only one in a folder that has no other views. Else None."""
    if path.is_dir():
        files = [file for file in files_like(path, ".*") if file.suffix.lower() in HDF5_SUFFIXES]
        files = [file for file in files if file.suffix.lower().startswith(".nx")] or files
        if not files or len(files_like(path, r".*\d.*")) > len(files) + 7 or view_files(path, skip=skip):
            return None
        if len(files) > 1:
            raise InputError(f"'{path}' holds {len(files)} HDF5 files: name the one with the scan.")
        path = files[0]
    elif path.suffix.lower() not in HDF5_SUFFIXES:
        return None

    import h5py

    with decoding(path), h5py.File(path, "r") as file:
        if dataset is not None and dataset not in file:
            raise InputError(f"'{path.name}' has no '{dataset}'.")
        top = file[dataset or "/"]
        items = [top] if isinstance(top, h5py.Dataset) else [top, *filter(None, map(top.get, top))]
        entries = [item for item in items if isinstance(item, h5py.Group) and _detector(item) is not None]
        if entries:
            return _nxtomo(path, _only(path, entries))
        return _plain(path, top if isinstance(top, h5py.Dataset) else _only(path, _stacks(top)))


def _only(path: Path, found: list[Any]) -> Any:
    if not found:
        raise InputError(f"'{path.name}' holds no stack of views, or links to a file that is not there.")
    if len(found) > 1:
        names = ", ".join(item.name for item in found[:10])
        raise InputError(
            f"'{path.name}' holds {len(found)} scans or stacks, so choose one with --dataset: {names}."
        )
    return found[0]


def _of_class(group: Any, kind: str) -> Any:
    """The member of a NeXus class, whatever its name, or else the one named after the class. Or None."""
    members = [item for item in map(group.get, group) if hasattr(item, "keys")] if group is not None else []
    named = [item for item in members if item.name.rpartition("/")[2] == kind]
    return next(iter(named or [item for item in members if _text(item, "NX_class") == f"nx{kind}"]), None)


def _detector(entry: Any) -> Any:
    detector = _of_class(_of_class(entry, "instrument"), "detector")
    return detector if detector is not None and "image_key" in detector else None


def _nxtomo(path: Path, entry: Any) -> Acquisition:
    detector, sample = _detector(entry), _of_class(entry, "sample")
    data = _only(path, [item for item in [detector.get("data")] if item is not None])
    keys = _per_frame(path, detector["image_key"], len(data))
    if "image_key_control" in detector:  # The ESRF marks here the views that are repeated for alignment.
        keys = np.where(_per_frame(path, detector["image_key_control"], len(data)) < 0, -1, keys)
    views, flat, dark = (np.flatnonzero(keys == key) for key in (_VIEW, _FLAT, _DARK))
    angles = None if sample is None else sample.get("rotation_angle")
    behind, source = _length(detector, "distance"), _length(_of_class(detector.parent, "source"), "distance")
    along, down = (_length(detector, f"{axis}_pixel_size") for axis in "xy")
    settings = Settings(
        sod=source,
        sdd=source + behind if source and behind else None,
        pixel=(along, down or along) if along else None,
        angles=None if angles is None else _degrees(angles, _per_frame(path, angles, len(data))[views]),
        flat=_views(path, data, flat) if len(flat) else None,
        dark=_views(path, data, dark) if len(dark) else None,
    )
    check_settings(settings)
    return Acquisition(format="NXtomo", views=_views(path, data, views), settings=settings)


def _stacks(group: Any) -> list[Any]:
    """The three-dimensional arrays that are not named as flat or dark fields are."""
    found: list[Any] = []
    group.visititems(lambda _, item: found.append(item) if getattr(item, "ndim", 0) == 3 else None)
    found += [item for item in map(group.get, group) if getattr(item, "ndim", 0) == 3 and item not in found]
    return [item for item in found if not FIELD_NAME.search(item.name.rpartition("/")[2].lower())] or found


def _plain(path: Path, data: Any) -> Acquisition:
    """A stack with the fields and angles beside it, under Data Exchange's names or the like."""
    views, settings = _views(path, data), Settings()
    for name, item in data.parent.items():
        name, shape = name.lower(), getattr(item, "shape", None) or ()
        if item != data and shape[-2:] == views.shape[1:] and FIELD_NAME.search(name):
            role: dict[str, Any] = {
                "dark" if re.search("dark|offset|df", name) else "flat": _views(path, item)
            }
            settings = replace(settings, **role)
        elif name in ("theta", "angles", "rotation_angle") and len(shape) == 1:
            settings = replace(settings, angles=_degrees(item, _per_frame(path, item, len(data))))
    return Acquisition(format="HDF5", views=views, settings=settings)


def _views(path: Path, data: Any, frames: np.ndarray | None = None) -> Views:
    import h5py

    if data.ndim not in (2, 3) or data.dtype.kind not in "uif":
        raise InputError(f"'{data.name}' in '{path.name}' is not real numbers as [view, row, column].")
    count = 1 if data.ndim == 2 else len(data) if frames is None else len(frames)
    shape = (count, data.shape[-2], data.shape[-1])
    # An external link leads to another file. The parts of a virtual stack read as zeros if they are absent.
    home, name = Path(data.file.filename), data.name
    parts = [home.parent / part.file_name for part in data.virtual_sources()] if data.is_virtual else []
    parts = [part for part in parts if part != home.parent]
    if absent := [part for part in parts if not part.is_file()]:
        raise InputError(f"'{path.name}' keeps its views in '{absent[0]}', which is not there.")
    steps = data.id.get_create_plist()
    if not all(h5py.h5z.filter_avail(steps.get_filter(k)[0]) for k in range(steps.get_nfilters())):
        raise InputError(f"'{path.name}' has a compression that needs a plugin: save it with gzip or none.")

    def read() -> Iterator[np.ndarray]:
        # The cache holds all the chunks that one view crosses, so that none is unpacked twice.
        with decoding(home), h5py.File(home, "r", rdcc_nbytes=cache_bytes, rdcc_nslots=_CACHE_SLOTS) as file:
            stack = file[name]
            for index in range(count) if frames is None else frames:
                yield stack[index if stack.ndim == 3 else ()]

    cache_bytes = 4 * (data.chunks or [0])[0] * shape[1] * shape[2] * data.dtype.itemsize * (data.ndim == 3)
    return views_of([*dict.fromkeys([path, home, *parts])], shape, read)


def _per_frame(path: Path, item: Any, frames: int) -> np.ndarray:
    if frames > 2 * MAX_VIEWS:
        raise InputError(f"'{path.name}' holds {frames:,} frames, beyond the limit of {MAX_VIEWS:,} views.")
    if item.size != frames:
        raise InputError(f"'{item.name}' in '{path.name}' has {item.size} values for {frames} frames.")
    return np.ravel(item[()])


def _degrees(item: Any, angles: np.ndarray) -> np.ndarray:
    return np.degrees(angles) if _text(item, "units").startswith("rad") else angles


def _length(group: Any, name: str) -> float | None:
    """A length in mm, without its sign. None if it is absent, zero or in no known unit."""
    if group is None or (item := group.get(name)) is None or not 0 < item.size <= 2 * MAX_VIEWS:
        return None
    length = abs(float(np.mean(item[()]))) * MM_PER_UNIT.get(_text(item, "units").removesuffix("s"), 0)
    return length if length > 0 else None


def _text(item: Any, attribute: str) -> str:
    value = np.ravel(item.attrs.get(attribute, item.attrs.get(attribute.removesuffix("s"), "")))[0]
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip().casefold()
