"""Writing what a correction made: its volumes and its picture, the metal as DICOM SEG, and the models."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from .errors import InputError
from .io.image_files import is_image_file
from .io.outputs import Outputs
from .io.picture import Framing, comparison, write_picture
from .io.volumes import check_volume_output, write_volume
from .reporting import timed
from .result import Result
from .runtime.progress import Progress

Writers = dict[Path, Callable[[Path], object]]
"""For each output, a function that writes it to the path that it is given. They run in this order."""


def result_writers(
    result: Result, outputs: Outputs, framing: Framing, bone_level: float | None, progress: Progress
) -> Writers:
    picture = comparison(result, framing) if outputs.picture else None
    volumes = {outputs.uncorrected: result.uncorrected, outputs.metal: result.metal}
    if outputs.uncertainty or outputs.models:
        progress("Estimating the uncertainty", 0)
        with timed(result.report, "uncertainty"):
            volumes[outputs.uncertainty] = result.uncertainty
    metal, source = sitk.GetArrayViewFromImage(result.metal), source_of(result.volume)
    writers = series_writers(result.volume, outputs.main, metal, outputs.seg, like=source, progress=progress)
    writers |= {path: partial(write_volume, v, progress=progress) for path, v in volumes.items() if path}
    if outputs.picture and picture:
        writers[outputs.picture] = partial(write_picture, picture)
    if outputs.models:
        with timed(result.report, "models"):
            writers[outputs.models] = models_writer(
                result.volume,
                metal,
                result.uncertainty,
                result.grey_levels,
                bone_level,
                like=source,
                progress=progress,
            )
    return writers


def series_writers(
    volume: sitk.Image,
    output: Path,
    metal: np.ndarray | None,
    seg: Path | None,
    *,
    like: Path | None,
    progress: Progress,
) -> Writers:
    """The volume and, if `seg` is a path, the metal as a segmentation that refers to the volume's images."""
    written: list[Path] = []

    def write_series(path: Path) -> None:
        write_volume(volume, path, like=like, progress=progress)
        written.append(path)

    def write_seg(path: Path) -> None:
        from .io.dicom.segmentation_out import write_segmentation

        assert metal is not None
        write_segmentation(metal, volume, path, series=written[0], like=like)

    return {output: write_series} | ({seg: write_seg} if seg else {})


def models_writer(
    volume: sitk.Image,
    metal: np.ndarray,
    uncertainty: sitk.Image,
    grey_levels: Sequence[float],
    bone_level: float | None,
    *,
    like: Path | None,
    progress: Progress,
) -> Callable[[Path], None]:
    """`like` is the DICOM that the volume came from, which knows where uneven slices lay."""
    from .io.dicom.placement import uneven_places
    from .io.models import write_models
    from .surfaces import make_surfaces
    from .volume_only.grey_levels import GreyLevels

    places = uneven_places(volume, like)
    surfaces = make_surfaces(
        volume,
        metal,
        uncertainty,
        grey=GreyLevels(*grey_levels),
        bone_level=bone_level,
        places=places,
        progress=progress,
    )
    return partial(write_models, surfaces)


def check_seg_output(seg: Path, volume: Path) -> None:
    """Refuse a segmentation that could not be written, before the work."""
    if seg.suffix.lower() != ".dcm":
        raise InputError(f"The segmentation {seg} must end in .dcm.")
    if is_image_file(volume):
        raise InputError(
            "A DICOM segmentation refers to DICOM images, so the output must be a folder or .dcm."
        )
    if volume.resolve() in seg.resolve().parents:
        raise InputError(f"The segmentation {seg} must lie beside the series' folder, not in it.")
    check_volume_output(seg)


def source_of(volume: sitk.Image) -> Path | None:
    """The DICOM file whose patient and study the volume belongs to."""
    source = volume.GetMetaData("cbctmar.source") if volume.HasMetaDataKey("cbctmar.source") else ""
    return Path(source) if source else None
