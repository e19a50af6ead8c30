"""The steps from a reconstructed volume to a corrected one, when the views are not at hand."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import SimpleITK as sitk
import torch

from ..errors import InputError
from ..images import voxels_of
from ..io.volumes import refuse_projections
from ..masks import mask_on
from ..methods import MethodOptions, make_projector
from ..networks.runtime import device_of, placed
from ..networks.weights import read_network, role_of
from ..reporting import NO_METAL, timed, warn
from ..result import Result
from ..runtime.limits import check_volume_size
from ..runtime.progress import Progress, renamed, silent
from .axis import scanner_axis
from .grey_levels import GreyLevels
from .reach import slices_in_reach
from .region import box_of, cropped
from .removal import remove_streaks
from .search import Unseen, bright_level, find_unseen, grade_voxels, mark_metal
from .slices import Slices

_SOFT_TISSUE = 1.2
"""Times water. No threshold for metal can lie below this."""


def correct_volume(
    image: sitk.Image,
    *,
    threshold: float | None = None,
    given_metal: sitk.Image | np.ndarray | None = None,
    region: Sequence[float] | None = None,
    backend: str | None = None,
    options: MethodOptions | None = None,
    progress: Progress = silent,
) -> Result:
    """Reduce the metal artifact in a reconstructed volume, keeping its grid, pixel type and grey scale.

    Either of two keywords replaces the search for metal. `given_metal` is its mask, as an image or as an
    array [z, y, x]. With `threshold`, in the volume's own values, every voxel from there up is metal. The
    metal keeps its values, and a volume with no metal comes back unchanged.

    `region` is a box in LPS mm: its centre (x, y, z) and then its three sides. The result is cropped to it.
    Metal outside it still casts streaks into it, so a given mask then replaces the search only inside.
    """
    _check(image, threshold, given_metal)
    networks = _networks(MethodOptions.of(options, backend))
    box = np.s_[:, :, :] if region is None else box_of(image, region)
    given = None if given_metal is None else mask_on(image, given_metal)
    result, mask, axis = _copy_of(image), _copy_of(image, blank=True), scanner_axis(image)
    arrays = sitk.GetArrayViewFromImage(image), voxels_of(result), voxels_of(mask)
    values, corrected, metal = (np.moveaxis(array, axis, 0) for array in arrays)
    spacing = list(image.GetSpacing()[::-1])
    spacing.insert(0, spacing.pop(axis))

    slices = Slices(values, spacing)
    grey = slices.grey
    report: dict[str, Any] = {
        "warnings": [],
        "handedness_known": "cbctmar.handedness_known" not in image.GetMetaDataKeys(),
        "grey_levels": {"air": grey.air, "water": grey.water, "hounsfield": grey == GreyLevels()},
        "backend": device_of(networks).type,
    }
    unseen = Unseen(np.empty((0, 3), int))
    with timed(report, "segment"):
        if threshold is not None:
            _mark_from(threshold, slices, metal)
        grades = grade_voxels(slices, networks.finder, renamed(progress, "Finding metal", 0, 0.7))
        if threshold is None and (given is None or region is not None):
            mark_metal(grades, metal)
            unseen = find_unseen(slices, networks.finder, metal, renamed(progress, "Finding metal", 0.7, 1))
            report |= {"threshold": bright_level(slices), "threshold_from": "grey levels"}
        else:
            report |= {"threshold": threshold, "threshold_from": "given"}
        if given is not None:
            arrays[2][box] = given[box]
    if region is not None:
        first, stop, _ = box[axis].indices(len(metal))
        reach = slices_in_reach(spacing[0])
        metal[: max(first - reach, 0)] = metal[stop + reach :] = 0
    voxels = int(np.count_nonzero(arrays[2][box]))
    outside = bool(len(unseen.corners)) or (region is not None and int(np.count_nonzero(metal)) > voxels)
    report |= {
        "metal_found": voxels > 0 or outside,
        "metal_mm3": round(voxels * math.prod(spacing), 1),
        "metal_outside": outside,
    }
    if report["metal_found"]:
        with timed(report, "inpaint"):
            step = renamed(progress, "Removing streaks")
            remove_streaks(slices, networks.estimator, metal, grades, unseen, corrected, step)
        result.SetMetaData("cbctmar.method", "MAR from the volume alone")
    else:
        warn(report, NO_METAL)
    if region is not None:
        result, image, mask = (cropped(each, box) for each in (result, image, mask))
    return Result(result, image, mask, None, report)


def _networks(options: MethodOptions) -> Any:
    """On a GPU if there is one, unless the backend is "cpu"."""
    if options.backend != "auto":
        make_projector(options.backend)  # refuses a backend that cannot run
    weights = options.inpainter_weights
    if weights and role_of(weights) == "volume cleaner":
        raise InputError(
            f"{weights} holds a volume cleaner, which correct-volume no longer has; leave the file out, or "
            "train new weights with `cbctmar train volume-only --start-from volume-only`."
        )
    networks, _ = read_network(weights or "volume-only", role="volume corrector")
    return placed(networks, torch.device("cpu") if options.backend == "cpu" else None).eval()


def _mark_from(threshold: float, slices: Slices, metal: np.ndarray) -> None:
    if slices.grey.in_water_units(threshold) < _SOFT_TISSUE:
        raise InputError(
            f"A metal threshold of {threshold:g} would take in the soft tissue, near {slices.grey.water:.0f}."
        )
    for z in np.flatnonzero(slices.tops >= threshold).tolist():
        metal[z] = (slices.values[z] >= threshold) & slices.known(z)


def _check(image: sitk.Image, threshold: float | None, given_metal: object) -> None:
    if image.GetDimension() != 3 or image.GetNumberOfComponentsPerPixel() != 1:
        raise InputError("A volume must have three dimensions and one value for each voxel.")
    if threshold is not None and not math.isfinite(threshold):
        raise InputError(f"The metal threshold must be a number, not {threshold}.")
    if threshold is not None and given_metal is not None:
        raise InputError("Give either a threshold for the metal or its mask, not both.")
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
