"""The choice of projector behind `--backend auto`."""

from ..methods import Projector
from .cpu import CpuProjector


def best_projector() -> Projector:
    return CpuProjector()
