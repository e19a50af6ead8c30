"""The default inpainter's first stages on a simulated scan, for training the stages that follow."""

import hashlib
from functools import cache

import numpy as np
from torch import Tensor, nn

from cbctmar.arrays import as_tensor
from cbctmar.inpainting.learned_prior import ROLES, working_scan
from cbctmar.inpainting.prior_search import PriorSearch
from cbctmar.inpainting.view_filler import ViewFiller, shipped_first_guess
from cbctmar.methods import make_projector
from cbctmar.networks.weights import load_network, read_network
from cbctmar.segmentation.margin import with_margin

from ..simulation.sample import Sample


def searched(sample: Sample, rng: np.random.Generator) -> tuple[PriorSearch, Tensor]:
    """A search that has not begun, and the views that it should arrive at."""
    projector = make_projector()
    margin = int(rng.choice([0, 1, 1, 1, 2]))  # as users vary it
    trace = as_tensor(with_margin(sample.trace, margin), projector.device)
    scan, holes = working_scan(sample.scan().on(projector.device), trace)
    truth, _ = working_scan(sample.scan("truth").on(projector.device), trace)
    return PriorSearch(scan, holes, projector, ViewFiller(shipped_first_guess(), None)), as_tensor(
        truth.views
    )


@cache
def installed(name: str) -> nn.Module:
    return load_network(name, role=ROLES[name])


def stamp(*names: str) -> str:
    """A short name for the installed weights that some derived data depends on."""
    firsts = (next(read_network(name, role=ROLES[name])[0].parameters()).detach() for name in names)
    return "-".join(hashlib.sha256(first.numpy().tobytes()).hexdigest()[:8] for first in firsts)
