"""The steps from a reconstructed volume to a corrected one, when the views are not at hand."""

import math
from typing import Any

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from .errors import InputError
from .images import voxels_of
from .inpainting.virtual_scan import repaired
from .io.volumes import refuse_projections
from .limits import check_memory, check_volume_size
from .methods import MethodOptions, make_projector
from .networks.metal_shape import CLIPPED
from .networks.slabs import run_in_slabs
from .networks.weights import load_network
from .preprocessing.grey_levels import GreyLevels, padding_of
from .progress import Progress, renamed, run_threaded, silent
from .reporting import NO_METAL, timed, warn
from .resampling import coarser, finer
from .result import Result
from .segmentation.bright_metal import bright_level, judge_bright

REACH_MM = 12.0
"""How far along the axis from the metal a cone beam's streaks are corrected. The rest is left as it is."""
_WIDEST = 560
_FINEST_MM = 0.24


def correct_volume(
    image: sitk.Image,
    *,
    threshold: float | None = None,
    backend: str | None = None,
    options: MethodOptions | None = None,
    progress: Progress = silent,
) -> Result:
    """Reduce the metal artifact in a reconstructed volume, keeping its grid, pixel type and grey scale.

    With `threshold`, in the volume's own values, every voxel from there up is taken for metal. A volume
    with no metal comes back unchanged.
    """
    options = MethodOptions.of(options, backend)
    _check(image, threshold)
    result, mask = _copy_of(image), _copy_of(image, blank=True)
    # Streaks lie across the scanner's axis, which is taken to be the grid's axis nearest to z.
    axis = 2 - int(np.abs(image.GetDirection()[6:]).argmax())
    volume, marks = (np.moveaxis(voxels_of(each), axis, 0) for each in (result, mask))
    spacing = list(image.GetSpacing()[::-1])
    spacing.insert(0, spacing.pop(axis))

    grey = GreyLevels.of(volume)
    level = (
        bright_level(volume, grey.in_water_units)
        if threshold is None
        else float(grey.in_water_units(threshold))
    )
    if level < 1.2:
        raise InputError(
            f"A metal threshold of {threshold:g} would take in the soft tissue, near {grey.water:.0f}."
        )
    report: dict[str, Any] = {
        "warnings": [],
        "handedness_known": "cbctmar.handedness_known" not in image.GetMetaDataKeys(),
        "grey_levels": {"air": grey.air, "water": grey.water, "hounsfield": grey == GreyLevels()},
        "threshold": float(grey.in_grey(level)),
        "threshold_from": "grey levels" if threshold is None else "given",
        "backend": make_projector(options.backend).name,
    }
    bright_slices = np.flatnonzero(np.fmax.reduce(volume, axis=(1, 2)) >= report["threshold"])
    if len(bright_slices):
        reach = math.ceil(REACH_MM / spacing[0])
        part = slice(max(bright_slices[0] - reach, 0), bright_slices[-1] + 1 + reach)
        _correct_slices(
            volume[part], marks[part], spacing, grey, level, threshold is None, options, report, progress
        )
    voxels = int(np.count_nonzero(marks))
    report |= {"metal_found": voxels > 0, "metal_mm3": round(voxels * math.prod(spacing), 1)}
    if voxels:
        result.SetMetaData("cbctmar.method", "MAR from the volume alone")
    else:
        warn(report, NO_METAL)
    return Result(result, image, mask, None, report)


def _correct_slices(
    volume: np.ndarray,
    marks: np.ndarray,
    spacing: list[float],
    grey: GreyLevels,
    level: float,
    judge: bool,
    options: MethodOptions,
    report: dict[str, Any],
    progress: Progress,
) -> None:
    """Correct `volume` in place, and mark its metal."""
    factors = _coarsening(volume.shape, spacing)
    step = factors[1]
    check_memory(
        9 * volume.size + 30 * volume.size // math.prod(factors), "crop the volume to the region of interest"
    )
    padding = padding_of(volume)
    attenuation = grey.in_water_units(volume)
    attenuation[padding] = 0
    with timed(report, "segment"):
        progress("Finding metal", 0.0)
        coarse = coarser(attenuation, factors)
        # In a coarser voxel, clipped metal is diluted by its neighbours.
        bright = coarse >= level if step == 1 else coarser(attenuation >= level, factors) >= 0.25
        metal = judge_bright(coarse, bright) if judge else bright
        progress("Finding metal", 1.0)
    if not metal.any():
        return
    with timed(report, "inpaint"):
        before = np.where(bright, np.float32(CLIPPED), np.clip(coarse, 0, CLIPPED))
        first, hidden = repaired(before, metal, (step * spacing[2], step * spacing[1]), options, progress)
        network = load_network(options.inpainter_weights or "volume-only", role="volume cleaner")
        change = run_in_slabs(network, [first, first, before, hidden], renamed(progress, "Removing streaks"))
        change -= coarser(np.clip(attenuation, 0, level), factors)
    with timed(report, "reinsert"):
        cells = [
            np.minimum(np.arange(n) // f, m - 1)
            for n, f, m in zip(volume.shape, factors, metal.shape, strict=True)
        ]
        fade = _fade(metal, factors[0], spacing[0])[cells[0]]

        def apply(z: int) -> None:
            is_bright = attenuation[z] >= level
            marks[z] = is_bright & metal[cells[0][z]][cells[1]][:, cells[2]]
            plane = (slice(z, z + 1), *(slice(0, side) for side in is_bright.shape))
            new = _changed(attenuation[z], finer(change, factors, plane)[0], fade[z], level)
            _store(volume[z], grey.in_grey(new), where=~(padding[z] | is_bright))

        run_threaded(apply, np.flatnonzero(fade).tolist())


def _coarsening(shape: tuple[int, ...], spacing: list[float]) -> tuple[int, int, int]:
    """The voxels to join along each axis, for a volume that the networks can take."""
    step = max(math.ceil(max(shape[1:]) / _WIDEST), math.ceil(_FINEST_MM / max(spacing[1:]) - 1e-6))
    step = min(step, max(min(shape[1:]) // 64, 1))
    return min(max(int(step * spacing[1] / spacing[0] + 0.1), 1), shape[0]), step, step


def _fade(metal: np.ndarray, joined: int, slice_mm: float) -> np.ndarray:
    """The share of the change for each slice of `metal`: all of it nearby, and none from `REACH_MM` on."""
    away = ndimage.distance_transform_edt(~metal.any(axis=(1, 2))) * joined * slice_mm
    return np.clip(2 - 2 * away / REACH_MM, 0, 1).astype(np.float32)


def _changed(old: np.ndarray, change: np.ndarray, share: float, level: float) -> np.ndarray:
    """A slice after a share of its change, which leads neither far below air nor above the metal's level."""
    target = np.clip(np.clip(old, 0, level) + change, np.minimum(old, 0).clip(min=-0.03), level)
    return old + share * (target - old)


def _store(plane: np.ndarray, values: np.ndarray, *, where: np.ndarray) -> None:
    """Write into a slice of any pixel type, without wrapping around."""
    if plane.dtype.kind in "iu":
        limits = np.iinfo(plane.dtype)
        values = np.clip(np.rint(values), limits.min, limits.max)
    np.copyto(plane, values, where=where, casting="unsafe")


def _check(image: sitk.Image, threshold: float | None) -> None:
    if image.GetDimension() != 3 or image.GetNumberOfComponentsPerPixel() != 1:
        raise InputError("A volume must have three dimensions and one value for each voxel.")
    if threshold is not None and not math.isfinite(threshold):
        raise InputError(f"The metal threshold must be a number, not {threshold}.")
    check_volume_size(image.GetSize())
    refuse_projections(image)


def _copy_of(image: sitk.Image, *, blank: bool = False) -> sitk.Image:
    """An image in the same place with the same notes, holding the same voxels or else 8-bit zeros."""
    copy = sitk.Image(image.GetSize(), sitk.sitkUInt8 if blank else image.GetPixelID())
    copy.CopyInformation(image)
    if not blank:
        voxels_of(copy)[...] = sitk.GetArrayViewFromImage(image)
    for key in image.GetMetaDataKeys():
        copy.SetMetaData(key, image.GetMetaData(key))
    return copy
