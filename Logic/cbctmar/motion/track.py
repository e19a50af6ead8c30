"""The poses over time, as a sum of simple movements: a drift, jerks and waves.

The views show slow motion only faintly, and motion along the beam hardly at all. So a pose that is free in
each view follows the model's own errors. Here every movement starts out stiff, and is freed in proportion
to the square of the size that the views give it. Those that happened end up unhindered, and the rest small.
"""

import numpy as np
from scipy import linalg
from scipy.spatial.transform import Rotation

from ..geometry import Geometry
from . import NothingToFollow
from .views import CoarseViews

# A movement's variance is `least + gain * (size / voxel) ** 2`, in units where all the views together have a
# precision of about 1. These pairs of least and gain were set on the validation limbs, jaws and spine.
_DRIFT, _BEND, _WAVE, _JERK = (10, 1e5), (1, 1e4), (0.5, 3e4), (0.3, 5e4)
_FREEST = 2e4  # Without this limit, a movement that the views cannot see may grow without end.

_JERK_WIDTHS = 2.0 ** -np.arange(4, 9)  # As shares of the scan, from a slow turn of the head to a twitch.
_USUAL_WIDTH = 1 / 64  # A slower jerk shows less, so it is stiffer.
_FASTEST_WAVE = 0.8  # Half cycles for each view in use; 1 is the most that views can sample.

_LEVER = 0.6  # A turn is counted by how far it moves a point at this share of the field's radius.
_FARTHEST = 0.25  # Of the field's radius. Poses that stray further have lost the patient.
_CAUTION = 2.0  # The volume steps towards the same residual, so the poses take half of it.
_DAMPING, _LEAST_SPREAD = 1e-4, 1e-3  # They keep the equations solvable where the views or shapes give none.


class Track:
    """A pose for each of `count` views, with a mean of zero: the scanner's, as the patient sees it.

    No view changes if the scanner and the volume are shifted, turned or enlarged together. So the fit has
    seven more unknowns, its `frame`, which are free and are left out of the poses. The track can then take
    its simplest form at once, where it would otherwise have to drag the volume along.
    """

    def __init__(self, count: int, *, most_views: int, radius: float) -> None:
        time = (np.arange(count)[:, None] + 0.5) / count
        halves = np.tile(np.arange(1, _FASTEST_WAVE * min(count, most_views)), 2)
        phases = np.repeat([0, np.pi / 2], len(halves) // 2)
        smooth = np.hstack([time, (time - 0.5) ** 2, np.sin(np.pi * halves * time + phases)])
        starts, widths = np.array([(at, w) for w in _JERK_WIDTHS for at in np.arange(w, 1, w)]).T
        shapes = np.hstack([smooth / smooth.std(axis=0), np.tanh((time - starts) / widths)])
        self._shapes = shapes - shapes.mean(axis=0)
        self._halves = np.concatenate([[0, 0], halves, 0 * widths])
        jerks = np.outer(np.sqrt(_USUAL_WIDTH / widths), _JERK)
        self._least, self._gain = np.vstack([_DRIFT, _BEND, np.tile(_WAVE, (len(halves), 1)), jerks]).T
        self._units = np.repeat([1, _LEVER * radius], 3)
        self._sizes = np.zeros((shapes.shape[1], 6))
        self.restart()

    def restart(self) -> None:
        """Drop the momentum and the frame, for a new volume."""
        self._sizes_ahead = self._sizes
        self._frame = self._frame_ahead = np.zeros(7)

    @property
    def poses(self) -> np.ndarray:
        """(views, 6): a shift in mm, and a rotation vector in radians about the origin."""
        return self._shapes @ self._sizes / self._units

    def next_geometry(self, views: CoarseViews) -> Geometry:
        """Where to compare the views next: at the poses, carried on by their momentum."""
        return posed(views.geometry, self._ahead(views) / self._units)

    def improve(self, equations: np.ndarray, views: CoarseViews, *, momentum: float, freedom: float) -> None:
        """Take one step, given the `pose_equations` at `next_geometry`. `freedom` loosens every movement."""
        count, shapes = len(equations), self._shapes[views.numbers]
        curvature, pull = equations[:, :6, :6] / np.outer(self._units, self._units), equations[:, :6, 6]
        scale = count * np.median(np.trace(curvature, axis1=1, axis2=2))
        curvature = curvature * (_CAUTION / scale) + _DAMPING / count * np.eye(6)
        pull = pull / (self._units * scale) + np.einsum("vij,vj->vi", curvature, self._ahead(views))

        variance = freedom * self._least + self._gain * (self._sizes**2).sum(axis=1) / views.voxel[0] ** 2
        variance /= 1 + variance / _FREEST
        variance[self._halves > _FASTEST_WAVE * count] = 0
        stiffness = np.linalg.inv((shapes * variance) @ shapes.T + _LEAST_SPREAD * np.eye(count))
        poses, frame = _solve(curvature, pull, stiffness, _frame_poses(views))

        sizes = variance[:, None] * (shapes.T @ (stiffness @ poses))
        self._sizes, self._sizes_ahead = sizes, sizes + momentum * (sizes - self._sizes)
        self._frame, self._frame_ahead = frame, frame + momentum * (frame - self._frame)
        if not np.abs(self._ahead(views)).max() < _FARTHEST * views.coverage.radius:
            raise NothingToFollow

    def _ahead(self, views: CoarseViews) -> np.ndarray:
        """The poses in their frame. Its size is held, since blur would shrink the volume step by step."""
        poses = self._shapes[views.numbers] @ self._sizes_ahead + self._frame_ahead[:6]
        outward = _frame_poses(views)[:, :, 6]
        return poses - outward * np.mean((poses * outward).sum(axis=1))


def _frame_poses(views: CoarseViews) -> np.ndarray:
    """(views, 6, 7): what the frame's unknowns add to each pose. Enlarging draws every source outward."""
    poses = np.tile(np.eye(6, 7), (len(views.geometry), 1, 1))
    poses[:, :3, 6] = views.geometry.source / views.coverage.sod
    return poses


def _solve(
    curvature: np.ndarray, pull: np.ndarray, stiffness: np.ndarray, frame_poses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The poses and the frame that balance each view's pull against the stiffness between views."""
    count = len(pull)
    system = np.kron(stiffness, np.eye(6))
    system.reshape(count, 6, count, 6)[np.arange(count), :, np.arange(count)] += curvature
    factor = linalg.cho_factor(system.T, overwrite_a=True, check_finite=False)
    free, coupling = frame_poses.reshape(-1, 7), (curvature @ frame_poses).reshape(-1, 7)
    solved = linalg.cho_solve(factor, np.column_stack([coupling, pull.ravel()]), check_finite=False)
    response, poses = solved[:, :7], solved[:, 7]
    frame = np.linalg.solve(coupling.T @ (free - response), free.T @ pull.ravel() - coupling.T @ poses)
    return (poses - response @ frame).reshape(count, 6), frame


def posed(geometry: Geometry, poses: np.ndarray) -> Geometry:
    return geometry.moved(Rotation.from_rotvec(poses[:, 3:]).as_matrix(), poses[:, :3])


def as_patient_motion(poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The patient's shifts in mm and rotation vectors in degrees, which undo the scanner's poses."""
    turn = Rotation.from_rotvec(-poses[:, 3:])
    return -turn.apply(poses[:, :3]), turn.as_rotvec(degrees=True)
