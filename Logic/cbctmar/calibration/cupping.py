"""Fitting the strengths of scatter and beam hardening to a scan, so that even tissue comes out even.

Only pairs of voxels that are far from edges and nearly alike count. A step from one tissue to another is
therefore no evidence, and what is fitted is the slow shading within each.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.optimize import lsq_linear

from ..runtime.progress import Progress, tracked
from .body import fit_ellipses, stretch_effects, stretch_spreads
from .miniature import MATTER, Miniature
from .scatter import Correction

# The unknowns are in units of their usual sizes: five strengths, then the stretches of a truncated body.
_USUAL = np.array([0.1, 0.04, 0.005, 0.02, 0.03])  # The first fields of a `Correction`, with no grid.
_MOST = 6
_STEP = 0.05  # For the derivatives.
_LARGEST_CHANGE = 0.7  # Of a line integral in one round: half of the signal.
# How many voxels apart the pairs lie in each round. Far ones can be told alike only once the worst is gone.
_DISTANCES = ((2, 4), (2, 4, 8), (4, 8, 16), (4, 8, 16, 28), (4, 8, 16, 28))
_TISSUE_RANGE = 0.3  # Soft tissue lies within this share of the commonest matter, however cupped.
_SMOOTHEST = 0.4  # The share of the soft tissue that counts as far from edges.
_SMOOTH = 0.03  # Shading alone may change so much over three voxels, so it is never taken for an edge.
_NARROWEST = 0.005  # The least spread within a tissue. With less, what is still shaded would not count.
_EDGE = 2  # Times the roughness of the roughest of those.
_CALM = 7  # Voxels, over which noise and fine anatomy average out and shading does not.
_FEWEST_VOXELS = 200
_AIR = 0.05  # A line integral that is air's, but for noise.
_PAIRS = 30_000
_PAIRS_THAT_COUNT = 500  # Tissue varies over many voxels, so more pairs say no more.
_ALIKE = 1.5  # Times the spread of the pairs within one tissue.
_EVENEST = 0.0015  # No tissue is more even than this.
# The correction fades in between these shadings. A fainter one cannot tell scatter from hardening, and the
# wrong one of the two does more harm behind metal than the shading does.
_FAINT, _PLAIN = 0.015, 0.025
_WORTH_A_COPY = 0.005  # A calibrated CT may miss water by as much.
_BY_CHANCE = 2  # Perfect views of anatomy show a shading of up to so many times its own unevenness.


class Cupping(NamedTuple):
    """The `correction` that fits, and the root mean square of the `shading` that it removes, over water."""

    correction: Correction
    shading: float


def fit_cupping(small: Miniature, water_beyond: float | None, progress: Progress) -> Cupping | None:
    """None if the views show none. `water_beyond` is water's attenuation if the scan is truncated."""
    strengths = np.zeros(len(_USUAL))
    # The outline is fitted once. One that followed the corrected views could ask for ever more correction.
    body = None if water_beyond is None else fit_ellipses(small, small.metal_free, water_beyond)
    plain = small.volume(small.metal_free, body)
    beyond = np.zeros((0, *plain.shape), np.float32)
    if body is not None:  # A wrong outline shades too, and must not pass for scatter.
        spreads = stretch_spreads(body).mean(axis=0).reshape(-1, 1, 1, 1)
        beyond = stretch_effects(small, small.metal_free, body, plain) * spreads
    unknowns = np.zeros(len(_USUAL) + len(beyond))
    for distances in tracked(_DISTANCES, "", progress):
        volume = small.volume(_balanced(small, strengths)[1], body) if strengths.any() else plain
        stretched = volume + np.tensordot(unknowns[len(_USUAL) :], beyond, 1)
        if np.count_nonzero(tissue := _soft_tissue(small, stretched)) < _FEWEST_VOXELS:
            return None
        stronger = (_balanced(small, strengths + _STEP * one)[1] for one in np.eye(len(_USUAL)))
        effects = [*((small.volume(other, body) - volume) / _STEP for other in stronger), *beyond]
        first, second = _pairs(stretched, tissue, distances)
        if len(first) < _FEWEST_VOXELS:
            return None
        level = _smoothed([stretched], tissue, 3)
        sharp, calm = (_smoothed(effects, tissue, size) / level for size in (3, _CALM))
        slopes = sharp[first] - sharp[second]
        steps = np.log(level[first, 0] / level[second, 0]) - slopes @ unknowns
        unknowns = _flattest(steps, slopes, calm[first] - calm[second], unknowns)
        strengths = _stepped(small, strengths, unknowns[: len(_USUAL)] - strengths)
        unknowns[: len(_USUAL)] = strengths
        shading = float((calm[:, : len(_USUAL)] @ strengths).std())
        if shading < _FAINT / 2 and distances != _DISTANCES[0]:
            return None

    # The correction fades in, so that two like scans are never treated very differently.
    level = _smoothed([stretched], tissue, _CALM)  # Noise is not unevenness.
    unevenness = max(float(np.median(np.abs(np.log(level[first] / level[second])))), _EVENEST)
    trust = float(np.clip(shading / unevenness - _BY_CHANCE, 0, 1))
    trust *= float(np.interp(shading, (_FAINT, _PLAIN), (0, 1)))
    if trust * shading < _WORTH_A_COPY:
        return None
    return Cupping(_balanced(small, trust * strengths)[0], trust * shading)


def _stepped(small: Miniature, strengths: np.ndarray, step: np.ndarray) -> np.ndarray:
    """The strengths after as much of `step` as changes the darkest rays by what its derivative promised.

    Scatter's effect grows faster than its strength, so the whole step may take away all of their signal.
    """
    now, soon = (
        small.without_metal(Correction(*(trial * _USUAL).tolist()).scatter_share(small.views, small.geometry))
        for trial in (strengths, strengths + _STEP * step)
    )
    promised = max(float(np.quantile((soon - now) / (1 - now), 0.99)) / _STEP, 1e-6)
    return strengths + step * -np.expm1(-min(promised, _LARGEST_CHANGE)) / promised


def _balanced(small: Miniature, strengths: np.ndarray) -> tuple[Correction, np.ndarray]:
    """The correction of these strengths, and its metal-free views.

    It keeps air at zero and the line integrals' sum as it was, so a given attenuation of water still holds.
    """
    correction = Correction(*(strengths * _USUAL).tolist())
    if (air := small.views < _AIR).mean() > 0.01:
        primary = replace(correction, hardening=0).applied(small.views, small.geometry)
        # An air level that was read from the views holds scatter. A flat field does not.
        offset = float(np.median(primary[air])) - max(float(np.median(small.views[air])), 0)
        correction = replace(correction, air=max(offset, 0))
    views = small.without_metal(correction.applied(small.views, small.geometry))
    scale = float(small.metal_free.sum() / views.sum())
    return replace(correction, scale=scale), views * np.float32(scale)


def _soft_tissue(small: Miniature, volume: np.ndarray) -> np.ndarray:
    """The voxels well inside the commonest matter."""
    matter = volume[small.inner & (volume > MATTER)]
    level = np.median(matter) if len(matter) else np.inf
    return ndimage.minimum_filter(np.abs(volume / level - 1) < _TISSUE_RANGE, 3) & small.inner


def _smoothed(volumes: list[np.ndarray], where: np.ndarray, size: int) -> np.ndarray:
    """[voxel, volume]: the voxels `where`, as means over their neighbours there."""
    count = ndimage.uniform_filter(where.astype(np.float32), size)[where]
    return np.stack([ndimage.uniform_filter(volume * where, size)[where] / count for volume in volumes], 1)


def _pairs(volume: np.ndarray, tissue: np.ndarray, distances: tuple[int, ...]) -> np.ndarray:
    """[2, pair] indices into `volume[tissue]`: smooth voxels so far apart, with no edge between them."""
    roughness = ndimage.morphological_gradient(volume, 3)
    limit = max(np.quantile(roughness[tissue], _SMOOTHEST), _SMOOTH * np.median(volume[tissue]))
    smooth, edge = tissue & (roughness <= limit), ~tissue | (roughness > _EDGE * limit)
    rng = np.random.default_rng(0)
    start = rng.choice(np.argwhere(smooth), _PAIRS).T
    way = rng.normal(size=start.shape)
    way *= rng.choice(distances, _PAIRS) / np.linalg.norm(way, axis=0)
    along = np.linspace(0, 1, max(distances) // 2 + 1)[:, None]
    path = np.ravel_multi_index(
        (start[:, None] + along * way[:, None]).round().astype(int), tissue.shape, mode="clip"
    )
    kept = smooth.ravel()[path[-1]] & ~edge.ravel()[path].any(axis=0) & (path[0] != path[-1])
    return (np.cumsum(tissue) - 1)[path[[0, -1]][:, kept]]


def _flattest(steps: np.ndarray, slopes: np.ndarray, calm: np.ndarray, unknowns: np.ndarray) -> np.ndarray:
    """The nearest unknowns that make most of `steps` + `slopes` @ unknowns vanish, by reweighted squares.

    A correction also raises noise and contrast, which must not count against it. So only the part of the
    steps that lies along `calm`, the slopes of the smoothed effects, is fitted: two-stage least squares.
    """
    lowest = np.where(np.arange(len(unknowns)) < len(_USUAL), 0, -_MOST)
    for _ in range(8):
        left = steps + slopes @ unknowns
        # From the lower quartile, since most pairs may be of unlike tissues. A normal's lies at 0.32.
        spread = max(np.quantile(np.abs(left), 0.25) / 0.32, _NARROWEST)
        roots = np.sqrt(_PAIRS_THAT_COUNT / len(left)) / (spread + left**2 / (_ALIKE**2 * spread))
        along = np.linalg.qr(calm * roots[:, None])[0].T * roots
        # The last rows keep each unknown near zero.
        matrix, wanted = (
            np.vstack([along @ slopes, np.eye(len(unknowns))]),
            np.append(-along @ steps, 0 * lowest),
        )
        unknowns = lsq_linear(matrix, wanted, (lowest, _MOST), "bvls").x.clip(lowest, _MOST)
    return unknowns
