"""Finding the volumes in a DICOM folder, and choosing one."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from pydicom import Dataset

from ...errors import InputError
from ...limits import check_volume_size
from ...progress import Progress, silent, tracked
from ..atomic import is_litter
from .files import frame_count, frame_value, path_of, read_tags, reading
from .sniff import is_scan_file

MAX_FILES = 100_000

_PROJECTION_MODALITIES = ("XA", "RF", "DX", "CR", "RTIMAGE")
_OTHER_MODALITIES = ("MR", "PT", "NM", "US", "RTDOSE", "SEG")
_AXIAL = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
_SAME_PLACE_MM = 1e-4
_VOTES = 25


@dataclass(frozen=True, eq=False)
class Slice:
    """One frame of one file, in LPS mm. `axes` holds the unit steps along a row and down a column."""

    tags: Dataset
    frame: int
    position: np.ndarray
    axes: np.ndarray
    pixel: tuple[float, float]
    oriented: bool

    @property
    def height(self) -> float:
        """The position along the slice's own normal."""
        return float(self.position @ np.cross(*self.axes))


Series = list[Slice]
"""Parallel slices of one size, in order along their normal."""


def find_series(path: Path, *, progress: Progress = silent) -> list[Series]:
    """The volumes under a folder, in a multi-frame file, or among the neighbours of one slice."""
    images = _images_at(path, progress)
    stacks: dict[object, list[Series]] = defaultdict(list)
    for tags in images:
        with reading(path_of(tags)):
            for one in _slices_of(tags):
                candidates = stacks[tags.get("SeriesInstanceUID"), tags.Rows, tags.Columns]
                stack = next((stack for stack in candidates if _parallel(stack[0], one)), None)
                if stack is None:
                    candidates.append(stack := [])
                stack.append(one)
    found = [
        series
        for candidates in stacks.values()
        for stack in candidates
        for series in _split_repeats(stack)
        if len(series) > 1
    ]
    if path.is_file() and len(found) > 1:
        found = [series for series in found if any(path_of(one.tags) == path for one in series)] or found
    if images and not found:
        raise InputError(_why_none(path, images))
    return found


def choose_series(found: list[Series], wanted: int | str | None) -> Series:
    """The only series, or the one of that listed number or UID. The list names no patient, date or text."""
    if wanted is None and len(found) == 1:
        return found[0]
    labels = [str(_number(series[0].tags, "SeriesNumber")) for series in found]
    if len(set(labels)) < len(labels) or "None" in labels:
        labels = [str(n + 1) for n in range(len(found))]
    listed = dict(sorted(zip(labels, found, strict=True), key=lambda item: int(item[0])))
    by_uid = [series for series in found if wanted and series[0].tags.get("SeriesInstanceUID") == wanted]
    if len(by_uid) == 1:
        return by_uid[0]
    if str(wanted).strip() in listed:
        return listed[str(wanted).strip()]
    problem = (
        f"There are {len(found)} DICOM series here" if wanted is None else f"There is no series {wanted}"
    )
    choices = "; ".join(f"{label} ({_describe(series)})" for label, series in listed.items())
    raise InputError(f"{problem}, so choose one with --series: {choices}.")


def holds_slices(path: Path) -> bool:
    """Whether a file or folder holds DICOM slices, judged by the first few images in it."""
    votes: list[bool] = []
    for file in islice(_files_at(path), MAX_FILES):
        if (tags := read_tags(file)) is not None:
            with reading(file):
                votes.append(not is_projection(tags))
        elif is_scan_file(file):
            votes.append(False)
        if len(votes) == _VOTES:
            break
    return 2 * sum(votes) > len(votes)


def is_projection(tags: Dataset) -> bool:
    """Whether the file holds radiographs. A C-arm's slices share their modality but have a position."""
    position = frame_value(tags, 0, "PlanePositionSequence", "ImagePositionPatient")
    return tags.get("Modality") in _PROJECTION_MODALITIES and position is None


def files_under(folder: Path) -> Iterator[Path]:
    """The visible files of a folder, then those of its subfolders."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        paths = (Path(parent, name) for name in sorted(names))
        yield from (path for path in paths if not is_litter(path) and path.is_file())


def _files_at(path: Path) -> Iterable[Path]:
    if path.name.upper() == "DICOMDIR":
        return files_under(path.parent)
    return files_under(path) if path.is_dir() else [path]


def _images_at(path: Path, progress: Progress) -> list[Dataset]:
    if path.is_dir() or path.name.upper() == "DICOMDIR":
        return _read_all(_files_at(path), progress)
    tags = read_tags(path)
    if tags is None:
        return []
    with reading(path):
        if is_projection(tags) or (frame_count(tags) > 1 and "ConcatenationUID" not in tags):
            return [tags]
        beside = (file for file in sorted(path.parent.iterdir()) if file.is_file() and not is_litter(file))
        series = tags.get("SeriesInstanceUID")
        return [
            other
            for other in _read_all([path, *beside], progress)
            if other.get("SeriesInstanceUID") == series
        ]


def _read_all(files: Iterable[Path], progress: Progress) -> list[Dataset]:
    """The images among the files. A second copy of a file is left out."""
    files = list(islice(files, MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise InputError(f"The folder holds over {MAX_FILES:,} files; name the series' own folder.")
    images: dict[object, Dataset] = {}
    for file in tracked(files, "Finding DICOM series", progress):
        if (tags := read_tags(file)) is not None:
            with reading(file):
                # Some anonymisers give every slice the same UID, so the UID alone does not mark a copy.
                marks = ("SeriesInstanceUID", "SOPInstanceUID", "InstanceNumber", "ImagePositionPatient")
                images.setdefault(tuple(str(tags.get(mark)) for mark in marks), tags)
    return list(images.values())


def _slices_of(tags: Dataset) -> Iterator[Slice]:
    if (
        is_projection(tags)
        or tags.get("Modality") in _OTHER_MODALITIES
        or tags.get("SamplesPerPixel", 1) != 1
    ):
        return
    check_volume_size((tags.Columns, tags.Rows, frame_count(tags)))
    for frame in range(frame_count(tags)):
        pixel = frame_value(tags, frame, "PixelMeasuresSequence", "PixelSpacing")
        orientation = frame_value(tags, frame, "PlaneOrientationSequence", "ImageOrientationPatient")
        position = frame_value(tags, frame, "PlanePositionSequence", "ImagePositionPatient")
        if pixel is None:
            return
        axes = np.array(orientation or _AXIAL, dtype=np.float64).reshape(2, 3)
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)
        place = np.array(position or (0, 0, 0), dtype=np.float64).reshape(3)
        if position is None or (frame and "PerFrameFunctionalGroupsSequence" not in tags):
            height = _height_without_position(tags, frame)
            if height is None:
                return
            place += height * np.cross(*axes)
        pitch = float(pixel[1]), float(pixel[0])
        if not (np.isfinite([*place, *pitch]).all() and min(pitch) > 0 and abs(axes[0] @ axes[1]) < 0.01):
            raise InputError(f"The DICOM file {path_of(tags)} has an impossible position or pixel size.")
        yield Slice(tags, frame, place, axes, pitch, oriented=bool(orientation and position))


def _height_without_position(tags: Dataset, frame: int) -> float | None:
    """Dental scanners often state only a slice's number and thickness."""
    step = frame_value(tags, frame, "PixelMeasuresSequence", "SpacingBetweenSlices") or frame_value(
        tags, frame, "PixelMeasuresSequence", "SliceThickness"
    )
    if frame_count(tags) == 1 and tags.get("SliceLocation") is not None:
        return float(tags.SliceLocation)
    index = frame if frame_count(tags) > 1 else _number(tags, "InstanceNumber")
    return index * float(step) if step and index is not None else None


def _parallel(first: Slice, second: Slice) -> bool:
    return max(np.abs(first.axes - second.axes).max(), *np.abs(np.subtract(first.pixel, second.pixel))) < 1e-3


def repeats(series: Series) -> bool:
    """Whether two slices of a sorted series lie in the same plane."""
    return bool((np.diff([one.height for one in series]) < _SAME_PLACE_MM).any())


def _split_repeats(stack: Series) -> list[Series]:
    """A series that covers the same anatomy more than once, as its separate acquisitions."""
    stack = sorted(stack, key=lambda one: one.height)
    if not repeats(stack):
        return [stack]
    passes = defaultdict(list)
    for one in stack:
        with reading(path_of(one.tags)):
            phase = frame_value(one.tags, one.frame, "FrameContentSequence", "TemporalPositionIndex")
            marks = (one.tags.get("AcquisitionNumber"), one.tags.get("TemporalPositionIdentifier"), phase)
            passes[*marks, frame_count(one.tags) > 1 and path_of(one.tags)].append(one)
    return list(passes.values()) if min(map(len, passes.values())) > 1 else [stack]


def _number(tags: Dataset, keyword: str) -> int | None:
    with reading(path_of(tags)):
        value = tags.get(keyword)
    return int(value) if isinstance(value, int) else None


def _describe(series: Series) -> str:
    first = series[0]
    plane = ("sagittal", "coronal", "axial")[np.abs(np.cross(*first.axes)).argmax()]
    step = (series[-1].height - first.height) / (len(series) - 1)
    with reading(path_of(first.tags)):
        derived = ", derived" if "DERIVED" in (first.tags.get("ImageType") or ()) else ""
    return (
        f"{len(series)} {plane} slices of {first.tags.Columns} x {first.tags.Rows}, "
        f"{first.pixel[0]:.3g} x {first.pixel[1]:.3g} x {step:.3g} mm{derived}"
    )


def _why_none(path: Path, images: list[Dataset]) -> str:
    with reading(path):
        if any(map(is_projection, images)):
            return f"{path} holds projections, not a volume; use 'cbctmar correct' or 'cbctmar reconstruct'."
        if all(tags.get("Modality") in _OTHER_MODALITIES for tags in images):
            return f"{path} holds {images[0].Modality} images, not CT."
    return (
        f"{path} holds no CT volume: that takes two or more parallel slices with a pixel size and a spacing."
    )
