"""Path lengths through wires, tubes, screws and plates, drawn stroke by stroke."""

import numpy as np
from numpy.typing import ArrayLike

from cbctmar.runtime.jit import kernel

from .silhouettes import Pose

RAYS = 4
"""Across each pixel, so that a wire thinner than a pixel keeps its share of it."""


class Sketch:
    """Points are (along, across) in mm from `pose`. Where strokes meet, the longer path counts."""

    def __init__(self, pose: Pose) -> None:
        self.pose = pose
        self.path_mm = np.zeros(pose.shape, np.float32)

    def tube(self, points: ArrayLike, radius: ArrayLike, *, bore: float = 0.0, pitch: float = 0.0) -> None:
        """Round stock, with one radius or one for each point. `bore` is the radius of its hollow.

        With a `pitch` it has a thread. Its ends are round, unless it is hollow or threaded.
        """
        self._stroke(points, radius, bore, pitch, 0.0)

    def strip(self, points: ArrayLike, half_width: ArrayLike, thickness: float) -> None:
        """Flat stock with round ends, seen face on."""
        self._stroke(points, half_width, 0.0, 0.0, thickness)

    def hole(self, points: ArrayLike, radius: float) -> None:
        """Drill through all that has been drawn. Two points make a slot."""
        self._stroke(points, radius, 0.0, 0.0, -1.0)

    def _stroke(self, points: ArrayLike, radius: ArrayLike, bore: float, pitch: float, flat: float) -> None:
        pose, places = self.pose, np.atleast_2d(np.asarray(points, float))
        if len(places) == 1:
            places = places.repeat(2, axis=0)
        cos, sin = np.cos(pose.angle), np.sin(pose.angle)
        pixels = places @ [[sin, cos], [cos, -sin]] / pose.pixel_mm + (pose.row, pose.column)
        radii = np.full(len(places), radius, float)
        _draw(self.path_mm, pixels, radii, float(pose.pixel_mm), float(bore), float(pitch), float(flat))


@kernel
def _draw(
    path: np.ndarray,
    points: np.ndarray,
    radii: np.ndarray,
    pixel: float,
    bore: float,
    pitch: float,
    flat: float,
) -> None:
    """`points` are in pixels and the rest in mm. `flat` is a thickness, 0 if round, or -1 for a hole."""
    run = 0.0
    for n in range(len(points) - 1):
        (y0, x0), (y1, x1) = points[n], points[n + 1]
        x1 += 1e-6 * (x1 == x0)  # A point too needs a direction.
        length = np.hypot(y1 - y0, x1 - x0)
        sin, cos = (y1 - y0) / length, (x1 - x0) / length
        reach = max(radii[n], radii[n + 1]) / pixel + 1
        for row in range(max(int(min(y0, y1) - reach), 0), min(int(max(y0, y1) + reach) + 1, path.shape[0])):
            for column in range(
                max(int(min(x0, x1) - reach), 0), min(int(max(x0, x1) + reach) + 1, path.shape[1])
            ):
                across = (row - y0) * cos - (column - x0) * sin
                if abs(across) > reach:
                    continue
                along = (row - y0) * sin + (column - x0) * cos
                beyond = max(-along, along - length, 0.0)
                radius = radii[n] + (radii[n + 1] - radii[n]) * min(max(along / length, 0.0), 1.0)
                share = 1.0
                if bore or pitch:
                    share, beyond = min(max(1.5 - beyond, 0.0), 1.0), 0.0
                if pitch:
                    phase = (run + along) * pixel / pitch + np.sign(across) / 4
                    # A thread finer than the pixels shows as its mean.
                    depth = 0.76 * min(pitch / pixel / 3, 1.0)
                    radius *= 0.81 + depth * (abs(phase - np.rint(phase)) - 0.25)
                distance, total = np.sqrt(across * across + beyond * beyond), 0.0
                for ray in range(RAYS):
                    squared = ((distance + (ray + 0.5) / RAYS - 0.5) * pixel) ** 2
                    if squared < radius * radius and flat:
                        total += flat
                    elif squared < radius * radius:
                        hollow = max(min(bore, radius) ** 2 - squared, 0.0)
                        total += 2 * (np.sqrt(radius * radius - squared) - np.sqrt(hollow))
                if flat < 0:
                    path[row, column] *= 1 + total / RAYS
                else:
                    path[row, column] = max(path[row, column], share * total / RAYS)
        run += length
