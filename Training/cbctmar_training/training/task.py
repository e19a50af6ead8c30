"""What the loop needs to know about a problem."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
from torch import Tensor, nn

from cbctmar.networks.weights import Blueprint
from cbctmar.runtime.progress import Progress, silent

from .settings import Settings


class Task(Protocol):
    """A task may also have `varied(batch, rng) -> batch`, for cheap augmentation of each stacked batch.

    It is called on the training device, pool or not, and may draw from `rng` and from torch. A task whose
    examples are too costly to use only once has `batches(settings, processes, first_step)`, and feeds itself.
    """

    def example(self, rng: np.random.Generator) -> Sequence[Tensor]:
        """One augmented example, with no batch axis. It depends on `rng` and torch's seed alone.

        Examples may differ in shape: the loop stacks those that match. Forked workers call this, so it
        must not touch a GPU.
        """

    def loss(self, network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
        """The mean of the examples' losses. The batch is on the network's device, under autocast.

        It may be recorded as a CUDA graph, so it must not read a tensor's values or copy from the CPU.
        """

    def validate(self, network: nn.Module) -> float:
        """The error on held-out data, called inside `runtime.inference`. Lower is better."""


@runtime_checkable
class AdversarialTask(Task, Protocol):
    def make_critic(self) -> nn.Module:
        """An untrained discriminator."""

    def adversarial_losses(
        self, network: nn.Module, critic: nn.Module, batch: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The plain loss, the network's loss for not fooling the critic, and the critic's loss."""


@dataclass(frozen=True, kw_only=True)
class Sources:
    """Where a task finds its data. Each reads the fields that concern it and names any that it misses."""

    training: Sequence[Path] = ()
    """Data sets written by `cbctmar simulate`."""
    validation: Sequence[Path] = ()
    """With none, the task holds out part of the training data."""
    radiographs: Sequence[Path] = ()
    """Folders of metal-free radiographs."""
    start_from: str | None = None
    """The weights being fine-tuned."""
    cache: Path = Path("runs/cache")
    """A folder for what a task derives from its data."""
    workers: int | None = None
    """The processes that derive it. By default, as many as the cores and the memory allow."""
    progress: Progress = silent
    """Told how far that has come."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A network, how to train it, and how to make its task."""

    blueprint: Blueprint
    settings: Settings
    task: Callable[[Sources], Task]
