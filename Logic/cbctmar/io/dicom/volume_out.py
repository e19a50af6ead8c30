"""A volume as a new, derived CT series: one file a slice, or one Enhanced CT file."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.valuerep import format_number_as_ds

from ...errors import InputError
from ...runtime.progress import Progress, silent, tracked
from ..atomic import PathLike, atomic_path
from .files import discreetly
from .identity import derived_identity, item
from .placement import uneven_places
from .spacing import Place

logger = logging.getLogger(__name__)

_AIR_HU = -1000
_COARSEST_STEP_HU = 4
_FEWEST_LEVELS = 256
_LARGEST_ELEMENT = 2**32 - 2
_NOT_ENHANCED = (
    *("KVP", "Laterality", "ImageLaterality", "AnatomicRegionSequence", "ContrastBolusAgent"),
    *("AcquisitionNumber", "AcquisitionDate", "AcquisitionTime", "DerivationDescription"),
)


@dataclass(frozen=True)
class _Packing:
    """How HU fit into 16 bits."""

    dtype: np.dtype
    slope: float = 1
    intercept: int = 0

    @classmethod
    def of(cls, voxels: np.ndarray) -> "_Packing":
        low, high = float(np.fmin.reduce(voxels, axis=None)), float(np.fmax.reduce(voxels, axis=None))
        if max(-low, high) < _FEWEST_LEVELS and (voxels != np.rint(voxels)).any():
            # These are not HU, and whole numbers would flatten them.
            return cls(np.dtype("<i2"), 10.0 ** math.ceil(math.log10(max(-low, high, 1e-6) / 32767)))
        if not high > 32767:
            return cls(np.dtype("<i2"))
        intercept = math.floor(min(max(low, -32768), 0) / _COARSEST_STEP_HU) * _COARSEST_STEP_HU
        # Coarser steps would cost the tissue more than the metal's peak is worth.
        slope = next((n for n in (1, 2) if high - intercept <= 65535 * n), _COARSEST_STEP_HU)
        if high > (top := 65535 * slope + intercept):
            logger.warning("Values above %d HU are written as %d HU.", top, top)
        return cls(np.dtype("<u2"), slope, intercept)

    def pack(self, values: np.ndarray) -> bytes:
        steps = (values.astype(np.float32) - self.intercept) / self.slope
        steps[np.isnan(steps)] = (_AIR_HU - self.intercept) / self.slope
        limits = np.iinfo(self.dtype)
        return np.rint(steps.clip(limits.min, limits.max)).astype(self.dtype).tobytes()

    def rescale(self) -> Dataset:
        return item(RescaleIntercept=self.intercept, RescaleSlope=f"{self.slope:g}", RescaleType="HU")


def write_dicom(
    image: sitk.Image, path: Path, *, multi_frame: bool, like: PathLike | None, progress: Progress = silent
) -> None:
    """Write the folder or file `path`, under the patient and study of `like` if there is one."""
    voxels = sitk.GetArrayViewFromImage(image)
    if multi_frame and 2 * voxels.size > _LARGEST_ELEMENT:
        raise InputError("One DICOM file holds at most 4 GB of voxels; name a folder to write a series.")
    packing = _Packing.of(voxels)
    direction = np.reshape(image.GetDirection(), (3, 3))
    places, rise = places_in_order(image, like)
    order = [place.plane for place in places]
    positions = [_decimals(*image.TransformContinuousIndexToPhysicalPoint(place.at)) for place in places]
    spacing = {"PixelSpacing": _decimals(*image.GetSpacing()[1::-1])}
    spacing |= {"SpacingBetweenSlices": _decimals(rise)} if rise else {}
    measures = [item(**spacing, SliceThickness=_decimals(place.thickness)) for place in places]
    orientation = item(ImageOrientationPatient=_decimals(*direction.T[:2].ravel()))

    with discreetly(), atomic_path(path) as temporary:
        tags = derived_identity(image, like)
        tags.update(_pixel_format(voxels.shape, packing))
        if multi_frame:
            _enhance(tags, positions, measures, orientation, packing.rescale())
            tags.PixelData = b"".join(
                packing.pack(voxels[k]) for k in tracked(order, "Writing DICOM", progress)
            )
            _save(tags, uid.EnhancedCTImageStorage, 1, temporary)
            return
        for part in (orientation, packing.rescale(), _window()):
            tags.update(part)
        temporary.mkdir()
        for number, k in enumerate(tracked(order, "Writing DICOM", progress), 1):
            tags.update(measures[number - 1])
            tags.ImagePositionPatient = positions[number - 1]
            tags.PixelData = packing.pack(voxels[k])
            _save(tags, uid.CTImageStorage, number, temporary / f"CT{number:05d}.dcm")


def places_in_order(image: sitk.Image, like: PathLike | None) -> tuple[list[Place], float | None]:
    """The slices to write, as readers stack them along their normal, and their spacing if it is even."""
    rise = image.GetSpacing()[2] * float(np.linalg.det(np.reshape(image.GetDirection(), (3, 3))))
    uneven = uneven_places(image, like)
    places = uneven or [Place(k, (0, 0, k), abs(rise)) for k in range(image.GetDepth())]
    return places[:: 1 if rise > 0 else -1], None if uneven else abs(rise)


def _decimals(*values: float) -> list[str]:
    return [format_number_as_ds(round(float(value), 10) + 0.0) for value in values]


def _window() -> Dataset:
    return item(WindowCenter=500, WindowWidth=2500)


def _pixel_format(shape: tuple[int, ...], packing: _Packing) -> Dataset:
    return item(
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        Rows=shape[1],
        Columns=shape[2],
        BitsAllocated=16,
        BitsStored=16,
        HighBit=15,
        PixelRepresentation=int(packing.dtype.kind == "i"),
    )


def _enhance(
    tags: Dataset, positions: list[list[str]], measures: list[Dataset], orientation: Dataset, rescale: Dataset
) -> None:
    """Turn a slice's tags into those of an Enhanced CT image."""
    kind = ["DERIVED", "PRIMARY", "VOLUME", "NONE"]  # This class of image allows no SECONDARY.
    nature = {
        "PixelPresentation": "MONOCHROME",
        "VolumetricProperties": "VOLUME",
        "VolumeBasedCalculationTechnique": "NONE",
    }
    organization = uid.generate_uid(None)
    region = item(CodeValue="38266002", CodingSchemeDesignator="SCT", CodeMeaning="Entire body")
    anatomy = item(
        AnatomicRegionSequence=list(tags.get("AnatomicRegionSequence") or [region])[:1],
        FrameLaterality=tags.get("Laterality") or tags.get("ImageLaterality") or "U",
    )
    for keyword in _NOT_ENHANCED:
        tags.pop(keyword, None)
    shared = item(
        PlaneOrientationSequence=[orientation],
        PixelValueTransformationSequence=[rescale],
        FrameVOILUTSequence=[_window()],
        FrameAnatomySequence=[anatomy],
        IrradiationEventIdentificationSequence=[item(IrradiationEventUID=uid.generate_uid(None))],
        CTImageFrameTypeSequence=[item(FrameType=kind, **nature)],
    )
    frames = [
        item(
            FrameContentSequence=[item(StackID="1", InStackPositionNumber=n, DimensionIndexValues=[n])],
            PlanePositionSequence=[item(ImagePositionPatient=position)],
        )
        for n, position in enumerate(positions, 1)
    ]
    alike = all(measure == measures[0] for measure in measures)
    for groups, measure in zip([shared] if alike else frames, measures, strict=False):
        groups.PixelMeasuresSequence = [measure]
    index = item(
        DimensionOrganizationUID=organization,
        DimensionIndexPointer="InStackPositionNumber",
        FunctionalGroupPointer="FrameContentSequence",
    )
    tags.update(
        item(
            ImageType=kind,
            **nature,
            NumberOfFrames=len(positions),
            DeviceSerialNumber="none",
            ContentQualification="RESEARCH",
            BurnedInAnnotation=tags.get("BurnedInAnnotation") or "NO",
            LossyImageCompression=tags.get("LossyImageCompression") or "00",
            PresentationLUTShape="IDENTITY",
            AcquisitionContextSequence=[],
            DimensionOrganizationSequence=[item(DimensionOrganizationUID=organization)],
            DimensionIndexSequence=[index],
            SharedFunctionalGroupsSequence=[shared],
            PerFrameFunctionalGroupsSequence=frames,
        )
    )


def _save(tags: Dataset, kind: uid.UID, number: int, path: Path) -> None:
    tags.SOPClassUID, tags.SOPInstanceUID, tags.InstanceNumber = kind, uid.generate_uid(None), number
    tags.file_meta = FileMetaDataset()
    tags.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    tags.save_as(path, enforce_file_format=True)
