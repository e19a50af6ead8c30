"""The default inpainter's first stages on a simulated scan, for training the stages that follow."""

import hashlib
from functools import cache

import numpy as np
from torch import Tensor

from cbctmar.arrays import as_tensor
from cbctmar.inpainting.prior_search import PriorSearch
from cbctmar.metal.finding import find_metal
from cbctmar.metal.model import Metal
from cbctmar.metal.networks import SHIPPED, Networks
from cbctmar.metal.working import Views, Working
from cbctmar.methods import MethodOptions, make_projector
from cbctmar.networks.weights import read_network
from cbctmar.segmentation.margin import with_margin

from ..simulation.sample import Sample


class Searched:
    """A `search` that has not begun, and the views, `truth`, that it should arrive at."""

    def __init__(self, sample: Sample, rng: np.random.Generator) -> None:
        projector = make_projector()
        self._work = work = Working(Views.of(sample.scan().on(projector.device), projector))
        self._trace = as_tensor(sample.trace, projector.device)
        margin = int(rng.choice([0, 1, 1, 1, 2]))  # as users vary it
        holes = work.binned(with_margin(self._trace, margin))
        self.search = PriorSearch(work.views, holes, installed().guesser)
        self.truth: Tensor = work.binned(sample.truth)

    def metal(self) -> Metal:
        return find_metal(self._work.views, self._work.binned(self._trace), installed())


@cache
def installed() -> Networks:
    return Networks(MethodOptions())


def stamp(*roles: str) -> str:
    """A short name for the installed weights that some derived data depends on."""
    firsts = (next(read_network(SHIPPED[role], role=role)[0].parameters()).detach() for role in roles)
    return "-".join(hashlib.sha256(first.numpy().tobytes()).hexdigest()[:8] for first in firsts)
