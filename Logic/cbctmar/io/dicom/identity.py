"""Whose images an exported series holds, and what it says of itself."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import SimpleITK as sitk
from pydicom import Dataset, config, uid
from pydicom.valuerep import STR_VR, validate_value

from ... import __version__
from ...errors import InputError
from ..atomic import PathLike
from .files import frame_count, frame_value, read_tags, reading
from .listing import files_at, size_of
from .series import is_projection

RESEARCH = "Made by CBCTMetalMAR: research software, not a medical device."
UNSETTLED = "Left and right are not settled by the input: the image may be mirrored."
OWN_FRAME = "cbctmar.own_frame"
"""The metadata key of a volume that may have been moved, and so cannot share its source's coordinates."""

# Tags are copied by name or by group, so that nothing private or stale comes along.
_IDENTIFIERS = ("SpecificCharacterSet", "PatientName", "PatientID", "StudyInstanceUID", "AccessionNumber")
_REQUIRED = (
    "PatientBirthDate",
    "PatientSex",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "ReferringPhysicianName",
    "PatientPosition",
    "KVP",
)
_KEPT_GROUPS = (0x0010, 0x0012, 0x0032, 0x0038)  # Patient, trial and anonymisation, study, visit.
_OPTIONAL = (
    *("StudyDescription", "InstitutionName", "InstitutionalDepartmentName", "PerformingPhysicianName"),
    *("BodyPartExamined", "AnatomicRegionSequence", "ProtocolName", "ContrastBolusAgent"),
    *("AcquisitionDate", "AcquisitionTime", "BurnedInAnnotation", "RecognizableVisualFeatures"),
    *("AdmittingDiagnosesDescription", "LongitudinalTemporalInformationModified"),
    "LossyImageCompressionRatio",
    "LossyImageCompressionMethod",
    "LossyImageCompression",
)


def item(**values: Any) -> Dataset:
    """A data set of these tags."""
    tags = Dataset()
    for keyword, value in values.items():
        setattr(tags, keyword, value)
    return tags


def derived_identity(image: sitk.Image, like: PathLike | None) -> Dataset:
    """The patient, study, series and equipment of a new series, which joins `like` or stands alone."""
    metadata = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}
    method = " ".join(metadata.get("cbctmar.method", "").encode("ascii", "replace").decode().split())
    unsettled = metadata.get("cbctmar.handedness_known") == "false"
    title = f"CBCTMetalMAR research{', L/R unsettled' * unsettled}{': ' * bool(method)}{method}"
    date, time = datetime.now().strftime("%Y%m%d %H%M%S").split()
    study = uid.generate_uid(None)
    tags = item(
        **dict.fromkeys((*_REQUIRED, "AccessionNumber", "PositionReferenceIndicator", "Laterality")),
        SpecificCharacterSet="ISO_IR 100",
        PatientName="Unknown^",
        PatientID=f"CBCTMAR{study[-9:]}",
        StudyInstanceUID=study,
        FrameOfReferenceUID=uid.generate_uid(None),
        SeriesInstanceUID=uid.generate_uid(None),
        SeriesNumber=1,
        AcquisitionNumber=None,
        Modality="CT",
        ImageType=["DERIVED", "SECONDARY", "AXIAL"],
        SeriesDescription=title.replace("\\", "/")[:64].strip(),
        DerivationDescription=f"{RESEARCH} {method}"[:1024].strip(),
        ImageComments=f"{RESEARCH} {UNSETTLED * unsettled}".strip(),
        Manufacturer="CBCTMetalMAR",
        ManufacturerModelName="CBCTMetalMAR",
        SoftwareVersions=__version__,
        SeriesDate=date,
        SeriesTime=time,
        ContentDate=date,
        ContentTime=time,
    )
    if like is None:
        tags.StudyDate, tags.StudyTime, tags.StudyID = date, time, "1"
    else:
        source = _source_tags(Path(like))
        with reading(Path(like)):
            _join(tags, source, moved=OWN_FRAME in metadata)
    return tags


def is_our_volume(path: Path) -> bool:
    """Whether the file is a whole volume, or a mask of one, that was exported here."""
    tags = read_tags(path)
    with reading(path):
        return tags is not None and tags.get("Manufacturer") == "CBCTMetalMAR" and "NumberOfFrames" in tags


def is_of_projections(like: PathLike) -> bool:
    source = _source_tags(Path(like))
    with reading(Path(like)):
        return is_projection(source)


def _source_tags(path: Path) -> Dataset:
    files, images = list(files_at(path)), list[Dataset]()
    if not files and not path.exists():
        raise InputError(f"{path}, whose patient and study the DICOM output is to keep, does not exist.")
    for file in files:
        with suppress(InputError):
            images += filter(None, [read_tags(file)])
    if not images:
        raise InputError(f"{path} holds no DICOM image to take the patient and study from.")
    with reading(path):
        if len({(tags.get("StudyInstanceUID"), tags.get("FrameOfReferenceUID")) for tags in images}) > 1:
            raise InputError(
                f"{path} holds several studies or frames of reference; name one file of the series."
            )
    return images[0]


def _join(tags: Dataset, source: Dataset, *, moved: bool) -> None:
    tags.PatientName = tags.PatientID = None
    grouped = [tag for tag in sorted(source.keys()) if tag.group in _KEPT_GROUPS and tag.element]
    wanted: list[str | int] = [*_REQUIRED, *_OPTIONAL, *grouped]
    copied = [*_IDENTIFIERS, *(key for key in wanted if _is_valid(source, key))]
    # A volume that was reconstructed from projections has coordinates of its own.
    if not moved and not is_projection(source):
        copied += ["FrameOfReferenceUID", "PositionReferenceIndicator"]
    for key in copied:
        if key in source and not source[key].is_empty:
            tags[key] = source[key]
    tags.remove_private_tags()
    sides = source.get("Laterality"), source.get("ImageLaterality")
    side = next((letter for letter in sides if letter in ("L", "R", "B", "U")), None)
    side = side or frame_value(source, 0, "FrameAnatomySequence", "FrameLaterality")
    if side in ("L", "R"):
        tags.Laterality = side
    elif "BodyPartExamined" in tags or "AnatomicRegionSequence" in tags:
        # Laterality is required for a paired part and forbidden for others, unless the image has its own.
        del tags.Laterality
        tags.ImageLaterality = side
    if tags.get("PatientIdentityRemoved") == "YES" and "DeidentificationMethodCodeSequence" not in tags:
        tags.setdefault("DeidentificationMethod", "UNKNOWN")
    if tags.PatientSex not in ("M", "F", "O"):
        tags.PatientSex = None
    if tags.get("LossyImageCompression") == "01":
        ratio = frame_count(source) * source.Rows * source.Columns * 2 / size_of(source.file)
        tags.setdefault("LossyImageCompressionRatio", f"{max(ratio, 1):.3g}")
        tags.setdefault("LossyImageCompressionMethod", "UNKNOWN")
    number = source.get("SeriesNumber")
    tags.SeriesNumber = abs(number if isinstance(number, int) else 0) % 10**9 + 1000
    if source.get("SeriesInstanceUID"):
        related = item(
            StudyInstanceUID=tags.StudyInstanceUID,
            SeriesInstanceUID=source.SeriesInstanceUID,
            PurposeOfReferenceCodeSequence=[],
        )
        tags.RelatedSeriesSequence = [related]


def _is_valid(source: Dataset, keyword: str | int) -> bool:
    """Anonymisers leave words where dates belong, and an archive would refuse the series for it."""
    try:
        element = source[keyword]
        for value in element.value if element.VM > 1 else [element.value]:
            validate_value(element.VR, str(value) if element.VR in STR_VR else value, config.RAISE)
    except Exception:  # pydicom has many ways to fail on a malformed tag.
        return False
    return True
