"""Closed surfaces of the bone and teeth and of the metal, to plan with or to print."""

import math
from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk
import trimesh
from scipy import ndimage
from skimage.measure import marching_cubes

from .boxes import bounding_box
from .errors import InputError
from .io.dicom.spacing import Place
from .io.image_files import index_to_lps
from .resampling import coarser
from .runtime.limits import check_memory
from .runtime.progress import Progress, silent
from .volume_only.axis import scanner_axis
from .volume_only.grey_levels import GreyLevels

BONE_HU = 250
"""Above muscle and its noise, and below all but the softest bone."""

_BELOW_HU, _ABOVE_HU = 600, 1200
"""Values count only this far from the bone's level, so that air and enamel do not drag a mean across it."""
_FINEST_MM = 0.35
"""Finer voxels are binned for the bone: they add noise and triangles, and little that can be printed."""
_NEIGHBOURS_MM, _DOUBTFUL_HU = 1.2, 300
"""A voxel that is this uncertain takes half its value from its more certain neighbours, about so far away."""
_CAUTION = 0.1
"""The level rises by this share of the uncertainty. An error makes a spike in soft tissue sooner than a hole
in dense bone. Three times as much begins to erase thin bone."""
_OFF_THE_LEVEL = 1e-3
"""Of a field's range. A voxel right on the level gives corners that merge when saved, and leave holes."""
_ROUNDING_VOXELS, _THINNEST = 0.7, 0.2
"""The metal's steps are blurred by this much, but each voxel stays this far on its own side of one half."""
_BYTES_A_VOXEL = 30
_STEP = "Making models"


def make_surfaces(
    volume: sitk.Image,
    metal: np.ndarray,
    uncertainty: sitk.Image,
    *,
    grey: GreyLevels | None = None,
    bone_level: float | None = None,
    places: Sequence[Place] = (),
    progress: Progress = silent,
) -> dict[str, trimesh.Trimesh]:
    """The surfaces "bone" and "metal" in LPS mm. Either may be empty.

    `metal` is a mask [z, y, x] on the volume's voxels, and `bone_level` is in the volume's own values, which
    are HU unless `grey` says otherwise. `places` says where the slices really lie, if the grid does not.
    """
    if uncertainty.GetSize() != volume.GetSize():
        raise InputError("The uncertainty belongs to another volume: their sizes differ.")
    progress(_STEP, 0)
    spacing = np.array(volume.GetSpacing()[::-1])
    steps = np.minimum(np.ceil(_FINEST_MM / spacing - 1e-6), metal.shape).astype(int)
    check_memory(_BYTES_A_VOXEL * metal.size / math.prod(steps), "choose a region of interest")
    values = sitk.GetArrayViewFromImage(volume)
    bone = _bone_field(
        _above_level(values, steps, grey or GreyLevels(), bone_level),
        coarser(sitk.GetArrayViewFromImage(uncertainty), steps),
        coarser(metal, steps) > 0,
        spacing * steps,
        scanner_axis(volume),
    )
    progress(_STEP, 0.5)
    surfaces = {"bone": _surface(bone, (steps - 1) / 2, steps, volume, places)}
    progress(_STEP, 0.9)
    box = bounding_box(metal, 2) or np.s_[:1, :1, :1]
    corner = np.array([side.start or 0 for side in box])
    surfaces["metal"] = _surface(_metal_field(metal[box] != 0), corner, np.ones(3), volume, places)
    progress(_STEP, 1)
    return surfaces


def _above_level(
    values: np.ndarray, steps: np.ndarray, grey: GreyLevels, bone_level: float | None
) -> np.ndarray:
    """The binned values in HU, less the bone's level."""
    hu_a_level = 1000 / (grey.water - grey.air)
    level = grey.water + BONE_HU / hu_a_level if bone_level is None else bone_level
    if not grey.water < level < math.inf:
        raise InputError(f"A bone level of {level:g} would take in the soft tissue, near {grey.water:.0f}.")
    above = (coarser(values, steps.tolist()) - np.float32(level)) * np.float32(hu_a_level)
    return np.minimum(np.fmax(above, -_BELOW_HU, out=above), _ABOVE_HU, out=above)  # NaN is no bone.


def _bone_field(
    above: np.ndarray, uncertainty: np.ndarray, metal: np.ndarray, spacing: np.ndarray, axis: int
) -> np.ndarray:
    """From -1 to 1, and positive in bone. Streaks are uncertain and thin, so neighbours outvote them."""
    trust = 1 / (1 + np.square(uncertainty / _DOUBTFUL_HU))
    if box := bounding_box(metal, 1):  # The metal's blur makes the next voxel in its slice look like bone.
        in_slice = ndimage.generate_binary_structure(3, 1).take([1], axis)
        trust[box][ndimage.binary_dilation(metal[box], in_slice)] = 1e-6
    sigma = _NEIGHBOURS_MM / spacing
    field = ndimage.gaussian_filter(above * trust, sigma)
    field /= ndimage.gaussian_filter(trust, sigma)
    field += trust * (above - field) - np.float32(_CAUTION) * uncertainty
    field[metal] = -_ABOVE_HU
    # A piece is kept if some voxel of it is bone even with half its uncertainty taken off.
    pieces, count = ndimage.label(field > 0)
    doubted = np.arange(count + 1) > 0
    doubted[pieces[above > uncertainty / 2]] = False
    field[doubted[pieces]] *= -1
    return np.clip(field / _ABOVE_HU, -1, 1, out=field)


def _metal_field(metal: np.ndarray) -> np.ndarray:
    """Positive in exactly the mask's voxels, so that no wire is lost and no gap is closed."""
    field = ndimage.gaussian_filter(metal.astype(np.float32), _ROUNDING_VOXELS) - 0.5
    return np.where(metal, np.maximum(field, _THINNEST), np.minimum(field, -_THINNEST))


def _surface(
    field: np.ndarray, corner: np.ndarray, steps: np.ndarray, volume: sitk.Image, places: Sequence[Place]
) -> trimesh.Trimesh:
    """Where a field is 0. Its voxel [0, 0, 0] is at the volume's `corner`, and the next are `steps` apart."""
    box = bounding_box(field > 0, 1)
    if box is None:
        return trimesh.Trimesh()
    padded = np.pad(field[box], 1, constant_values=-1)  # This closes what the volume's edge cuts.
    padded[np.abs(padded) < _OFF_THE_LEVEL] = -_OFF_THE_LEVEL
    vertices, faces = marching_cubes(padded, 0)[:2]
    ijk = ((vertices + [side.start - 1 for side in box]) * steps + corner)[:, ::-1]
    if places:
        planes = [place.plane for place in places]
        shifts = np.array([np.subtract(place.at, (0, 0, place.plane)) for place in places])
        ijk = ijk + np.transpose([np.interp(ijk[:, 2], planes, shift) for shift in shifts.T])
    to_lps = index_to_lps(volume)
    faces = faces if np.linalg.det(to_lps) > 0 else faces[:, ::-1]  # Each is to face outwards.
    return trimesh.Trimesh(ijk @ to_lps[:3, :3].T + to_lps[:3, 3], faces, process=False)
