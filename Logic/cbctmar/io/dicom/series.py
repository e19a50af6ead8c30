"""Finding the volumes in a DICOM folder, and choosing one."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from pydicom import Dataset

from ...errors import InputError
from ...runtime.limits import MAX_FILES, check_volume_size
from ...runtime.progress import Progress, silent, tracked
from ..atomic import is_litter
from .files import damaged, frame_count, frame_value, image_tags, path_of, read_tags, reading, unusable
from .listing import File, files_at
from .sniff import is_scan_file, is_zip

logger = logging.getLogger(__name__)

MOST_SKEW = 0.01
"""The largest cosine between a slice's rows and columns that the rounding of their directions explains."""

_PROJECTION_MODALITIES = ("XA", "RF", "DX", "CR", "RTIMAGE")
_OTHER_MODALITIES = ("MR", "PT", "NM", "US", "RTDOSE", "SEG")
_AXIAL = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
_SAME_PLACE_MM = 1e-4
_VOTES = 25
_MORE_THAN_SCOUTS = 3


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


@dataclass(frozen=True)
class Reject:
    """A file that claims to be an image and cannot be used, with as many tags as could be read."""

    path: Path
    tags: Dataset
    error: InputError


@dataclass(frozen=True)
class Found:
    series: list[Series]
    rejects: list[Reject]


def find_series(path: Path, *, progress: Progress = silent) -> Found:
    """The volumes in a folder, an archive or a multi-frame file, or among the neighbours of one slice."""
    files = files_at(path)
    named = read_tags(path) if files == [path] and not is_zip(path) else None
    with reading(path):
        if named and not is_projection(named) and (frame_count(named) == 1 or "ConcatenationUID" in named):
            files = [path, *(f for f in sorted(path.parent.iterdir()) if f.is_file() and not is_litter(f))]
    images, found = series_among(files, progress)
    if named:
        own = [series for series in found.series if any(path_of(one.tags) == path for one in series)]
        kin = [series for series in found.series if _series_uid(series[0].tags) == _series_uid(named)]
        rejects = [
            reject
            for reject in found.rejects
            if _series_uid(reject.tags) == _series_uid(named)
            or any(_may_belong(reject, s) for s in own or kin)
        ]
        images, found = [named], Found(own or kin, rejects)
    if found.rejects and not found.series:
        raise max(found.rejects, key=lambda reject: "PixelData" in reject.tags).error
    if images and not found.series:
        raise InputError(_why_none(path, images))
    return found


def series_among(files: Iterable[File], progress: Progress = silent) -> tuple[list[Dataset], Found]:
    """The images among the files, without second copies, and the volumes that they make."""
    files = list(islice(files, MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise InputError(f"The folder holds over {MAX_FILES:,} files; name the series' own folder.")
    images: dict[object, tuple[Dataset, list[Slice]]] = {}
    rejects = []
    for file in tracked(files, "Finding DICOM series", progress):
        tags = None
        try:
            if (tags := image_tags(file)) is not None:
                with reading(Path(file)):
                    # Some anonymisers give every slice the same UID, so the UID alone does not mark a copy.
                    marks = ("SeriesInstanceUID", "SOPInstanceUID", "InstanceNumber", "ImagePositionPatient")
                    images.setdefault(tuple(str(tags.get(m)) for m in marks), (tags, list(_slices_of(tags))))
        except InputError as error:
            rejects.append(Reject(Path(file), tags or Dataset(), error))
    stacks = _stacks([one for _, slices in images.values() for one in slices])
    return [tags for tags, _ in images.values()], Found(stacks, rejects)


def _stacks(slices: list[Slice]) -> list[Series]:
    """Other anonymisers give every slice a series UID of its own. Its folder and number then stand in."""
    sizes = Counter(_series_uid(one.tags) for one in slices)
    stacks: dict[object, list[Series]] = defaultdict(list)
    for one in slices:
        tags, series = one.tags, _series_uid(one.tags)
        with reading(path_of(tags)):
            stand_in = path_of(tags).parent, str(tags.get("PatientID")), _number(tags, "SeriesNumber")
            candidates = stacks[series if sizes[series] > 1 else stand_in, tags.Rows, tags.Columns]
        stack = next((stack for stack in candidates if _parallel(stack[0], one)), None)
        if stack is None:
            candidates.append(stack := [])
        stack.append(one)
    return [
        series
        for candidates in stacks.values()
        for stack in candidates
        for series in _split_repeats(stack)
        if len(series) >= (2 if sizes[_series_uid(series[0].tags)] > 1 else _MORE_THAN_SCOUTS)
    ]


def choose_series(found: Found, wanted: int | str | None) -> Series:
    """The only series, or the one of that listed number or UID, unless a rejected file may belong to it."""
    series = _choose(found.series, wanted)
    frames = Counter[str]()
    for reject in found.rejects:
        if _may_belong(reject, series):
            raise reject.error
        if "PixelData" in reject.tags and wanted is None:
            frames[_series_uid(reject.tags)] += _number(reject.tags, "NumberOfFrames") or 1
            if frames[_series_uid(reject.tags)] >= _MORE_THAN_SCOUTS:
                number = _number(series[0].tags, "SeriesNumber")
                raise InputError(
                    f"{str(reject.error).rstrip('.')}; to read the other series here ({_describe(series)}), "
                    f"give --series {1 if number is None else number}."
                )
    if found.rejects:
        logger.warning("DICOM files that hold no usable image were left out: %d.", len(found.rejects))
    return series


def _may_belong(reject: Reject, series: Series) -> bool:
    """Whether it is an image of the series, or the start of a file that is named and begun as its slices."""
    ours, theirs = _series_uid(series[0].tags), _series_uid(reject.tags)
    if "PixelData" in reject.tags:
        return theirs == ours or (_alike(reject.path, series) and ours != _series_uid(series[1].tags))
    begun = list(reject.tags.keys())
    cut = any(list(one.tags.keys())[:-2][: len(begun)] == begun for one in series)
    return cut and (theirs == ours or (ours.startswith(theirs) and _alike(reject.path, series)))


def _alike(path: Path, series: Series) -> bool:
    first, *others = (
        (each.parent, re.sub(r"[\dA-F]+", "0", each.name))
        for each in (path, *(path_of(s.tags) for s in series))
    )
    return first in others


def _choose(found: list[Series], wanted: int | str | None) -> Series:
    """The list that is offered names no patient, date or text."""
    if wanted is None and len(found) == 1:
        return found[0]
    labels = [str(_number(series[0].tags, "SeriesNumber")) for series in found]
    if len(set(labels)) < len(labels) or "None" in labels:
        labels = [str(n + 1) for n in range(len(found))]
    listed = dict(sorted(zip(labels, found, strict=True), key=lambda item: int(item[0])))
    by_uid = [series for series in found if wanted and _series_uid(series[0].tags) == wanted]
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
    images, others = list[Dataset](), 0
    for file in islice(files_at(path), MAX_FILES):
        with suppress(InputError), reading(Path(file)):  # Whichever reader is chosen reports the damage.
            if (tags := read_tags(file)) is None:
                others += is_scan_file(Path(file))
            # Screenshots and dose reports come with volumes, though they have no place in one.
            elif not (is_projection(tags) and tags.get("Modality") == "CT" and _is(tags, "SECONDARY")):
                images.append(tags)
        if len(images) + others == _VOTES:
            break
    with reading(path):
        slices = len(images) - len(views_among(images))
    return 2 * slices > len(images) + others or (is_zip(path) and not images and not others)


def views_among(images: list[Dataset]) -> list[Dataset]:
    """The radiographs. Some writers give all their views one made-up position."""
    places = {str(tags.get("ImagePositionPatient")) for tags in images}
    made_up = len(images) > 2 and len(places) == 1 and "ImagePositionPatient" in images[0]
    return images if made_up else list(filter(is_projection, images))


def is_projection(tags: Dataset) -> bool:
    """Whether the image has no place in a volume.

    The modality does not tell: a C-arm's slices share that of its views, and some views are labelled CT.
    """
    if frame_value(tags, 0, "PlanePositionSequence", "ImagePositionPatient") is not None:
        return False
    stacked = stated_step(tags, 0) or tags.get("SliceLocation") is not None
    return not stacked or tags.get("Modality") in _PROJECTION_MODALITIES


def _is(tags: Dataset, kind: str) -> bool:
    return kind in (tags.get("ImageType") or ())


def _slices_of(tags: Dataset) -> Iterator[Slice]:
    if "PixelData" not in tags:
        raise damaged(path_of(tags))
    if (
        is_projection(tags)
        or tags.get("Modality") in _OTHER_MODALITIES
        or tags.get("SamplesPerPixel", 1) != 1
        or _is(tags, "LOCALIZER")
    ):
        return
    check_volume_size((tags.Columns, tags.Rows, frame_count(tags)))
    for frame in range(frame_count(tags)):
        pixel = frame_value(tags, frame, "PixelMeasuresSequence", "PixelSpacing")
        orientation = frame_value(tags, frame, "PlaneOrientationSequence", "ImageOrientationPatient")
        position = frame_value(tags, frame, "PlanePositionSequence", "ImagePositionPatient")
        if pixel is None and position is None:
            return
        if pixel is None or min(pixel) <= 0:
            raise unusable(tags, "PixelSpacing")
        axes = np.reshape(orientation or _AXIAL, (2, 3))
        axes = axes / np.linalg.norm(axes, axis=1, keepdims=True)
        if not abs(axes[0] @ axes[1]) < MOST_SKEW:
            raise unusable(tags, "ImageOrientationPatient")
        place = np.array(position or (0.0, 0.0, 0.0))
        if position is None or (frame and "PerFrameFunctionalGroupsSequence" not in tags):
            height = _height_without_position(tags, frame)
            if height is None:
                return
            place += height * np.cross(*axes)
        yield Slice(tags, frame, place, axes, (pixel[1], pixel[0]), oriented=bool(orientation and position))


def stated_step(tags: Dataset, frame: int) -> float | None:
    """The distance between slices that the file claims, which is often wrong."""
    step = frame_value(tags, frame, "PixelMeasuresSequence", "SpacingBetweenSlices")
    return step or frame_value(tags, frame, "PixelMeasuresSequence", "SliceThickness")


def _height_without_position(tags: Dataset, frame: int) -> float | None:
    """Dental scanners often state only a slice's number and thickness."""
    if (
        frame_count(tags) == 1
        and (location := frame_value(tags, 0, "PlanePositionSequence", "SliceLocation")) is not None
    ):
        return float(location)
    step, index = stated_step(tags, frame), number_of(tags, frame)
    return index * step if step and index is not None else None


def number_of(tags: Dataset, frame: int) -> int | None:
    """The slice's number in its series."""
    return frame if frame_count(tags) > 1 else _number(tags, "InstanceNumber")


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


def _series_uid(tags: Dataset) -> str:
    with suppress(InputError), reading(Path()):
        return str(tags.get("SeriesInstanceUID") or "")
    return ""


def _number(tags: Dataset, keyword: str) -> int | None:
    with reading(path_of(tags)):
        value = tags.get(keyword)
    return int(value) if isinstance(value, int) else None


def _describe(series: Series) -> str:
    first = series[0]
    plane = ("sagittal", "coronal", "axial")[np.abs(np.cross(*first.axes)).argmax()]
    step = (series[-1].height - first.height) / (len(series) - 1)
    with reading(path_of(first.tags)):
        derived = ", derived" if _is(first.tags, "DERIVED") else ""
    return (
        f"{len(series)} {plane} slices of {first.tags.Columns} x {first.tags.Rows}, "
        f"{first.pixel[0]:.3g} x {first.pixel[1]:.3g} x {step:.3g} mm{derived}"
    )


def _why_none(path: Path, images: list[Dataset]) -> str:
    with reading(path):
        if all(tags.get("Modality") in _OTHER_MODALITIES for tags in images):
            return f"{path} holds {images[0].Modality} images, not CT."
        if any(is_projection(tags) and not _is(tags, "SECONDARY") for tags in images):
            return (
                f"{path} holds projections, or slices with no Image Position or Slice Thickness; use "
                "'cbctmar correct' or 'cbctmar reconstruct' for projections."
            )
    return (
        f"{path} holds no CT volume: that takes two or more parallel slices of one series, each with a "
        "Pixel Spacing and an Image Position or Slice Thickness."
    )
