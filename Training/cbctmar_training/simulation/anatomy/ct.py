"""Anatomy from CT volumes: a random piece, sharpened, with a natural outline where the volume cut it."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

from cbctmar.errors import InputError
from cbctmar.grid import Grid
from cbctmar.io.dicom.sniff import is_dicom
from cbctmar.io.image_files import is_image_file
from cbctmar.io.volumes import read_volume
from cbctmar.runtime.jit import kernel

from .canvas import grid_around, regrid, resample

_BULGE_MM = 14.0
"""How far a limb that the volume cuts is continued."""


@dataclass(frozen=True, eq=False)
class Ct:
    """int16 HU [z, y, x] in LPS order, the (x, y, z) spacing in mm, and some points in bone, in mm."""

    hu: np.ndarray
    spacing: np.ndarray
    bone: np.ndarray


def find_ct(folder: Path | str) -> list[Path]:
    """The volume files and DICOM series in a folder and below it, sorted."""
    folder = Path(folder)
    if not folder.is_dir():
        raise InputError(f"There is no folder of CT volumes at {folder}.")
    files = [path for path in folder.rglob("*") if path.is_file() and not path.name.startswith(".")]
    volumes = {path for path in files if is_image_file(path)}
    series: set[Path] = set()
    for path in set(files) - volumes:
        if path.parent not in series and path.name.upper() != "DICOMDIR" and is_dicom(path):
            series.add(path.parent)
    if not volumes | series:
        raise InputError(f"The folder {folder} holds no CT volume (NIfTI, NRRD, MHA or DICOM).")
    return sorted(volumes | series)


def read_ct(path: Path | str) -> Ct:
    """A CT volume, checked to be in HU. The last few are kept in memory."""
    path = Path(path)
    return _read_ct(path, path.stat().st_mtime_ns if path.exists() else 0)


@lru_cache(maxsize=20)
def _read_ct(path: Path, modified: int) -> Ct:
    image = sitk.DICOMOrient(read_volume(path), "LPS")
    return as_ct(sitk.GetArrayViewFromImage(image), np.array(image.GetSpacing()), path)


def as_ct(values: np.ndarray, spacing: np.ndarray, path: Path) -> Ct:
    """An array [z, y, x] that came from `path`, checked to be in HU."""
    if min(values.shape) < 4:
        raise InputError(
            f"{path.name} is too thin to be a CT volume: it is {min(values.shape)} voxels across."
        )
    some = values[:, ::2, ::2]
    tissue = some[some > -400]
    # A crop may hold no air, but then it holds fat, which is below zero.
    if not (tissue.size and some.min() < -60 and -200 < np.median(tissue) < 350 and tissue.max() > 30):
        raise InputError(
            f"{path.name} is not in HU, with air near -1000 and soft tissue near 0: its values run from "
            f"{some.min():g} to {some.max():g} with a median of {np.median(some):g}."
        )
    # Finer volumes are thinned, since twenty of them stay in memory.
    steps = np.maximum(0.7 // spacing, 1).astype(int)
    values = values[:: steps[2], :: steps[1], :: steps[0]]
    hu = np.clip(np.nan_to_num(values, nan=-1000), -1000, 3000).astype(np.int16)
    some = hu[::2, ::2, ::2]
    in_flesh = ndimage.minimum_filter(some, (1, 5, 5)) > -300
    bone = np.argwhere((some > 200) & in_flesh)
    bone = bone if len(bone) else np.argwhere(some >= min(some.max(), -400))
    return Ct(hu, spacing * steps, bone[:: len(bone) // 5000 + 1, ::-1] * 2 * spacing * steps)


def ct_anatomy(
    rng: np.random.Generator,
    ct: Ct,
    grid: Grid,
    *,
    margin_mm: float = 2.0,
    level: float | None = None,
    cortex_hu: float | None = None,
) -> np.ndarray:
    """A piece around a bone, turned, mirrored and scaled at random, ending `margin_mm` inside the grid.

    `level` picks the slice at the grid's centre, from 0 (the lowest) to 1.
    """
    size_mm = (np.array(ct.hu.shape[::-1]) - 1) * ct.spacing
    half = np.multiply(grid.size, grid.spacing) / 2
    focus = rng.choice(ct.bone).copy()
    if level is not None:
        focus[2] = level * size_mm[2]
    away = np.abs(ct.bone[:, 2] - focus[2])
    bone = rng.choice(ct.bone[away <= away.min() + 5])
    focus[:2] = bone[:2] + _towards_flesh(ct, bone, reach=half[:2], most=0.45 * half[:2].min())
    angles = [rng.uniform(0, 360), *rng.normal(0, 5, 2)]
    turn = Rotation.from_euler("zxy", angles, degrees=True).as_matrix() * [rng.choice([-1, 1]), 1, 1]
    turn *= rng.uniform(0.92, 1.15)
    to_ct = np.column_stack([turn, focus - turn @ grid.center])

    reach = np.abs(turn) @ half + 4
    piece, first, spacing = _sharpened_piece(ct, focus - reach, focus + reach, rng.uniform(0.7, 1.5))
    to_index = (to_ct - np.column_stack([np.zeros((3, 3)), first])) / spacing[:, None]
    coarse = grid_around(grid, 2.5)
    skin = _outline(resample(piece, to_index, coarse), coarse, to_ct, size_mm, half - margin_mm)
    hu = resample(piece, to_index, grid)
    tone = _tone_curve(rng, cortex_hu or rng.uniform(1300, 1900))
    _finish(hu, regrid(skin, coarse, grid), tone, grid.spacing[0], rng.uniform(3, 8))
    return hu


def _towards_flesh(ct: Ct, point: np.ndarray, *, reach: np.ndarray, most: float) -> np.ndarray:
    """The step from a point towards the middle of the body around it, in its slice."""
    flesh = np.argwhere(ct.hu[round(point[2] / ct.spacing[2])] > -400)[:, ::-1] * ct.spacing[:2] - point[:2]
    near = flesh[np.linalg.norm(flesh, axis=1) < 1.2 * reach.max()]
    step = near.mean(axis=0) if len(near) else np.zeros(2)
    return step * min(1.0, most / (float(np.linalg.norm(step)) + 1e-6))


def _sharpened_piece(
    ct: Ct, low: np.ndarray, high: np.ndarray, strength: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The CT between two corners, mirrored beyond its faces; its first voxel's place; and its spacing."""
    counts = np.array(ct.hu.shape[::-1])
    beyond = np.array([_BULGE_MM + 6, _BULGE_MM + 6, np.inf]) / ct.spacing
    first = np.floor(np.maximum(low / ct.spacing, -beyond)).astype(int) - 1
    last = np.ceil(np.minimum(high / ct.spacing, counts + beyond)).astype(int) + 1
    piece = ct.hu
    for axis, start, stop, n in zip((0, 1, 2), first[::-1], last[::-1], ct.hu.shape, strict=True):
        piece = piece.take(n - 1 - np.abs(np.arange(start, stop + 1) % (2 * n - 2) - (n - 1)), axis=axis)
    piece = piece.astype(np.float32)

    # An unsharp mask on bone alone brings thin cortex back without ringing at the skin.
    bone = np.maximum(piece - 60, 0)
    blurred = ndimage.gaussian_filter(bone, np.array([1.1, 1.1, 1.6])[::-1] / ct.spacing[::-1], truncate=2.5)
    piece += np.maximum(np.float32(strength) * (bone - blurred), -bone)

    factor = max(round(ct.spacing[2] / 1.1), 1)
    slices = np.arange(len(piece))
    weights = CubicSpline(slices, np.eye(len(piece)))(np.arange(slices[-1] * factor + 1) / factor)
    piece = np.tensordot(weights.astype(np.float32), piece, axes=1) if factor > 1 else piece
    return piece, first * ct.spacing, ct.spacing / (1, 1, factor)


def _outline(
    hu: np.ndarray, grid: Grid, to_ct: np.ndarray, size_mm: np.ndarray, half: np.ndarray
) -> np.ndarray:
    """The depth in mm below a new skin, which rounds the body off where the CT or the grid ends."""
    x, y, z = grid.axes()
    across = [
        (row[0] * x + row[1] * y + row[2] * z + row[3]) - s / 2
        for row, s in zip(to_ct[:2], size_mm[:2], strict=True)
    ]
    radii = size_mm[:2] / 2 + _BULGE_MM
    in_ct = (
        1 - (np.abs(across[0] / radii[0]) ** 2.6 + np.abs(across[1] / radii[1]) ** 2.6) ** (1 / 2.6)
    ) * radii.min()
    in_grid = (1 - np.hypot((x - grid.center[0]) / half[0], (y - grid.center[1]) / half[1])) * half[:2].min()
    limit = np.minimum(in_ct, in_grid)
    sigma = 8.0
    body = np.clip(limit / grid.spacing[0] + 0.5, 0, 1) * np.clip(hu / 800 + 1.1, 0, 1)
    rounded = (ndimage.gaussian_filter(body, sigma / grid.spacing[0], truncate=2.5) - 0.5) * 2.5 * sigma
    return np.minimum(limit, rounded + 0.03 * np.maximum(limit, 0) ** 2)


def _tone_curve(rng: np.random.Generator, cortex_hu: float) -> np.ndarray:
    """New values for -1000 to 3000 HU: steep across the skin and across the edge of the cortex."""
    edge = rng.uniform(480, 680)
    old = [-1000, -930, -700, -350, -130, edge - 200, edge + 220, 1700, 2400, 3000]
    new = [-1000, -1000, -900, -180, -120, edge - 230, 0.75 * cortex_hu, cortex_hu, 1.05 * cortex_hu, 2800]
    old[5:5], new[5:5] = [150], [150]
    return np.interp(np.arange(-1000, 3001), old, new).astype(np.float32)


@kernel
def _finish(hu: np.ndarray, skin: np.ndarray, tone: np.ndarray, voxel: float, fat_mm: float) -> None:
    """Apply the tone curve, then cut at the new skin, with a layer of fat under it."""
    values, depths = hu.reshape(-1), skin.reshape(-1)
    for i in range(len(values)):
        value = tone[int(min(max(values[i] + 1000.5, 0), 4000))]
        if depths[i] < fat_mm + 2:
            value += min((fat_mm + 2 - depths[i]) / 2, 1) * (min(value, -90) - value)
            value = (value + 1000) * min(max(depths[i] / voxel + 0.5, 0), 1) - 1000
        values[i] = value
