"""What views show of whether their values rise or fall with the attenuation. `cells` are thumbnails."""

import numpy as np

from .air import air_levels
from .blocks import despeckled, spread, windows
from .shade import shade


def border(cells: np.ndarray) -> np.ndarray:
    """The cells along the four edges of each view."""
    return np.concatenate([cells[:, 0], cells[:, -1], cells[:, :, 0], cells[:, :, -1]], axis=1)


def inside_blades(cells: np.ndarray) -> np.ndarray:
    """The cells within a collimator's blades, whose edges are straight, sharp and still."""
    mean = cells.mean(axis=0)
    spans = []
    for image in (mean, mean.T):
        steps, count = np.median(image[3:] - image[:-3], axis=1) / max(np.ptp(mean), 1e-30), len(image)
        inward = np.where(np.arange(len(steps)) < len(steps) / 2, steps, -steps)
        levels = np.median(image, axis=1)
        shaded = np.minimum(levels[3:], levels[:-3]) < 0.4 * np.maximum(levels[3:], levels[:-3])
        # Dark blades stop most of the beam, and bright ones span most of the range. A lesser step is the
        # outline of a still object.
        edges = np.flatnonzero((inward > 0.15) & shaded | (inward < -0.45))
        first, last = edges[edges + 3 < count / 3], edges[edges > 2 * count / 3]
        spans.append(slice(max(first + 3, default=0), min(last + 1, default=count)))
    return cells[:, *spans]


def shows_bright_air(cells: np.ndarray) -> bool:
    """Whether the brightest level is a plateau that reaches the edge of the lit part of the detector."""
    top = cells.max()
    lit = cells.max(axis=0) > 1e-3 * top
    inner = cells[:, lit.any(axis=1)][:, :, lit.any(axis=0)]
    inner = inner[:, 1:-1, 1:-1] if min(inner.shape[1:]) > 8 else inner
    return bool(
        inner.size and np.mean(border(inner) > 0.85 * top) > 0.03 and np.isfinite(air_levels(cells)).any()
    )


def shows_dark_air(cells: np.ndarray) -> bool:
    """Whether 0 is a plateau that reaches the edge of the part within any blades."""
    inside = inside_blades(cells)
    zero = np.abs(inside) <= 0.002 * np.percentile(cells, 99.8)
    return bool(np.mean(border(zero)) > 0.1 and not shows_bright_air(inside))


def bulge(image: np.ndarray) -> float:
    """How much higher the object's middle is than its rim, as a share of the image's range.

    Bodies are thickest in the middle, so this is positive for line integrals and negative for counts.
    The darkest and brightest plateaus are left out: either may be air, and the other a collimator.
    """
    low, high = np.percentile(image, [0.5, 99.5])
    level = (image - low) / max(high - low, 1e-30)
    inside = windows(level, np.minimum) > 0.04
    inside &= windows(level, np.maximum) < 0.96 if np.mean(level > 0.96) > 0.15 else True
    if inside.sum() < 12:  # Too small for a shape: the object is then what differs from the rest.
        return float(np.clip(1 - 2 * np.median(level), -0.4, 0.4))
    y, x = (index - index.mean() for index in np.nonzero(inside))
    x, y = x / max(np.abs(x).max(), 1), y / max(np.abs(y).max(), 1)
    terms = np.stack([x * x, y * y, x * y, x, y, np.ones_like(x)], axis=1)
    xx, yy, xy = np.linalg.lstsq(terms, level[inside], rcond=None)[0][:3]
    curvatures = np.linalg.eigvalsh([[xx, xy / 2], [xy / 2, yy]])
    return float(-curvatures[np.abs(curvatures).argmax()])


def relief(cells: np.ndarray, *, framed: bool) -> tuple[float, float]:
    """How far the views sink to a valley between their edges, and rise to a ridge, as shares of their range.

    An object with air on both sides makes a valley in counts, however dense it is. Blades or a hollow
    object make both. If the views may be `framed`, a dark frame is left out, and so is the dome of the
    lighting around a deep valley within it.
    """
    cells = despeckled(cells)
    frame = np.zeros(cells.shape[1:], bool)
    if framed:
        frame = shade(np.log(np.maximum(cells, max(1e-3 * float(cells.max()), 1e-30))).mean(axis=0))
    span = max(float(np.ptp(cells[:, ~frame])), 1e-30)

    def depth(images: np.ndarray) -> float:
        images = np.where(frame, images.min(), images)
        rims = [
            np.minimum(
                np.maximum.accumulate(images, axis),
                np.flip(np.maximum.accumulate(np.flip(images, axis), axis), axis),
            )
            for axis in (1, 2)
        ]
        return float(np.percentile((np.maximum(*rims) - images)[:, ~frame], 98)) / span

    valley = depth(cells)
    return valley, 0.0 if frame.any() and valley > 0.4 else depth(-cells)


def noise_favours_integrals(views: np.ndarray, *, scaled: bool) -> float:
    """How much better the noise fits line integrals than counts, as a log ratio. Without noise, 0.

    The noise of counts grows as a power of the value, and that of their logarithm exponentially.
    `scaled` line integrals may have any unit.
    """
    level, noise, plain = _noise_in_blocks(views)
    if len(level) < 100 or plain.mean() < 0.1 or (high := np.percentile(level, 99)) <= 0:
        return 0.0

    def misfit(shape: np.ndarray, rates: list[float]) -> float:
        left = np.log(noise[plain]) - np.outer(rates, shape[plain])
        return np.abs(left - np.median(left, axis=1, keepdims=True)).mean(axis=1).min() + 1e-6

    as_counts = misfit(np.log(np.maximum(level, 1e-3 * high)), [0.35, 0.5, 0.75, 1])
    as_integrals = misfit(level, list(np.geomspace(0.5, 6, 10) / high) if scaled else [0.3, 0.5, 0.7])
    return float(np.log(as_counts / as_integrals))


def noise_falls(views: np.ndarray) -> bool:
    """Whether the highest values are clearly the least noisy, as in counts that were inverted."""
    level, noise, _ = _noise_in_blocks(views)
    level, noise = level[noise > 3], noise[noise > 3]  # Rounding and clipping hide less noise than that.
    if len(level) < 100:
        return False
    low, high = np.percentile(level, [1, 99])
    darkest, brightest = level <= low + (high - low) / 4, level >= high - (high - low) / 4
    return bool(np.median(noise[brightest]) < 0.8 * np.median(noise[darkest]))


def _noise_in_blocks(views: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean and the noise of some small blocks, and whether they show nothing but noise."""
    side = 8
    rows, columns = (n // side for n in views.shape[1:])
    blocks = spread(views, 6)[:, : rows * side, : columns * side]
    blocks = blocks.reshape(len(blocks), rows, side, columns, side).swapaxes(2, 3)
    blocks = blocks[:, :: max(rows // 24, 1), :: max(columns // 24, 1)].reshape(-1, side, side)
    blocks = blocks[(np.isfinite(blocks) & (blocks != 0)).all(axis=(1, 2))]  # Clipping at 0 hides noise.
    noise = np.median(np.abs(np.diff(np.diff(blocks, 2, axis=1), 2, axis=2)).reshape(-1, 36), axis=1)
    return blocks.mean(axis=(1, 2)), noise, np.ptp(blocks, axis=(1, 2)) < 4 * noise
