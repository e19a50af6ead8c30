"""A whole view by Monte Carlo."""

from threading import Lock

import numpy as np

from cbctmar.geometry import Geometry
from cbctmar.runtime.jit import kernel
from cbctmar.runtime.progress import Progress, run_threaded, silent

from .transport import follow_photons
from .world import World

BATCH = 100_000
_QUANTA_PER_KEV = 1024


def expose(
    world: World,
    view: Geometry,
    spectrum: np.ndarray,
    photons: np.ndarray,
    rng: np.random.Generator,
    progress: Progress = silent,
) -> np.ndarray:
    """The keV in each pixel, as [with or without the metal, primary or scatter, row, column].

    `photons` is the mean number aimed at each pixel.
    """
    ends = np.cumsum(rng.poisson(photons))
    entropy = int(rng.integers(2**63))
    # Integers add up to the same total in whatever order the batches finish.
    quanta = np.zeros((2, 2, *view.shape), np.int64)
    lock = Lock()

    def run(first: int) -> None:
        stop = min(first + BATCH, ends[-1])
        low, high = np.searchsorted(ends, [first, stop - 1], side="right")
        counts = np.diff(np.minimum(ends[low : high + 1], stop), prepend=first)
        pixels = np.repeat(np.arange(low, high + 1), counts)
        fates = follow_photons(world, view, spectrum, pixels, np.random.default_rng([entropy, first]))
        with lock:
            _tally(fates, quanta)

    run_threaded(run, range(0, ends[-1], BATCH), "Following photons", progress)
    return (quanta / _QUANTA_PER_KEV).astype(np.float32)


@kernel
def _tally(fates: np.ndarray, quanta: np.ndarray) -> None:
    for photon in range(len(fates)):
        for scene in range(2):
            fate = fates[photon, scene]
            if 0 <= fate.row < quanta.shape[2] and 0 <= fate.column < quanta.shape[3]:
                amount = int(fate.kev * _QUANTA_PER_KEV + 0.5)
                quanta[scene, min(fate.scatterings, 1), int(fate.row), int(fate.column)] += amount
