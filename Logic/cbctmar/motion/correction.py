"""Deciding whether the patient moved, and moving each view's geometry along."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import InputError
from ..reporting import timed
from ..runtime.progress import Progress, renamed, silent, tracked
from ..scan import Scan
from . import MOTIONS, NothingToFollow
from .model import Model
from .sketch import Sketch
from .track import Track, as_patient_motion, posed
from .views import FEWEST_ROWS, CoarseViews

logger = logging.getLogger(__name__)

_STEP = "Checking for motion"


@dataclass(frozen=True)
class _Pass:
    """A fit to `count` views that are binned to `across` pixels; see `Track.improve` and `pose_equations`."""

    across: int
    count: int
    steps: int
    momentum: float
    freedom: float
    strictness: float


# The coarse pass reaches far, and forgives misfit. The fine one has less error of its own, so it can give the
# poses more freedom, and whatever still misfits by then is not moving with the anatomy.
_COARSE = _Pass(across=48, count=110, steps=40, momentum=0.88, freedom=1, strictness=1)
_FINE = _Pass(across=104, count=130, steps=22, momentum=0.85, freedom=6, strictness=2)
_FIRST_LOOK = replace(_COARSE, steps=14)
_CHECK_ACROSS, _CHECK_COUNT = 96, 61  # Other pixels and mostly other views than the poses were fitted to.
_PARALLAX_STEPS = 10  # It costs two projections, and changes little from step to step.

# Falls in the log of the misfit. Still validation scans stay under 0.01, and most motions of 1 mm pass 0.02.
_WORTH_A_FIT, _CLEAR = 0.01, 0.02
_HARM = 2.0  # A rise counts double, so that a part that kept still is not blurred to sharpen one that moved.
_FEWEST_VIEWS = 30  # With fewer, a volume can be drawn to agree with wrong poses too.


def correct_motion(
    scan: Scan, motion: str = "auto", *, progress: Progress = silent, report: dict[str, Any] | None = None
) -> Scan:
    """The same views, with a geometry that follows the patient's rigid motion about the mean pose.

    "auto" takes a quick look first, and corrects only where the views then agree clearly better. "on" always
    makes the whole fit, and corrects wherever they agree better at all. Otherwise, and with "off", the scan
    itself comes back. A `report` gets the size of the motion under "motion".
    """
    if motion not in MOTIONS:
        raise InputError(f"There is no motion setting named {motion!r}; choose from {', '.join(MOTIONS)}.")
    report = {} if report is None else report
    report["motion"] = {"corrected": False, "largest_mm": 0.0, "largest_deg": 0.0}
    if motion == "off":
        return scan
    geometry = scan.usable_geometry()
    if len(geometry) < _FEWEST_VIEWS or min(geometry.shape) < FEWEST_ROWS:
        if motion == "auto":
            return scan
        raise InputError(
            f"Motion correction needs {_FEWEST_VIEWS} views of {FEWEST_ROWS} x {FEWEST_ROWS} pixels or more, "
            f"but the scan has {len(geometry)} of {geometry.shape[1]} x {geometry.shape[0]}."
        )
    with timed(report, "motion"):
        try:
            poses = _poses(scan, motion == "on", progress)
        except NothingToFollow:
            poses = None
    progress(_STEP, 1.0)
    if poses is None:
        level = logging.WARNING if motion == "on" else logging.INFO
        logger.log(level, "No motion was found that fits the views better, so none is corrected.")
        return scan
    shift, turn = as_patient_motion(poses)
    report["motion"] = {
        "corrected": True,
        "largest_mm": round(float(np.linalg.norm(shift, axis=1).max()), 2),
        "largest_deg": round(float(np.linalg.norm(turn, axis=1).max()), 2),
        "shift_mm": shift.round(3).tolist(),
        "turn_deg": turn.round(3).tolist(),
    }
    return replace(scan, geometry=posed(scan.require_geometry(), poses))


def _poses(scan: Scan, insist: bool, progress: Progress) -> np.ndarray | None:
    """The scanner's pose in each view, or None if the views agree as well without."""
    views = CoarseViews(scan, across=_COARSE.across, count=_COARSE.count)
    track = Track(len(scan.projections), most_views=_FINE.count, radius=views.coverage.radius)
    model = Model(views, views.geometry)
    still = model.misfit
    _fit(model, track, _FIRST_LOOK, renamed(progress, _STEP, 0, 0.1))
    if not insist and _gain(views, track.poses, still, _HARM) < _WORTH_A_FIT:
        return None
    _fit(model, track, _COARSE, renamed(progress, _STEP, 0.1, 0.3))

    views = CoarseViews(scan, across=_FINE.across, count=_FINE.count)
    track.restart()
    _fit(Model(views, track.next_geometry(views)), track, _FINE, renamed(progress, _STEP, 0.3, 0.9))

    views = CoarseViews(scan, across=_CHECK_ACROSS, count=_CHECK_COUNT)
    views = views.without(Sketch(views, posed(views.geometry, track.poses[views.numbers])).metal_trace())
    gain = _gain(views, track.poses, Model(views, views.geometry).misfit, 1 if insist else _HARM)
    return track.poses if gain > (0 if insist else _CLEAR) else None


def _fit(model: Model, track: Track, how: _Pass, progress: Progress) -> None:
    """Step the volume and the poses together."""
    for step in tracked(range(how.steps), _STEP, progress):
        equations = model.pose_equations(strictness=how.strictness, refresh=step % _PARALLAX_STEPS == 0)
        model.improve(how.momentum)
        track.improve(equations, model.views, momentum=how.momentum, freedom=how.freedom)
        model.compare(track.next_geometry(model.views))


def _gain(views: CoarseViews, poses: np.ndarray, still: np.ndarray, harm: float) -> float:
    """How far the poses bring the misfit below `still`, that of a new model without them.

    This model is new too, so that both have had as many steps. A mean of logarithms gives every part of the
    patient the same say, however dense it is, so metal cannot outvote the anatomy.
    """
    moved = Model(views, posed(views.geometry, poses[views.numbers])).misfit
    fall = np.log(still / moved)
    return float(np.mean(np.where(fall > 0, fall, harm * fall)))
