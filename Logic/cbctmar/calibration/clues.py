"""What views show of whether their values rise or fall with the attenuation. `cells` are thumbnails."""

import numpy as np

from .air import air_levels
from .blocks import despeckled, windows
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


def edge_level(cells: np.ndarray) -> int:
    """1 if the views' brightest level lines their edge, else -1 if their darkest does, else 0.

    The air is at an edge. Dark blades may be too, but they seldom hide all of it.
    """
    cells = despeckled(cells)
    low, high = np.percentile(cells, [1, 99])
    edge = (border(cells) - low) / max(high - low, 1e-30)
    return 1 if np.mean(edge > 0.9) > 0.1 else -int(np.mean(edge < 0.05) > 0.1)


def only_dark_is_level(cells: np.ndarray) -> bool:
    """Whether the darkest level lines the edge and is even, as air is, while the brightest is not."""
    smooth = despeckled(cells)
    low, high = np.percentile(smooth, [1, 99])
    level = (smooth - low) / max(high - low, 1e-30)
    even = windows(level, np.maximum) - windows(level, np.minimum) < 0.03
    dark = even & (level < 0.05)
    if edge_level(cells) >= 0 or not np.mean(even & (level > 0.9)) < 0.05 < dark.mean():
        return False
    # Blades let a few percent of the beam through, and with it a faint copy of the shadows.
    return bool(np.ptp(np.percentile(level[dark], [10, 90])) < 0.005)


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


def narrow_parts(cells: np.ndarray, *, bright_air: bool) -> float:
    """How much more narrow bright parts stand out than narrow dark ones, as a share of the views' range.

    Bones, implants, the walls of tubes and a collimator's blades are narrow. Bright air may be too, so it is
    left out where it is known: as `bright_air`, or by being perfectly even, as when clipped or simulated.
    """
    cells, radius = despeckled(cells), max(min(cells.shape[1:]) // 8, 1)

    def heights(images: np.ndarray) -> np.ndarray:
        return images - windows(windows(images, np.minimum, radius), np.maximum, radius)

    bright, dark = heights(cells), heights(-cells)
    air = cells >= cells.max() - 0.1 * np.ptp(cells) * bright_air
    if border(air).mean() > 0.1:
        bright[windows(air, np.maximum, radius)] = 0
    return float(np.percentile(bright, 98) - np.percentile(dark, 98)) / max(float(np.ptp(cells)), 1e-30)
