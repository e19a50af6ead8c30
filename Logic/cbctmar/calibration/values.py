"""Telling counts, transmission, line integrals and pictures apart by their range and shape."""

import numpy as np

from ..errors import InputError
from .blocks import spread, thumbnails, windows
from .clues import (
    border,
    bulge,
    edge_level,
    inside_blades,
    narrow_parts,
    only_dark_is_level,
    relief,
    shows_bright_air,
)
from .noise import noise_curve

DIMMEST_AIR = 0.9
"""Transmission whose highest values are under this shows no air."""

_LARGEST_USUAL_INTEGRAL = 18
_LARGEST_TRANSMISSION = 1.3
_CLEAR_VOTE = 1


def is_in_hu(views: np.ndarray) -> bool:
    """Whether the values are those of a CT volume: some air or fat, and never many thousands below zero."""
    sample = _sample(views)
    tissue = np.mean(np.abs(sample) < 300) > 0.5 and np.mean(sample < -30) > 0.1
    air = np.mean((sample < -500) & (sample > -3100)) > 0.02 and np.median(sample) < 1000
    return bool((tissue or air) and np.mean(sample < -4100) < 0.5 and np.mean(sample > 8000) < 0.05)


def are_slices(views: np.ndarray) -> bool:
    """Whether these are a volume's slices: in HU, or in grey values that are dark around a bright object."""
    return len(views) > 1 and (is_in_hu(views) or (_is_large(views) and _is_bright_on_dark(_cells(views))))


def is_wrapped(views: np.ndarray) -> bool:
    """Whether unsigned 16-bit counts were saved as signed, so that the brightest turned negative."""
    sample = _sample(views)
    if sample.min() > -16_384 or not is_whole(views):
        return False
    return bool(np.abs(np.diff(sample % 65_536)).sum() < 0.7 * np.abs(np.diff(sample)).sum())


def is_whole(views: np.ndarray) -> bool:
    """Whether the values are integers, as a detector gives them."""
    sample = _sample(views)
    return bool(np.array_equal(sample, sample.round()) and sample.max() > 1)


def is_scaled(views: np.ndarray) -> bool:
    """Whether line integrals were multiplied up to be stored as integers."""
    return is_whole(views) and bool(_sample(views).max() > 2 * _LARGEST_USUAL_INTEGRAL)


def kind_of(views: np.ndarray, *, is_scan: bool, warnings: list[str]) -> str:
    """One of "counts", "transmission", "line-integrals" and, unless the views have a geometry, "display"."""
    sample, cells = _sample(views), _cells(views)
    low, high = np.percentile(cells, [0.2, 99.8])
    if low < -0.5 and high < -4 * low and np.mean(cells < 0.2 * low) > 0.2:
        raise InputError(
            "The views are far below zero: if they are log(I / I0), change their sign; "
            "if they are counts, give their zero level as --dark."
        )
    if low == high:
        return "line-integrals" if high < 1 else "counts"

    if _is_large(views) and not is_scan:
        if len(views) == 1 or sample.max() <= 255:
            return "display" if np.mean([_is_display(view) for view in spread(views, 5)]) > 0.5 else "counts"
        return "display" if _is_bright_on_dark(cells) else "counts"
    if _is_large(views):
        refuse_bright_object(views)
        return "counts"
    vote = _vote_for_integrals(views) + _vote_of_range(views)
    # Line integrals are commoner than counts of their size, so they need less to be believed.
    rival, doubt = ("counts", (-2, -0.5)) if high > _LARGEST_TRANSMISSION else ("transmission", (-1, 1))
    either = f"Values from {low:.2g} to {high:.2g} could be {rival} or line integrals"
    if doubt[0] < vote < doubt[1] and len(views) > 1:
        raise InputError(f"{either}: say which with --values.")
    if vote < np.mean(doubt):
        dim_air = high < DIMMEST_AIR and (shows_bright_air(cells) or shows_bright_air(inside_blades(cells)))
        return "counts" if dim_air else rival
    if vote < _CLEAR_VOTE:
        warnings.append(f"{either}, and were taken for the latter: if that is wrong, give --values.")
    return "line-integrals"


def refuse_bright_object(views: np.ndarray, *, has_fields: bool = False) -> None:
    """Refuse what should be counts unless its values clearly fall with the attenuation.

    Flat or dark fields speak for counts, so with them the values must clearly rise.
    """
    vote = _vote_for_integrals(views)
    if vote > _CLEAR_VOTE:
        problem = "The object is bright in these images, which are neither counts nor plain line integrals"
    elif vote > -_CLEAR_VOTE and not has_fields:
        problem = "The views do not show whether the object is dark in them, as it is in counts, or bright"
    else:
        return
    raise InputError(
        f"{problem}. If they are inverted counts, subtract them from their white level. Otherwise give "
        "--values line-integrals if they are scaled to integers, or --values counts, or use "
        "'cbctmar correct-volume' if they are slices of a volume."
    )


def _vote_for_integrals(views: np.ndarray) -> float:
    """Above 0 if the values rise with the attenuation, and below 0 if they fall.

    No clue settles it alone. The weights make a log likelihood ratio, and were fitted on simulated scans of
    solid and hollow objects, with and without air, blades, uneven lighting and noise.
    """
    cells, noise = _cells(views), noise_curve(views, whole=is_whole(views))
    valley, ridge = relief(cells, framed=_is_large(views))
    # Moving anatomy passes for a little noise, which bends the line of counts slightly.
    law = noise.favours_integrals()
    # If the brightest level were blades and not air, its noise would be the least, or far the most.
    bright_air = noise.rise() > 0.2 and law < 2 and noise.levels[-1] > 0.85 * np.percentile(cells, 99)
    vote = float(
        1.4 * np.clip(law - np.clip(law, 0, 1), -3, 3)
        + 3.5 * np.clip(-noise.rise(), 0, 1.5)
        - 2 * noise.is_proportional()
        + 5 * narrow_parts(cells, bright_air=bool(bright_air))
        + 1.7 * (ridge - valley)
        + 1.8 * np.clip(bulge(inside_blades(cells).mean(axis=0)), -0.8, 0.8)
        - edge_level(cells)
    )
    # A tube in dark air has the shape of a solid body between blades, so only noise can prove such counts.
    return max(vote, 0.0) if law > -1 and _is_large(views) and only_dark_is_level(cells) else vote


def _vote_of_range(views: np.ndarray) -> float:
    """What small values add to that: noise takes only line integrals below 0, and air transmits 1."""
    cells = _cells(views)
    return float(
        3.5 * (np.mean(_sample(views) < 0) > 0.002)
        - 3 * (0.93 < cells.max() < 1.12 and edge_level(cells) >= 0)
        - 0.5 * (np.percentile(cells, 99.8) <= _LARGEST_TRANSMISSION)
    )


def _sample(views: np.ndarray) -> np.ndarray:
    rows, columns = (max(n // 64, 1) for n in views.shape[1:])
    sample = spread(views, 12)[:, ::rows, ::columns]
    sample = sample[np.isfinite(sample)]
    if not sample.size:
        raise InputError("The views hold no finite values.")
    return sample


def _cells(views: np.ndarray) -> np.ndarray:
    cells = thumbnails(spread(views, 12))
    return np.where(np.isfinite(cells), cells, np.median(_sample(views)))


def _is_large(views: np.ndarray) -> bool:
    return is_whole(views) or bool(np.percentile(_sample(views), 90) > _LARGEST_USUAL_INTEGRAL)


def _is_bright_on_dark(cells: np.ndarray) -> bool:
    low, high = np.percentile(cells, [0.2, 99.8])
    on_dark = np.mean(border(cells) < low + 0.01 * (high - low)) > 0.15 and low < 0.25 * high
    return bool(on_dark and bulge(cells.mean(axis=0)) > 0.2 and not shows_bright_air(cells))


def _is_display(image: np.ndarray) -> bool:
    """Whether bone is bright in one image. A picture is taken to be so unless its background is white."""
    cells, sample = _cells(image[None])[0], _sample(image[None])
    low, high = np.percentile(cells, [2, 98])
    level = (cells - low) / max(high - low, 1e-30)
    even = windows(level, np.maximum) - windows(level, np.minimum) < 0.04
    dark_background = np.mean(even & (level < 0.25)) - np.mean(even & (level > 0.75))
    dome = bulge(cells)
    is_picture = len(np.unique(sample)) <= 256 and (sample.max() <= 255 or sample.max() > 2000)
    if is_picture or np.mean(sample == 0) > 0.1:
        return bool(dark_background > -0.1 and (dark_background > 0.03 or dome > -0.4))
    return bool(dome > 0.1 and dark_background > -0.1)
