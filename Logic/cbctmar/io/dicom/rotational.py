"""Projections from DICOM, with the geometry of the XA Positioner module (PS3.3, C.8.7.5)."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.pixels import apply_modality_lut

from ...errors import InputError
from ...geometry import Geometry
from ...runtime.limits import check_scan_size
from ...runtime.progress import Progress
from ..acquisition import Acquisition, Settings
from ..loading import common_shape, views_of
from ..scanners.orbits import about_z, as_displayed, rotation
from .files import (
    check_pixels,
    frame_count,
    frame_value,
    path_of,
    read_frames,
    read_tags,
    reading,
    rescale_of,
)
from .listing import File
from .series import views_among

_PIXEL_GROUP = "FramePixelDataPropertiesSequence"
_PATIENT_AXES = {
    "L": (1, 0, 0),
    "R": (-1, 0, 0),
    "P": (0, 1, 0),
    "A": (0, -1, 0),
    "H": (0, 0, 1),
    "F": (0, 0, -1),
}
_HIGHEST_LINE_INTEGRAL = 40


def open_run(path: Path, found: list[File]) -> Acquisition | None:
    """The run among these files of `path`, or None if none of them is a DICOM image."""
    images = [tags for tags in map(read_tags, found) if tags is not None]
    if not images:
        return None
    with reading(path):
        run = _one_run(path, images)
        first, files = run[0], [path_of(tags) for tags in run]
        shape = (
            sum(map(frame_count, run)),
            *common_shape(files, [(tags.Rows, tags.Columns) for tags in run]),
        )
        check_scan_size(shape)
        for tags in run:
            check_pixels(tags)
        settings, warnings = _stated_geometry(run, shape[1:])
        relationship = frame_value(first, 0, _PIXEL_GROUP, "PixelIntensityRelationship")
        logarithmic = relationship in ("LOG", "DISP") and _linearising(first, 0) is None
        inverted = frame_value(first, 0, _PIXEL_GROUP, "PixelIntensityRelationshipSign") == -1
        kv = float(first.get("KVP") or 0) or None

    def frames() -> Iterator[np.ndarray]:
        for tags in run:
            for frame, stored in enumerate(read_frames(tags)):
                with reading(path_of(tags)):
                    values = _real_values(stored, tags, frame, inverted=inverted and not logarithmic)
                yield values

    raw = views_of(
        files, shape, frames, settings.geometry.pixel if isinstance(settings.geometry, Geometry) else None
    )

    def load_logarithms(progress: Progress) -> np.ndarray:
        return _as_line_integrals(raw.load(progress))

    if logarithmic:
        processed = " and processed for display" if relationship == "DISP" else ""
        warnings += (f"The views are logarithmic{processed}, on an unknown scale, so HU are approximate.",)
    return Acquisition(
        format="DICOM XA",
        views=replace(raw, load=load_logarithms) if logarithmic else raw,
        # On an unknown scale the voltage says nothing of water, and the tissue's own peak has to.
        settings=replace(settings, values="line-integrals") if logarithmic else replace(settings, kv=kv),
        refine=True,
        needs_angles=True,
        handedness_known=settings.geometry is not None,
        source=str(files[0].resolve()),
        warnings=warnings,
    )


def _one_run(path: Path, images: list[Dataset]) -> list[Dataset]:
    if not (views := views_among(images)):
        raise InputError(f"{path} holds reconstructed slices, not projections; use 'cbctmar correct-volume'.")
    movies = [tags for tags in views if frame_count(tags) > 1]
    if len(movies) > 1:
        listed = "; ".join(f"{path_of(tags).name} ({frame_count(tags)} views)" for tags in movies[:10])
        raise InputError(f"{path} holds {len(movies)} runs, so name one file: {listed}.")
    if not movies and 1 < len({tags.get("SeriesInstanceUID") for tags in views}) < len(views):
        raise InputError(f"{path} holds views of several series; give each its own folder.")
    return movies or sorted(views, key=lambda tags: int(tags.get("InstanceNumber") or 0))


def _per_view(run: list[Dataset], group: str, *keywords: str) -> np.ndarray | None:
    """Every view's value of the first of these tags that they all state."""
    for keyword in keywords:
        values = [frame_value(tags, k, group, keyword) for tags in run for k in range(frame_count(tags))]
        if all(value is not None for value in values):
            return np.array(values, dtype=np.float64)
    return None


def _stated_geometry(run: list[Dataset], shape: tuple[int, int]) -> tuple[Settings, tuple[str, ...]]:
    """A whole geometry, or else the parts of one that the files state."""
    sod = _per_view(run, "XRayGeometrySequence", "DistanceSourceToIsocenter", "DistanceSourceToPatient")
    sdd = _per_view(run, "XRayGeometrySequence", "DistanceSourceToDetector")
    spacing = _per_view(run, _PIXEL_GROUP, "ImagerPixelSpacing")
    primary, secondary = (_angles(run, name) for name in ("Primary", "Secondary"))
    secondary = np.zeros(sum(map(frame_count, run))) if secondary is None else secondary
    if primary is not None and not (np.ptp(primary) or np.ptp(secondary)):
        primary = None
    pixel = None if spacing is None else (float(spacing[0, 1]), float(spacing[0, 0]))
    if sod is None or sdd is None or pixel is None or primary is None:
        parts = Settings(
            sod=None if sod is None else float(sod.mean()),
            sdd=None if sdd is None else float(sdd.mean()),
            pixel=pixel,
            angles=None if primary is None else primary + 180,
        )
        return parts, ()

    # The angles are the detector's: at zero it faces the chest, and the image is seen from there.
    ahead = as_displayed(Geometry.circle(sod=sod[0], sdd=sdd[0], pixel=1, shape=shape, angles_deg=180))
    right, down = _as_stored(ahead.u[0], ahead.v[0], run[0])
    u, v = (np.tile(step, (len(sod), 1)) for step in (pixel[0] * right, pixel[1] * down))
    geometry = Geometry(np.outer(sod, (0, 1, 0)), np.outer(sod - sdd, (0, 1, 0)), u, v, shape)
    geometry = geometry.moved(rotation((0, 0, 1), primary) @ rotation((1, 0, 0), -secondary))
    geometry = _as_labelled(geometry, run)
    geometry, warnings = about_z(geometry) if np.ptp(secondary) > np.ptp(primary) else (geometry, ())
    return Settings(geometry=geometry), warnings


def _angles(run: list[Dataset], name: str) -> np.ndarray | None:
    """The primary or secondary angle of each view."""
    angles = _per_view(run, "PositionerPositionSequence", f"Positioner{name}Angle")
    increments = run[0].get(f"Positioner{name}AngleIncrement")
    if len(run) > 1 or increments is None:
        return angles
    offsets, count = np.array(increments, dtype=np.float64, ndmin=1), frame_count(run[0])
    start = 0.0 if angles is None else angles[0]
    if len(offsets) == 1:
        return start + offsets * np.arange(count)
    if len(offsets) != count:
        raise InputError(f"{path_of(run[0]).name} states {len(offsets)} angles for {count} views.")
    # The standard's values are offsets from the first angle. Two departures from it cannot be mistaken:
    # steps from view to view, which as offsets would not turn at all, and the angles themselves.
    if (
        np.ptp(offsets) < 10
        and abs(offsets.sum()) > 90
        and np.ptp(offsets[1:]) < 2 * abs(offsets.mean())
        and name == "Primary"
    ):
        return start + np.cumsum(offsets) - offsets[0]
    return offsets if abs(offsets[0] - start) < 0.01 else start + offsets


def _as_stored(right: np.ndarray, down: np.ndarray, tags: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The steps along a stored row and down a column: the image was turned clockwise, and then flipped."""
    turn = float(frame_value(tags, 0, "FieldOfViewSequence", "FieldOfViewRotation") or 0)
    for _ in range(round(turn / 90) % 4):
        right, down = -down, right
    flipped = frame_value(tags, 0, "FieldOfViewSequence", "FieldOfViewHorizontalFlip") == "YES"
    return -right if flipped else right, down


def _as_labelled(geometry: Geometry, run: list[Dataset]) -> Geometry:
    """The detector laid as Patient Orientation says that the first view's rows and columns run.

    It speaks of the patient and not of the panel, so it has the last word.
    """
    letters = frame_value(run[0], 0, "PatientOrientationInFrameSequence", "PatientOrientation")
    if not letters or len(letters) != 2 or isinstance(letters, str):
        return geometry
    row, column = (np.array(_PATIENT_AXES.get(label[:1], (0, 0, 0))) for label in letters)
    along, down = geometry.pixel
    u, v = geometry.u / along, geometry.v / down
    if abs(np.dot(v[0], row)) + abs(np.dot(u[0], column)) > 1.4:
        u, v = v, u
    u, v = (-step if np.dot(step[0], wanted) < -0.7 else step for step, wanted in ((u, row), (v, column)))
    return replace(geometry, u=u * along, v=v * down)


def _linearising(tags: Dataset, frame: int) -> Dataset | None:
    """The table that undoes the logarithm, as a Modality LUT: XA's own, or Enhanced XA's TO_LINEAR."""
    if "ModalityLUTSequence" in tags:
        return tags
    own, shared = tags.get("PerFrameFunctionalGroupsSequence"), tags.get("SharedFunctionalGroupsSequence")
    for group in (*(own or ())[frame : frame + 1], *(shared or ())[:1]):
        for table in group.get("PixelIntensityRelationshipLUTSequence") or ():
            if table.get("LUTFunction") == "TO_LINEAR":
                holder = Dataset()
                holder.file_meta, holder.ModalityLUTSequence = tags.file_meta, [table]
                return holder
    return None


def _real_values(stored: np.ndarray, tags: Dataset, frame: int, *, inverted: bool) -> np.ndarray:
    if (table := _linearising(tags, frame)) is not None:
        return apply_modality_lut(stored, table)
    slope, intercept = rescale_of(tags, frame)
    values = stored.astype(np.float32)
    return (2**tags.BitsStored - 1 - values if inverted else values) * slope + intercept


def _as_line_integrals(views: np.ndarray) -> np.ndarray:
    """Logarithms of either sign, shifted so that air is zero. The patient lies between the side edges."""
    sample = views[:: max(len(views) // 16, 1)]
    edge = max(views.shape[2] // 8, 1)
    sides = np.mean([sample[..., :edge], sample[..., -edge:]])
    if sample[..., edge:-edge].mean() < sides:
        np.negative(views, out=views)
    low, air_top, high = np.percentile(sample, [0.1, 5, 99])
    # Noise spreads the air's values, so its level is the middle of those near the lowest.
    air = float(np.median(sample[sample <= min(air_top, low + 0.05 * (high - low)) + 0.02 * (high - low)]))
    views -= air
    # Whole numbers are known for scaled, and are then brought to about their true size.
    return views.round(out=views) if high - air > _HIGHEST_LINE_INTEGRAL else views
