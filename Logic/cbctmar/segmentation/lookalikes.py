"""Shadows that look like metal's in one view, and that the other views show to be something else.

A sheet seen edge on, or a rod seen end on, casts a narrow, deep shadow because the rays stay in it for long.
The reconstruction tells how long. A shadow's depth over that length is the attenuation of what cast it,
however much coarse voxels dilute the thing itself.
"""

import numpy as np
from scipy import ndimage

from ..geometry import Geometry
from ..grid import Grid
from ..runtime.jit import kernel
from .margin import grown
from .shadows import RIM, Shadows
from .votes import Cells, evenly

ANATOMY = 2.5
"""Times water's attenuation. Neither bone nor plastic stands so far above its surroundings."""
EXPLAINED = 0.5
"""Long structures must give this share of a shadow's contrast."""
SHORT_MM, SHORT_VOXELS = 12.0, 4
"""What a ray crosses within this length may be a wire, blurred by the voxels or by motion."""
LOOKALIKE = 0.25
"""A shadow with this share explained is taken apart."""
RIM_MM, DEEP = 10.0, 1.5
"""The rim of a sheet's shadow is no longer than this, and has under so many times its mean contrast."""
POOLED_CELLS = 3
"""Contrasts are averaged over a square of this many cells, against noise."""
WIDEST_CELLS = 16
STILL_VIEWS = 9
NEAR_AXIS = 0.25
"""Within this share of the field's radius, a real thing's shadow may keep still too."""


class LongPaths:
    """Finds the shadows that long paths through anatomy or plastic account for."""

    def __init__(
        self, relative: np.ndarray, grid: Grid, geometry: Geometry, cells: Cells, water: float
    ) -> None:
        """`relative` is a reconstruction of the field of view on `grid`, over water's attenuation."""
        self._volume, self._grid = np.ascontiguousarray(relative, np.float32), grid
        self._geometry, self._cells, self._water = geometry, cells, water

    def explained(self, index: int, view: np.ndarray, mask: np.ndarray, asked: np.ndarray) -> np.ndarray:
        """Those of one view's cells `asked` in which they account for the shadows in `mask`."""
        geometry, voxel = self._geometry, self._grid.spacing[0]
        places = np.argwhere(asked)
        if not len(places):
            return asked
        pixels, sharp, blurred = _sections(view, mask, places, self._cells.block)
        rows, columns = np.moveaxis(pixels - (np.array(geometry.shape) - 1) / 2, -1, 0)[..., None]
        ends = geometry.detector[index] + rows * geometry.v[index] + columns * geometry.u[index]
        source, ends = ((points - self._grid.origin) / voxel for points in (geometry.source[index], ends))
        stride = round(max(SHORT_MM / voxel, SHORT_VOXELS) / 2)
        total, peak = _long_contrasts(self._volume, source, ends, stride)

        pooled = np.zeros((5, *asked.shape), np.float32)
        pooled[:, asked] = sharp, blurred, total * voxel * self._water, peak, np.ones(len(peak))
        pooled = ndimage.uniform_filter(pooled, (1, POOLED_CELLS, POOLED_CELLS))[:, asked]
        sharp, blurred, long, peak = pooled[:4] / pooled[4]
        explained = np.zeros_like(asked)
        explained[asked] = (blurred > 0) & (long > EXPLAINED * blurred) & (sharp * peak < ANATOMY * long)
        return explained

    def lookalikes(
        self, view: np.ndarray, shadows: Shadows, mask: np.ndarray, explained: np.ndarray
    ) -> np.ndarray:
        """The `shadows` of `mask` that are largely in `explained` cells, less any metal that crosses them.

        A reconstruction blurs the rim of a sheet, so what is left over is that, unless it is deep or long.
        """
        chosen = shadows.totals(self._cells.pixels(explained)) > LOOKALIKE * shadows.areas
        if not chosen.any():
            return np.zeros_like(mask)
        found, near = shadows.mask(chosen, mask.shape), self._cells.pixels(grown(explained, 1))
        rest = Shadows.of(found & ~near)
        if rest.count:
            far = ~grown(explained, 1 + round(RIM_MM / self._grid.spacing[0]))
            depths = np.zeros(mask.shape, np.float32)
            depths[shadows.box] = shadows.contrasts(view, mask)[shadows.labels]
            deep = rest.contrasts(view, mask) * rest.areas > DEEP * rest.totals(depths)
            found &= ~rest.mask(deep | (rest.totals(self._cells.pixels(far)) > 0), mask.shape)
        return found


class Fixtures:
    """Finds the shadows that stay on the same pixels in all views: dark corners and dead pixels."""

    def __init__(self, projections: np.ndarray, geometry: Geometry, cells: Cells, radius: float) -> None:
        self._always = projections[evenly(len(projections), STILL_VIEWS)].min(axis=0)
        """What a few views from all round have in common."""
        first = cells.geometry[:1]
        rows, columns = (np.arange(n) - (n - 1) / 2 for n in first.shape)
        rays = first.detector - first.source + rows[:, None, None] * first.v + columns[:, None] * first.u
        (x, y, _), (dx, dy, _) = first.source[0], np.moveaxis(rays, -1, 0)
        self._central = cells.pixels(np.abs(x * dy - y * dx) < NEAR_AXIS * radius * np.hypot(dx, dy))

    def among(self, shadows: Shadows, view: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Which of the `shadows` of a view's `mask` they are."""
        still = shadows.totals(self._central) == 0
        if still[1:].any():
            still &= shadows.contrasts(self._always, mask) > 0.5 * abs(shadows.contrasts(view, mask))
        return still


def blades(shadows: Shadows, shape: tuple[int, ...]) -> np.ndarray:
    """The shadows that run along most of one side of the detector, as a collimator's do."""
    found = np.zeros(shadows.count + 1, bool)
    for labels, span, size, length in zip(
        (shadows.labels, shadows.labels.T), shadows.box, shape, shape[::-1], strict=True
    ):
        for side in [labels[0]] * (span.start == 0) + [labels[-1]] * (span.stop >= size):
            found |= np.bincount(side, minlength=len(found)) > 0.6 * length
    return found


@kernel
def _sections(
    view: np.ndarray, mask: np.ndarray, cells: np.ndarray, block: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The shortest cut across the mask in each cell: its middle pixel and one beyond either end.

    Also the middle's contrast to those two, as it is and as blurred as a reconstruction on such cells.
    """
    rows, columns = mask.shape
    size = block.max()
    pixels, contrasts = np.zeros((len(cells), 3, 2), np.int64), np.zeros((2, len(cells)))
    for n in range(len(cells)):
        top, left = cells[n, 0] * block[0], cells[n, 1] * block[1]
        y, x, nearest = top, left, np.inf
        for i in range(top, min(top + block[0], rows)):
            for j in range(left, min(left + block[1], columns)):
                distance = abs(i - top - block[0] / 2) + abs(j - left - block[1] / 2)
                if mask[i, j] and distance < nearest:
                    y, x, nearest = i, j, distance
        shortest = np.inf
        for dy, dx in ((1, 0), (0, 1), (1, 1), (1, -1)):
            ahead = _run(mask, y, x, dy, dx, WIDEST_CELLS * size)
            behind = _run(mask, y, x, -dy, -dx, WIDEST_CELLS * size)
            length = (ahead + behind + 1) * np.hypot(dy, dx)
            if length < shortest:
                shortest, gap = length, max(RIM, round(1.5 * size / np.hypot(dy, dx)))
                for k, step in enumerate(((ahead - behind) // 2, ahead + gap, -behind - gap)):
                    pixels[n, k, 0], pixels[n, k, 1] = y + step * dy, x + step * dx
        for k in (1, 2):
            if not (0 <= pixels[n, k, 0] < rows and 0 <= pixels[n, k, 1] < columns):
                pixels[n, k] = pixels[n, 3 - k]
        for k, weight in enumerate((1.0, -0.5, -0.5)):
            y, x = min(max(pixels[n, k, 0], 0), rows - 1), min(max(pixels[n, k, 1], 0), columns - 1)
            contrasts[0, n] += weight * _mean_near(view, y, x, size // 4)
            contrasts[1, n] += weight * _mean_near(view, y, x, size)
    return pixels, contrasts[0], contrasts[1]


@kernel
def _run(mask: np.ndarray, y: int, x: int, dy: int, dx: int, most: int) -> int:
    """The steps from a pixel that stay on the mask. What the detector's edge cuts off goes on beyond it."""
    for steps in range(most):
        y, x = y + dy, x + dx
        if not (0 <= y < mask.shape[0] and 0 <= x < mask.shape[1]):
            break
        if not mask[y, x]:
            return steps
    return most


@kernel
def _mean_near(view: np.ndarray, y: int, x: int, reach: int) -> float:
    total, count = 0.0, 0
    for i in range(max(y - reach, 0), min(y + reach + 1, view.shape[0])):
        for j in range(max(x - reach, 0), min(x + reach + 1, view.shape[1])):
            total += view[i, j]
            count += 1
    return total / count


@kernel
def _long_contrasts(
    volume: np.ndarray, source: np.ndarray, ends: np.ndarray, stride: int
) -> tuple[np.ndarray, np.ndarray]:
    """The sum and the peak along each ray of its contrast to the two beside it. Lengths are in voxels.

    A median along the ray first takes out whatever is shorter than two strides. What runs right through
    the field counts for nothing, since it may be the streak of metal outside.
    """
    _, height, width = volume.shape
    count = max(height, width)
    x, y = (width - 1) / 2 - source[0], (height - 1) / 2 - source[1]
    first = np.hypot(x, y) - (count - 1) / 2
    totals, peaks = np.zeros(len(ends)), np.zeros(len(ends))
    profile = np.zeros(count + 4 * stride)
    for n in range(len(ends)):
        profile[:] = 0
        for k, weight in enumerate((1.0, -0.5, -0.5)):
            dx, dy, dz = ends[n, k, 0] - source[0], ends[n, k, 1] - source[1], ends[n, k, 2] - source[2]
            unit = 1 / np.sqrt(dx * dx + dy * dy + dz * dz)
            for step in range(count):
                t = (first + step) * unit
                value = _sample(volume, source[0] + t * dx, source[1] + t * dy, source[2] + t * dz)
                profile[step + 2 * stride] += weight * value
        dx, dy = ends[n, 0, 0] - source[0], ends[n, 0, 1] - source[1]
        middle = (x * dx + y * dy) / np.hypot(dx, dy)
        half = np.sqrt(max(count**2 / 4 - x * x - y * y + middle**2, 1.0))
        entering = leaving = 0.0
        for step in range(count):
            a, b, c = profile[step], profile[step + stride], profile[step + 2 * stride]
            d, e = profile[step + 3 * stride], profile[step + 4 * stride]
            low, high = max(min(a, b), min(d, e)), min(max(a, b), max(d, e))
            median = max(min(low, high), min(max(low, high), c))
            totals[n] += median
            peaks[n] = max(peaks[n], median)
            entering += median * (first + step < middle - 0.8 * half)
            leaving += median * (first + step > middle + 0.8 * half)
        if min(entering, leaving) > 0.04 * totals[n]:  # An even streak has a tenth at either end.
            totals[n] = 0
    return totals, peaks


@kernel
def _sample(volume: np.ndarray, x: float, y: float, z: float) -> float:
    """Linear interpolation, with 0 beside the volume and its last slices repeated above and below."""
    depth, height, width = volume.shape
    if not (0 <= x < width - 1 and 0 <= y < height - 1):
        return 0.0
    z = min(max(z, 0.0), depth - 1.0)
    i, j, below = int(y), int(x), int(z)
    value = 0.0
    for k, weight in ((below, below + 1 - z), (min(below + 1, depth - 1), z - below)):
        near = volume[k, i, j] + (x - j) * (volume[k, i, j + 1] - volume[k, i, j])
        far = volume[k, i + 1, j] + (x - j) * (volume[k, i + 1, j + 1] - volume[k, i + 1, j])
        value += weight * (near + (y - i) * (far - near))
    return value
