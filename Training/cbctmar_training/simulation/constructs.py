"""Orthopaedic hardware as one view shows it, fitted to a bone that runs along a pose. Sizes are in mm."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from .silhouettes import Pose, log_uniform
from .sketch import Sketch

ALONG = np.array([1.0, 0.0])


def random_construct(rng: Generator, pose: Pose, *, in_shaft: bool = False) -> np.ndarray:
    """The path in mm through one construct. `in_shaft` favours those that are made for a long bone."""
    shares = np.array([share[in_shaft] for share in CONSTRUCTS.values()], float)
    sketch = Sketch(pose.moved(turn=np.pi * rng.integers(2)))
    list(CONSTRUCTS)[rng.choice(len(shares), p=shares / shares.sum())](rng, sketch, pose.bone_mm)
    return sketch.path_mm


def nail(rng: Generator, sketch: Sketch, bone: float) -> None:
    """An intramedullary nail: solid, cannulated or slotted, with its holes and locking screws."""
    radius = float(np.clip(bone * rng.uniform(0.3, 0.7), 2.2, 7.5))
    length = rng.uniform(150, 400)
    along = np.linspace(0, length, 24) - length * rng.uniform(0.08, 0.92)
    top = np.clip((along[0] + rng.uniform(35, 80) - along) / 25, 0, None)
    across = rng.normal(0, 2e-4) * along**2 + rng.normal(0, 2.5) * top * (rng.random() < 0.5)
    radii = radius * (1 + rng.uniform(0, 0.5) * np.minimum(top, 1) * (rng.random() < 0.6))
    radii[-1] *= rng.uniform(0.7, 1)
    points = np.stack([along, across], 1)
    sketch.tube(points, radii, bore=radius * rng.uniform(0.3, 0.8) * (rng.random() < 0.6))
    if rng.random() < 0.15:
        sketch.strip(points, radii, radius * rng.uniform(0.8, 1.6))
    end_on, screw = rng.random() < 0.4, radius * rng.uniform(0.36, 0.5)
    for end, inwards in ((along[0], 1), (along[-1], -1)):
        for place in end + inwards * (8 + np.cumsum(rng.uniform(9, 24, rng.integers(4)))):
            at = np.array([place, np.interp(place, along, across)])
            if end_on != (rng.random() < 0.15):
                sketch.hole([at, at + ALONG * rng.choice([0, 0, 5])], screw * 1.1)
                if rng.random() < 0.65:
                    _screw(rng, sketch, at, rng.uniform(0, 7), rng.uniform(1, 14), screw)
            elif rng.random() < 0.85:
                angle, reach = rng.normal(np.pi / 2, 0.15), bone * rng.uniform(1.2, 2.6)
                _screw(rng, sketch, at - reach * _towards(angle), angle, 2 * reach, screw)
    if rng.random() < 0.2:
        angle = rng.choice([-1, 1]) * rng.uniform(2.1, 2.4)
        for n in range(rng.integers(1, 3)):
            start = points[2] - ALONG * 13 * n - 25 * _towards(angle)
            _screw(rng, sketch, start, angle, rng.uniform(75, 105), rng.uniform(3, 5.5))
    if rng.random() < 0.12:
        cerclage(rng, sketch, bone)


def elastic_nails(rng: Generator, sketch: Sketch, bone: float) -> None:
    """One or two thin rods that bow through the canal, with bent tips."""
    radius, length = rng.uniform(0.7, 2.1), rng.uniform(110, 330)
    along = np.linspace(0, length, 40) - length * rng.uniform(0.15, 0.85)
    bow, phase = bone * rng.uniform(0, 0.5), np.linspace(0, rng.uniform(3, 7), 40) + rng.uniform(0, 7)
    for side in (1, -1)[: rng.integers(1, 3)]:
        entry = np.clip(along[0] + 30 - along, 0, None) ** 2 * rng.uniform(0, 0.025)
        across = side * (bow * np.sin(phase) + entry)
        across[-1] += rng.normal(0, 2)
        _wire(rng, sketch, np.stack([along + rng.normal(0, 5), across], 1), radius)


def plate(rng: Generator, sketch: Sketch, bone: float) -> None:
    """A plate on the cortex, from face on to edge on, with screws in most of its holes."""
    width = float(np.clip(bone * rng.uniform(0.8, 1.4), 4, 18))
    thickness, step = width * rng.uniform(0.13, 0.33), width * rng.uniform(1, 1.45)
    count, side = int(rng.integers(4, 15)), rng.choice([-1, 1])
    facing = rng.uniform(0, np.pi / 2) if rng.random() < 0.65 else np.pi / 2
    cos, sin = np.cos(facing), np.sin(facing)
    along = (np.arange(4 * count - 3) / 4 - (count - 1) * rng.uniform(0.2, 0.8)) * step
    flare = np.clip((along[0] + 3 * step - along) / (3 * step), 0, None) ** 2 * (rng.random() < 0.5)
    across = side * sin * (bone + thickness / 2 + flare * rng.uniform(0, 16)) + rng.normal(0, 3e-4) * along**2
    half = (width * cos * (1 + np.minimum(2 * flare, 1) * rng.uniform(0.3, 1.4)) + 1.2 * thickness * sin) / 2
    half *= 1 - rng.uniform(0.1, 0.35) * (rng.random() < 0.35) * (np.arange(len(along)) % 4 == 2)
    points = np.stack([along, across], 1)
    ends = np.array([[step * 0.4, 0]])
    outline = np.concatenate([points[:1] - ends, points, points[-1:] + ends])
    sketch.strip(outline, np.pad(half, 1, "edge"), min(thickness / max(cos, 1e-3), width))
    screw, slot, filled = (
        max(width * rng.uniform(0.13, 0.18), 0.7),
        rng.choice([0, 0.12]),
        rng.uniform(0.5, 1),
    )
    holes = list(points[::4])
    if flare.any():
        holes += list(points[1] + rng.uniform(-0.6, 0.6, (rng.integers(5), 2)) * (step, half[0]))
    if cos > 0.45:
        for at in holes:
            sketch.hole([at - ALONG * slot * step, at + ALONG * slot * step], screw * 1.3 * cos)
    scatter = log_uniform(rng, 0.02, 0.2)
    for number, at in enumerate(holes):
        if rng.random() < filled:
            reach = (2 * bone + rng.uniform(2, 8)) * (1 + flare[4 * number if number < count else 0])
            tip = reach * (np.array([0, -side * sin]) + rng.normal(0, scatter, 2))
            _screw(rng, sketch, at, np.arctan2(tip[1], tip[0]), np.hypot(*tip), screw)


def screws(rng: Generator, sketch: Sketch, bone: float) -> None:
    """Lag screws side by side or crossed, some with washers."""
    radius, angle, fan = log_uniform(rng, 1, 3.7), rng.uniform(0, 7), rng.choice([0.06, 0.6])
    for _ in range(rng.integers(1, 4)):
        length, turned = radius * rng.uniform(8, 28), rng.normal(angle, fan)
        head = rng.normal(0, 0.7 * bone, 2) - length / 2 * _towards(turned)
        _screw(rng, sketch, head, turned, length, radius)
        if rng.random() < 0.25:
            sketch.strip(head + np.outer([-2, 2], _towards(turned + np.pi / 2)) * radius, 0.8, 2 * radius)


def k_wires(rng: Generator, sketch: Sketch, bone: float) -> None:
    """Straight pins, parallel or crossed, and sometimes a tension band over them."""
    radius, fan = log_uniform(rng, 0.4, 1.3), rng.choice([0.04, 0.5])
    angle = rng.normal(0, 0.05) if rng.random() < 0.4 else rng.uniform(0, 7)
    for _ in range(rng.integers(1, 5)):
        ends = np.outer([-1, 1], _towards(rng.normal(angle, fan))) * log_uniform(rng, 14, 80)
        _wire(rng, sketch, ends + rng.normal(0, 0.45 * bone, 2), radius)
    if rng.random() < 0.35:
        turn = np.linspace(0, 2 * np.pi, 48)
        eight = np.stack([rng.uniform(14, 35) * np.cos(turn), rng.uniform(6, 16) * np.sin(2 * turn)], 1)
        _loop(rng, sketch, eight @ [_towards(angle), _towards(angle + np.pi / 2)])


def cerclage(rng: Generator, sketch: Sketch, bone: float) -> None:
    """Loops of wire round the bone."""
    turn, opening = np.linspace(0, 2 * np.pi, 36), rng.uniform(0, 1) ** 2
    for place in np.cumsum(rng.uniform(6, 25, rng.integers(1, 4))) - 20:
        across = (bone + rng.uniform(0.5, 5)) * np.cos(turn)
        along = place + opening * bone * np.sin(turn) + rng.normal(0, 0.2) * across
        _loop(rng, sketch, np.stack([along, across], 1))


def fixator(rng: Generator, sketch: Sketch, bone: float) -> None:
    """Pins through the bone, and the bar and clamps that join them. A carbon bar is left out."""
    away, pin = rng.choice([-1, 1]) * rng.uniform(bone + 10, 85), rng.uniform(1.3, 3)
    places = np.cumsum(rng.uniform(15, 60, rng.integers(2, 6)))
    places -= rng.uniform(places[0], places[-1])
    slope, clamp = rng.normal(0, 0.08), rng.uniform(5, 11)
    for shift in (0, np.sign(away) * rng.uniform(14, 30))[: rng.choice([0, 1, 1, 1, 2])]:
        ends = np.array([places[0] - rng.uniform(10, 50), places[-1] + rng.uniform(10, 50)])
        radius = rng.uniform(2, 6)
        bore = radius * rng.uniform(0.6, 0.85) * (rng.random() < 0.35)
        sketch.tube(np.stack([ends, away + shift + slope * ends], 1), radius, bore=bore)
    for place in places:
        at = np.array([place, away + slope * place])
        tip = np.array([place + rng.normal(0, 4), -np.sign(away) * (bone + rng.uniform(0, 6))])
        thread = tip + (at - tip) * min(2.5 * bone / abs(away), 0.8)
        sketch.tube([tip, thread], pin, pitch=0.7 * pin)
        sketch.tube([thread, at + (at - tip) * rng.uniform(0.1, 0.6)], pin)
        _clamp(rng, sketch, at, clamp)


def ring_frame(rng: Generator, sketch: Sketch, bone: float) -> None:
    """Rings round the limb, with threaded rods between them and taut wires across."""
    radius, opening = rng.uniform(50, 90), rng.uniform(0, 0.8) ** 2
    places = np.cumsum(rng.uniform(45, 120, rng.integers(1, 4)))
    places -= rng.uniform(places[0] - 20, places[-1] + 20)
    turn = np.linspace(0, 2 * np.pi, 49)
    for place in places:
        ring = np.stack([place + opening * radius * np.sin(turn), radius * np.cos(turn)], 1)
        sketch.strip(ring, 2.5 + 5 * opening, rng.uniform(5, 12))
        for at in ring[:: 1 if opening > 0.3 else 99]:
            sketch.hole(at, 3 * opening)
        for first in rng.integers(24, size=2):
            sketch.tube(ring[[first, first + 24]] * (1, 1.15) + (rng.uniform(4, 9), 0), rng.uniform(0.7, 1))
    for angle in rng.uniform(0, 7, rng.integers(2, 5)):
        foot = np.array([opening * radius * np.sin(angle), radius * np.cos(angle)])
        sketch.tube(foot + np.outer([places[0] - 25, places[-1] + 25], ALONG), 3.2, pitch=1.0)
        for place in places:
            sketch.strip(foot + np.outer([place - 5, place + 5], ALONG), 5, 10)


def staples(rng: Generator, sketch: Sketch, bone: float) -> None:
    """A row of skin staples, or a few clips or bone staples."""
    size = log_uniform(rng, 2, 4.5) if rng.random() < 0.8 else rng.uniform(5, 10)
    at, heading, radius = rng.normal(0, bone, 2), rng.normal(0, 0.4), size * rng.uniform(0.08, 0.13)
    shape = size * np.array([[0.3, 1.1], [1, 0.9], [1, 0], [-1, 0], [-1, 0.9], [-0.3, 1.1]])
    depth, angle = rng.random(), rng.uniform(0, 7)
    for _ in range(rng.integers(1, 1 + int(60 / size))):
        heading += rng.normal(0, 0.1)
        at = at + _towards(heading) * size * rng.uniform(2, 4)
        turned = rng.normal(angle, 0.2)
        sketch.tube(at + shape @ [_towards(turned), depth * _towards(turned + np.pi / 2)], max(radius, 0.25))


def prosthesis(rng: Generator, sketch: Sketch, bone: float) -> None:
    """A tapered stem under a ball, perhaps in a cup, or under the tray and condyles of a knee."""
    length, radius = rng.uniform(45, 170), float(np.clip(bone * rng.uniform(0.4, 0.7), 3, 9))
    top, side = np.array([-length * rng.uniform(0.1, 0.8), 0]), rng.choice([-1, 1])
    stem = top + np.outer([0, 0.35, 1], (length, 0))
    sketch.tube(stem, radius * np.array([rng.uniform(1.2, 2.2), 1.1, rng.uniform(0.5, 0.9)]))
    if rng.random() < 0.6:
        angle, ball = np.pi + side * rng.uniform(0.6, 1), rng.uniform(12, 27)
        centre = top + rng.uniform(30, 52) * _towards(angle)
        sketch.tube([top, centre], rng.uniform(5, 8))
        sketch.tube(centre, ball)
        if rng.random() < 0.5:
            arc = _towards(angle + np.linspace(-1.6, 1.6, 14)).T
            sketch.tube(centre + arc * (ball + rng.uniform(2, 9)), rng.uniform(2, 6))
        return
    half = rng.uniform(20, 38)
    sketch.strip(top + np.array([(0, -half), (0, half)]), rng.uniform(2, 6), 30)
    arc = _towards(np.linspace(-rng.uniform(1, 2), rng.uniform(1, 2), 14)).T * (
        rng.uniform(10, 28),
        half * 0.8,
    )
    sketch.strip(top + arc - (arc[:, 0].max() + rng.uniform(14, 28), 0), rng.uniform(4, 15), 20)


def fragments(rng: Generator, sketch: Sketch, bone: float) -> None:
    """Pellets, anchors, fillings and splinters."""
    for _ in range(rng.integers(1, 7)):
        size = log_uniform(rng, 0.7, 4.5)
        points = rng.normal(0, 1.5 * bone, 2) + np.cumsum(rng.normal(0, size * rng.random(), (4, 2)), 0)
        sketch.tube(points, size * rng.uniform(0.5, 1, 4))


CONSTRUCTS: dict[Callable[[Generator, Sketch, float], None], tuple[float, float]] = {
    nail: (6, 36),
    elastic_nails: (4, 11),
    plate: (16, 24),
    screws: (18, 3),
    k_wires: (22, 7),
    cerclage: (9, 4),
    fixator: (5, 7),
    ring_frame: (2, 3),
    staples: (6, 2),
    prosthesis: (6, 3),
    fragments: (6, 0),
}
"""How often each is drawn: anywhere, and in a long bone."""


def _towards(angle: float | np.ndarray) -> np.ndarray:
    return np.array([np.cos(angle), np.sin(angle)])


def _screw(
    rng: Generator, sketch: Sketch, head: np.ndarray, angle: float, length: float, radius: float
) -> None:
    """Threaded in full or in part, cannulated or not, and with its head's socket if it is seen end on."""
    way = _towards(angle)
    if length < 3 * radius:
        sketch.strip([head, head + length * way], radius, 15)
        sketch.tube(head, 1.6 * radius)
        return
    shank = length * rng.uniform(0.4, 0.75) * (rng.random() < 0.25)
    bore = 0.35 * radius * (radius > 1.9 and rng.random() < 0.3)
    points = head + np.outer([shank, max(length - 1.5 * radius, shank), length], way)
    sketch.tube(points, radius * np.array([1.1, 1.1, 0.5]), bore=bore, pitch=radius * rng.uniform(0.5, 0.9))
    sketch.tube([head, points[0]], 0.75 * radius, bore=bore)
    sketch.tube(head + np.outer([-0.6, 0.2], way) * radius, radius * np.array([1.7, 1.2]), bore=0.4 * radius)


def _wire(rng: Generator, sketch: Sketch, points: np.ndarray, radius: float) -> None:
    """A pin whose first end may be bent over."""
    if rng.random() < 0.45:
        down, right = (points[0] - points[1])[::-1]
        bends = np.arctan2(down, right) + rng.choice([-1, 1]) * np.linspace(0.3, rng.uniform(1, 3.2), 5)
        hook = points[0] + np.cumsum(_towards(bends).T * rng.uniform(1, 3), axis=0)
        points = np.concatenate([hook[::-1], points])
    sketch.tube(points, radius)


def _loop(rng: Generator, sketch: Sketch, points: np.ndarray) -> None:
    """A closed soft wire, a little crooked, with a twisted knot."""
    radius, turn = log_uniform(rng, 0.25, 0.8), np.linspace(0, 2 * np.pi, len(points))[:, None]
    points = points + rng.uniform(0, 1.2) * np.sin(turn * rng.integers(2, 6, 2) + rng.uniform(0, 7, 2))
    sketch.tube(points, radius)
    sketch.tube([points[0], points[0] + rng.normal(0, 5, 2)], 2.2 * radius, pitch=4 * radius)


def _clamp(rng: Generator, sketch: Sketch, at: np.ndarray, size: float) -> None:
    """A few blocks and nuts on one bolt."""
    way = _towards(rng.integers(4) * np.pi / 2 + rng.normal(0, 0.2))
    sketch.tube(at + np.outer([-1.3, 2.2], way) * size, 0.35 * size, pitch=1.0)
    for start in (-1.0, 0.0, 1.0):
        ends = at + np.outer([start, start + rng.uniform(0.5, 1)], way) * size
        sketch.tube(ends, size * rng.uniform(0.55, 1.2), bore=0.3 * size)
