"""The one training loop: seeded, resumable, and the same on any number of processes."""

import json
import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from cbctmar.errors import Cancelled, InputError
from cbctmar.io.atomic import atomic_path, refuse_overwriting
from cbctmar.networks.runtime import inference
from cbctmar.networks.weights import Blueprint, read_network, read_tensors, save_network, write_tensors
from cbctmar.progress import Progress, silent

from .learner import Learner
from .processes import Processes, joined
from .settings import Settings
from .task import Task

logger = logging.getLogger(__name__)

WEIGHTS = "weights.safetensors"
CHECKPOINT = "checkpoint.safetensors"
SUMMARY = "training.json"


@dataclass
class History:
    """How far a run has come. `errors` pairs each validated step with its error."""

    step: int = 0
    cpu_seconds: float = 0.0
    errors: list[tuple[int, float]] = field(default_factory=list)

    @property
    def best(self) -> tuple[int, float]:
        """The step whose weights are kept, and its validation error."""
        return min(self.errors, key=lambda pair: pair[1])

    def is_finished(self, settings: Settings) -> bool:
        if self.step >= settings.steps:
            return True
        if not self.errors or settings.patience is None:
            return False
        return len(self.errors) - 1 - self.errors.index(self.best) >= settings.patience


def train(
    blueprint: Blueprint,
    task: Task,
    settings: Settings,
    folder: Path,
    *,
    start_from: str | Path | None = None,
    progress: Progress = silent,
) -> History:
    """Train into `folder`, or go on from the checkpoint there. Only `steps` and `patience` may then differ.

    The weights with the lowest validation error are kept in `folder / WEIGHTS`. `start_from` is a weights
    file or the name of shipped weights to fine-tune, whose architecture then replaces `blueprint`'s.
    """
    with joined() as processes, torch.random.fork_rng(devices=[]), ExitStack() as stack:
        torch.manual_seed(settings.seed)
        if start_from is None:
            network = blueprint.build()
        else:
            network, blueprint = read_network(start_from, role=blueprint.role)
            if (folder / WEIGHTS).exists():
                refuse_overwriting([folder / WEIGHTS], [start_from])
        learner = Learner(network, task, settings, processes)
        run = {"network": asdict(blueprint), "start_from": start_from and Path(start_from).name}
        run = json.loads(json.dumps(run | asdict(settings)))
        history = _resume(learner, run, folder)
        processes.from_first(0)  # Every process has read the folder before the first writes to it.
        is_first = processes.rank == 0
        if is_first:
            _save(learner, run, history, folder)
            board = stack.enter_context(SummaryWriter(str(folder), purge_step=history.step + 1))

        while not history.is_finished(settings):
            started = time.process_time()
            loss = learner.learn(_examples(task, settings, history.step, processes), history.step)
            history.step += 1
            history.cpu_seconds += time.process_time() - started
            if is_first:
                board.add_scalar("training/loss", loss, history.step)
            if history.step % settings.epoch_steps == 0 or history.step == settings.steps:
                with inference(learner.kept.eval()):
                    error = processes.from_first(task.validate(learner.kept) if is_first else 0.0)
                if not np.isfinite(error):
                    raise InputError(f"The validation error is not finite at step {history.step}.")
                history.errors.append((history.step, error))
                if is_first:
                    logger.info("Step %d: validation error %.5g", history.step, error)
                    board.add_scalar("validation/error", error, history.step)
                    board.add_scalar(
                        "training/rate", settings.learning_rate_at(history.step - 1), history.step
                    )
                    if history.best[0] == history.step:
                        save_network(learner.kept, blueprint, folder / WEIGHTS)
                    _save(learner, run, history, folder)
            if is_first:
                try:
                    progress("Training", history.step / settings.steps)
                except Cancelled:
                    _save(learner, run, history, folder)
                    raise
        return history


def _examples(task: Task, settings: Settings, step: int, processes: Processes) -> list[Sequence[Tensor]]:
    """This process's share of a batch. Each example has its own seed, whichever process draws it."""
    if settings.batch_size < processes.count:
        raise InputError(f"A batch of {settings.batch_size} cannot be shared by {processes.count} processes.")
    examples = []
    for index in range(processes.rank, settings.batch_size, processes.count):
        rng = np.random.default_rng([settings.seed, step, index])
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        examples.append(task.example(rng))
    return examples


def _save(learner: Learner, run: dict[str, Any], history: History, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    header = {"run": run, "history": asdict(history)}
    write_tensors(learner.state(), header, folder / CHECKPOINT)
    with atomic_path(folder / SUMMARY) as temporary:
        temporary.write_text(json.dumps(header, indent=1) + "\n", encoding="utf-8")


def _resume(learner: Learner, run: dict[str, Any], folder: Path) -> History:
    if not (folder / CHECKPOINT).exists():
        if (folder / WEIGHTS).exists():
            raise InputError(
                f"{folder} holds weights but no checkpoint to go on from; choose another folder."
            )
        return History()
    tensors, header = read_tensors(folder / CHECKPOINT)
    if "run" not in header:
        raise InputError(f"{folder / CHECKPOINT} is not a training checkpoint.")
    history = History(**header["history"])
    if history.step == 0 and not (folder / WEIGHTS).exists():
        return History()
    for key, value in run.items():
        if key not in ("steps", "patience") and header["run"].get(key) != value:
            raise InputError(
                f"{folder} holds a run with another {key.replace('_', ' ')}; repeat its settings to go on, "
                "or choose another folder."
            )
    learner.restore(tensors)
    history.errors = [(step, error) for step, error in history.errors]
    return history
