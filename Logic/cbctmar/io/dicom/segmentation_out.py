"""The metal's mask as a DICOM segmentation (SEG) of a series that was exported here."""

from pathlib import Path

import highdicom
import numpy as np
import SimpleITK as sitk
from pydicom import uid
from pydicom.sr.coding import Code

from ... import __version__
from ...errors import InputError
from ..atomic import PathLike, atomic_path
from .files import discreetly
from .identity import RESEARCH, UNSETTLED
from .series import find_series
from .volume_out import places_in_order

_PHYSICAL_OBJECT = Code("260787004", "SCT", "Physical object")
_IMPLANT = Code("40388003", "SCT", "Implant")
_ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")


def write_segmentation(
    metal: np.ndarray, volume: sitk.Image, path: Path, *, series: Path, like: PathLike | None
) -> None:
    """Write a mask [z, y, x] of `volume`, which `write_volume` wrote as `series`, given `like`."""
    (slices,) = find_series(series).series
    sources = list({id(one.tags): one.tags for one in slices}.values())
    frames = metal[[place.plane for place in places_in_order(volume, like)[0]]] != 0
    if frames.shape != (len(slices), sources[0].Rows, sources[0].Columns):
        raise InputError("The volume's axes are skewed; convert it to NIfTI first, which squares them.")
    segment = highdicom.seg.SegmentDescription(
        segment_number=1,
        segment_label="Metal",
        segmented_property_category=_PHYSICAL_OBJECT,
        segmented_property_type=_IMPLANT,
        algorithm_type="SEMIAUTOMATIC",  # A person may have edited the mask.
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            name="CBCTMetalMAR", family=_ARTIFICIAL_INTELLIGENCE, version=__version__
        ),
    )
    unsettled = UNSETTLED in sources[0].ImageComments
    with discreetly(), atomic_path(path) as temporary:
        segmentation = highdicom.seg.Segmentation(
            sources,
            frames,
            "BINARY",
            [segment],
            series_instance_uid=uid.generate_uid(None),
            series_number=sources[0].SeriesNumber + 1000,
            series_description=f"CBCTMetalMAR research{', L/R unsettled' * unsettled}: metal",
            sop_instance_uid=uid.generate_uid(None),
            instance_number=1,
            manufacturer="CBCTMetalMAR",
            manufacturer_model_name="CBCTMetalMAR",
            software_versions=__version__,
            device_serial_number="none",
            content_label="METAL",
            omit_empty_frames=bool(frames.any()),
            specific_character_set=sources[0].SpecificCharacterSet,
        )
        segmentation.ImageComments = f"{RESEARCH} {UNSETTLED * unsettled}".strip()
        segmentation.save_as(temporary, enforce_file_format=True)
