"""Projections from DICOM, with the geometry of the XA Positioner module (PS3.3, C.8.7.5)."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.pixels import apply_modality_lut

from ...errors import InputError
from ...geometry import Geometry
from ...limits import check_scan_size
from ...progress import Progress
from ..acquisition import Acquisition, Settings
from ..scanners.frames import common_shape, views_of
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
from .series import is_projection

_PIXEL_GROUP = "FramePixelDataPropertiesSequence"
_PATIENT_AXES = {
    "L": (1, 0, 0),
    "R": (-1, 0, 0),
    "P": (0, 1, 0),
    "A": (0, -1, 0),
    "H": (0, 0, 1),
    "F": (0, 0, -1),
}
_USUAL_THICKEST = 4.0  # The line integral through 20 cm of water.
_HIGHEST_LINE_INTEGRAL = 30


def open_run(path: Path, files: list[Path]) -> Acquisition | None:
    """The run among these files of `path`, or None if none of them is a DICOM image."""
    images = [tags for tags in map(read_tags, files) if tags is not None]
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
        logarithmic = relationship in ("LOG", "DISP") and "ModalityLUTSequence" not in first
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
    views = [tags for tags in images if is_projection(tags)]
    if not views:
        raise InputError(f"{path} holds reconstructed slices, not projections; use 'cbctmar correct-volume'.")
    movies = [tags for tags in views if frame_count(tags) > 1]
    if len(movies) > 1:
        listed = "; ".join(f"{path_of(tags).name} ({frame_count(tags)} views)" for tags in movies[:10])
        raise InputError(f"{path} holds {len(movies)} runs, so name one file: {listed}.")
    if not movies and len({tags.get("SeriesInstanceUID") for tags in views}) > 1:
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
    ahead = as_displayed(Geometry.circle(sod=sod[0], sdd=sdd[0], pixel=pixel, shape=shape, angles_deg=180))
    u, v = (np.repeat(step, len(sod), axis=0) for step in (ahead.u, ahead.v))
    geometry = Geometry(np.outer(sod, (0, 1, 0)), np.outer(sod - sdd, (0, 1, 0)), u, v, shape)
    geometry = geometry.moved(rotation((0, 0, 1), primary) @ rotation((1, 0, 0), -secondary))
    geometry = _as_labelled(geometry, run[0].get("PatientOrientation"))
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


def _as_labelled(geometry: Geometry, letters: list[str] | None) -> Geometry:
    """The detector flipped where Patient Orientation says that the first view's rows or columns run back."""
    if not letters or len(letters) != 2:
        return geometry
    u, v = (
        -step if step[0] @ _PATIENT_AXES.get(label[:1], (0, 0, 0)) < -0.7 * np.linalg.norm(step[0]) else step
        for step, label in zip((geometry.u, geometry.v), letters, strict=True)
    )
    return replace(geometry, u=u, v=v)


def _real_values(stored: np.ndarray, tags: Dataset, frame: int, *, inverted: bool) -> np.ndarray:
    if "ModalityLUTSequence" in tags:  # In XA it undoes the logarithm.
        return apply_modality_lut(stored, tags)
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
    if high - air > _HIGHEST_LINE_INTEGRAL:
        views *= _USUAL_THICKEST / (high - air)
    return views
