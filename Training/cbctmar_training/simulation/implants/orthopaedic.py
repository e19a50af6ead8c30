"""Hardware for bones. Each builder draws its sizes and returns a solid in the frame of a `BoneSite`."""

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from ..solids import Solid, box, cylinder, ellipsoid, rod, thread, tube, union
from .sites import STATIONS_MM, BoneSite


def bone_screw(*, diameter: float, length: float, threaded: float = 1.0, bore: float = 0.0) -> Solid:
    """A screw from its head at the origin along +z. `threaded` is a share of it, `bore` a diameter."""
    core, head = 0.35 * diameter, 0.45 * diameter + 1.0
    unthreaded = length * (1 - threaded)
    screw = union(
        [
            ellipsoid(0, (head, head, 0.6 * head)) - cylinder(0.42 * head, -head, 0),
            cylinder(core, 0, unthreaded + 0.5),
            thread(core=core, crest=diameter / 2, pitch=0.4 * diameter, start=unthreaded, stop=length),
        ]
    )
    return screw - cylinder(bore / 2, -head, length + 1) if bore else screw


def bone_plate(site: BoneSite, *, holes: ArrayLike, width: float, thickness: float, hole: float) -> Solid:
    """A plate bent onto the site's x side, with holes of diameter `hole` at the given stations."""
    stations = np.asarray(holes)
    start, stop = stations.min() - width / 2, stations.max() + width / 2
    under = np.linspace(start, stop, 12)
    heights = np.array([site.radius(z) for z in under])
    bend = np.polyfit(under, heights, 2)
    bend[2] += np.quantile(heights - np.polyval(bend, under), 0.7) + thickness / 2
    a, b, c = map(float, bend)
    sag = 0.5 / max(site.girth + thickness, 0.7 * width)
    flat = box(
        (0, 0, (start + stop) / 2), (thickness / 2, width / 2, (stop - start) / 2), rounding=thickness / 3
    )
    flat &= rod((0, 0, stations.min()), (0, 0, stations.max()), 0.52 * width)
    flat -= union([cylinder(hole / 2, -thickness, thickness).aimed((0, 0, z), (1, 0, 0)) for z in stations])

    def distance(points: np.ndarray) -> np.ndarray:
        x, y, z = points
        along, across = np.clip(z, start, stop, dtype=np.float32), np.minimum(np.abs(y), float(width))
        return flat.distance(np.stack([x - (a * along + b) * along - c + sag * across**2, y, z]))

    tops = np.polyval(bend, under)
    low = (tops.min() - thickness - sag * width**2 / 4, -width / 2, start)
    return Solid(distance, low, (tops.max() + thickness, width / 2, stop))


def screws(rng: Generator, site: BoneSite, size: float) -> Solid:
    diameter = _gauge(site, size, 1.5, 6.5)
    stations = _spaced(rng.integers(1, 4), rng.uniform(2.2, 4) * diameter)
    return union([_across(rng, site, z, rng.normal(0, 0.5), diameter, tilt=0.25) for z in stations])


def cannulated_screws(rng: Generator, site: BoneSite, size: float) -> Solid:
    diameter = _gauge(site, 1.4 * size, 3.0, 7.3)
    direction = np.array([-1, rng.normal(0, 0.15), rng.uniform(-0.9, 0.9)])
    length = np.linalg.norm(direction) * (site.radius() + site.radius(0, np.pi)) * rng.uniform(0.9, 1.2)
    screw = bone_screw(diameter=diameter, length=length, threaded=rng.uniform(0.3, 1), bore=0.38 * diameter)
    stations = _spaced(rng.integers(1, 4), 2.4 * diameter) - direction[2] * site.radius()
    return union([screw.aimed(site.surface(z, rng.normal(0, 0.2), 0.5), direction) for z in stations])


def plate(rng: Generator, site: BoneSite, size: float) -> Solid:
    diameter = _gauge(site, size, 1.5, 5.0)
    thickness = diameter * rng.uniform(0.4, 1.0)
    holes = _spaced(rng.integers(4, 8), diameter * rng.uniform(2.8, 3.8))
    used = holes[(rng.random(len(holes)) < 0.7) | (np.abs(holes) == holes.max())]
    width = diameter * rng.uniform(2.7, 3.8)
    body = bone_plate(site, holes=holes, width=width, thickness=thickness, hole=1.3 * diameter)
    return union([body, *(_across(rng, site, z, 0, diameter, tilt=0.12, lift=thickness * 0.7) for z in used)])


def nail(rng: Generator, site: BoneSite, size: float) -> Solid:
    radius = float(np.clip(0.38 * site.girth * size, 1.5, 6.5))
    tip = rng.uniform(15, 45)
    path = np.array(
        [(0, 0, tip), (0, 0, -20), (rng.normal(0, 1.5), rng.normal(0, 1.5), rng.uniform(-95, -50))]
    )
    shaft = tube(path, radius) - tube(path * (1, 1, 1.3), radius * rng.uniform(0.3, 0.55))
    locks = tip - 8 - rng.uniform(10, 16) * np.arange(rng.integers(1, 4))
    angles = np.pi / 2 * rng.integers(0, 2, len(locks))
    diameter = max(0.85 * radius, 2.0)
    return union(
        [shaft, *(_across(rng, site, *pose, diameter, tilt=0.02) for pose in zip(locks, angles, strict=True))]
    )


def k_wires(rng: Generator, site: BoneSite, size: float) -> Solid:
    radius = float(np.clip(0.75 * size, 0.4, 1.25))
    wires = []
    for _ in range(rng.integers(1, 4)):
        direction = np.array([rng.choice([-1, 1]), rng.normal(0, 0.4), rng.uniform(-1.6, 1.6)])
        through = rng.normal(0, 0.25 * site.girth, 3)
        tail = through - direction * (site.girth + rng.uniform(3, 18))
        hook = tail + rng.normal(0, 4, 3) * (rng.random() < 0.5)
        wires.append(tube([hook, tail, through + direction * site.girth * 1.1], radius))
    return union(wires)


def cerclage(rng: Generator, site: BoneSite, size: float) -> Solid:
    radius = float(np.clip(0.65 * size, 0.4, 1.0))
    loops = []
    for z in _spaced(rng.integers(1, 4), rng.uniform(8, 18)):
        slant, phase = rng.uniform(0, 0.25) * site.girth, rng.uniform(0, 2 * np.pi)
        ring = [site.surface(z + slant * np.sin(a + phase), a, radius) for a in np.linspace(0, 2 * np.pi, 25)]
        twist = rod(ring[0], ring[0] + (rng.uniform(2, 5), 0, rng.normal(0, 4)), 1.7 * radius)
        loops += [tube(ring, radius), twist]
    return union(loops)


def fixator(rng: Generator, site: BoneSite, size: float) -> Solid:
    """Pins through the bone, held by clamps on a bar that stands off the skin."""
    diameter = _gauge(site, 1.2 * size, 2.5, 6.0)
    standoff = max(site.skin_mm, site.radius()) + rng.uniform(22, 50)
    stations = _spaced(rng.integers(2, 5), rng.uniform(16, 28))
    side, bar = 1.6 * diameter, rng.uniform(0.8, 1.1) * diameter
    parts = [cylinder(bar, stations[0] - 20, stations[-1] + 20).placed((standoff, side, 0))]
    for z in stations:
        length = standoff + 15 + site.radius(z, np.pi) + 2
        screwed = length - 2.4 * site.girth
        tip = thread(core=0.38 * diameter, crest=diameter / 2, pitch=1.75, start=screwed, stop=length)
        pin = union([cylinder(diameter / 2, 0, screwed + 0.5), tip])
        clamp = box((standoff, side / 2, z), np.array([1.5, 2.3, 1.2]) * diameter, rounding=1.5)
        parts += [pin.aimed((standoff + 15, 0, z), (-1, 0, 0)), clamp]
    return union(parts)


def prosthesis(rng: Generator, site: BoneSite, size: float) -> Solid:
    """A ball-and-socket joint on a stem, or a knee's condyles over a tray."""
    scale = float(np.clip(site.girth / 17 * size, 0.45, 1.1))
    if rng.random() < 0.5:
        head = np.array([24, 0, 26]) * scale
        stem = tube(np.array([(0, 0, -80), (0, 0, -25), (4, 0, 2)]) * scale, np.array([4, 6, 10]) * scale)
        parts = [stem, rod(np.array([4, 0, 2]) * scale, head, 6 * scale), ellipsoid(head, 14 * scale)]
        cup = (ellipsoid(0, 25 * scale) - ellipsoid(0, 21.5 * scale)) & cylinder(26 * scale, 0, 26 * scale)
        return union([*parts, cup.aimed(head, (1, 0, 1.2))] if rng.random() < 0.6 else parts)
    shell = ellipsoid(0, np.array([26, 17, 22]) * scale) - box(
        (0, 0, 12 * scale), 22 * scale, rounding=9 * scale
    )
    shell &= box((0, 0, -8 * scale), np.array([30, 11, 16]) * scale)
    condyles = [shell.placed((0, side * 17 * scale, 24 * scale)) for side in (-1, 1)]
    flange = box(np.array([22, 0, 28]) * scale, np.array([2.5, 22, 14]) * scale, rounding=2 * scale)
    tray = box((0, 0, -8 * scale), np.array([21, 32, 20]) * scale, rounding=16 * scale)
    tray &= cylinder(50, -10 * scale, -6.5 * scale)
    return union(
        [*condyles, flange, tray, rod((0, 0, -15 * scale), (0, 0, -42 * scale), 7 * scale, 4 * scale)]
    )


def beads(rng: Generator, site: BoneSite, size: float) -> Solid:
    """Markers, shot or fragments in and around the bone."""
    count = rng.integers(1, 9)
    centers = rng.normal(0, (0.7 * site.girth, 0.7 * site.girth, 10), (count, 3))
    radii = np.maximum(size * rng.uniform(0.6, 2.0, count), 0.5)
    return union([ellipsoid(center, radius) for center, radius in zip(centers, radii, strict=True)])


def _gauge(site: BoneSite, size: float, least: float, most: float) -> float:
    """The diameter of the screws that suit the bone."""
    return float(np.clip(size * (1.7 + 0.17 * site.girth), least, most))


def _spaced(count: int | np.integer, step: float) -> np.ndarray:
    return np.clip((np.arange(count) - (count - 1) / 2) * step, STATIONS_MM[0], STATIONS_MM[-1])


def _across(
    rng: Generator, site: BoneSite, z: float, angle: float, diameter: float, *, tilt: float, lift: float = 0.5
) -> Solid:
    """A screw from the surface through the axis to the far cortex."""
    direction = np.array([-np.cos(angle), -np.sin(angle), 0]) + rng.normal(0, tilt, 3)
    length = lift + site.radius(z, angle) + site.radius(z, angle + np.pi) * rng.uniform(0.8, 1.2)
    return bone_screw(diameter=diameter, length=length).aimed(site.surface(z, angle, lift), direction)
