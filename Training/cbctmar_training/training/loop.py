"""The one training loop: seeded, resumable, and the same on any number of processes."""

import json
import logging
import time
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.tensorboard import SummaryWriter

from cbctmar.errors import Cancelled, InputError
from cbctmar.io.atomic import atomic_path, refuse_overwriting
from cbctmar.networks.runtime import inference
from cbctmar.networks.weights import Blueprint, read_network, read_tensors, save_network, write_tensors
from cbctmar.runtime.progress import Progress, silent

from .batches import Pool, batches
from .learner import Learner
from .process_pools import usual_workers
from .processes import joined
from .settings import Settings
from .task import Task

logger = logging.getLogger(__name__)

WEIGHTS = "weights.safetensors"
CHECKPOINT = "checkpoint.safetensors"
SUMMARY = "training.json"
PACKED = "packed.safetensors"

REPORT_STEPS = 50
"""Steps between looks at the loss, each of which waits for a GPU."""
_MAY_CHANGE = ("steps", "minutes", "patience", "pool", "workers", "eager")


@dataclass
class History:
    """How far a run has come. `errors` pairs each validated step with its error."""

    step: int = 0
    seconds: float = 0.0
    """On the clock, validation included and the making of a pool not."""
    cpu_seconds: float = 0.0
    errors: list[tuple[int, float]] = field(default_factory=list)

    @property
    def best(self) -> tuple[int, float]:
        """The step whose weights are kept, and its validation error."""
        return min(self.errors, key=lambda pair: pair[1])

    def is_finished(self, settings: Settings) -> bool:
        if settings.spent(self.step, self.seconds) == 1:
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
    pool: Pool | None = None,
    progress: Progress = silent,
) -> History:
    """Train into `folder`, or go on from the checkpoint there, perhaps with another budget.

    The weights with the lowest validation error are kept in `folder / WEIGHTS`. `start_from` is a weights
    file or the name of shipped weights to fine-tune, whose architecture then replaces `blueprint`'s.
    They are scored as step 0, and stay the kept ones until a step does better.
    `pool` is one that several runs share, in place of a new one of `settings.pool` examples.
    """
    with joined() as processes, torch.random.fork_rng(devices=[]), ExitStack() as stack:
        if settings.batch_size < processes.count:
            raise InputError(
                f"A batch of {settings.batch_size} cannot be shared by {processes.count} processes."
            )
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
        if history.is_finished(settings) and history.errors and history.errors[-1][0] == history.step:
            return history
        if pool := pool or (Pool(task, settings.pool) if settings.pool else None):
            pool.fill(processes.device, settings.workers or usual_workers(), progress)
        is_first = processes.rank == 0
        if is_first:
            _save(learner, run, history, folder)
            board = stack.enter_context(SummaryWriter(str(folder), purge_step=history.step + 1))

        def report() -> None:
            loss = learner.mean_loss()
            if not np.isfinite(loss):
                raise InputError(f"The loss is not finite by step {history.step}; try a lower learning rate.")
            if is_first and loss:
                board.add_scalar("training/loss", loss, history.step)
                board.add_scalar("training/rate", rate, history.step)

        def end_epoch(speed: float) -> None:
            with inference(learner.kept.eval()):
                error = processes.from_first(task.validate(learner.kept) if is_first else 0.0)
            if not np.isfinite(error):
                raise InputError(f"The validation error is not finite at step {history.step}.")
            history.errors.append((history.step, error))
            if is_first:
                logger.info("Step %d: validation error %.5g, %.1f steps a second", history.step, error, speed)
                board.add_scalar("validation/error", error, history.step)
                board.add_scalar("training/steps a second", speed, history.step)
                if history.best[0] == history.step:
                    save_network(learner.kept, blueprint, folder / WEIGHTS)
                _save(learner, run, history, folder)

        if start_from is not None and history.step == 0:
            end_epoch(0.0)  # The starting weights are the ones to beat.
        source = stack.enter_context(closing(batches(task, pool, settings, processes, history.step)))
        epoch_step, epoch_time = history.step, time.perf_counter()
        origin, cpu_origin = epoch_time - history.seconds, time.process_time() - history.cpu_seconds
        while not history.is_finished(settings):
            rate = settings.learning_rate_at(history.step, history.seconds)
            learner.learn(next(source), history.step, rate)
            history.step += 1
            history.seconds = time.perf_counter() - origin
            history.cpu_seconds = time.process_time() - cpu_origin
            if settings.minutes:
                history.seconds = processes.from_first(history.seconds)
            spent = settings.spent(history.step, history.seconds)
            if history.step % settings.epoch_steps == 0 or spent == 1:
                report()
                end_epoch((history.step - epoch_step) / (time.perf_counter() - epoch_time))
                epoch_step, epoch_time = history.step, time.perf_counter()
            elif history.step % REPORT_STEPS == 0:
                report()
            if is_first:
                try:
                    progress("Training", spent)
                except Cancelled:
                    report()
                    _save(learner, run, history, folder)
                    raise
        if not history.errors or history.errors[-1][0] < history.step:  # The budget was cut on resuming.
            end_epoch(0.0)
        return history


def is_trained(folder: Path, settings: Settings) -> bool:
    """Whether the summary in `folder` is of a finished run with these settings. It needs no checkpoint."""
    try:
        header = json.loads((folder / SUMMARY).read_bytes())
        return History(**header["history"]).is_finished(settings) and not _changed(header, asdict(settings))
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _changed(header: dict[str, Any], run: dict[str, Any]) -> list[str]:
    return [key for key, value in run.items() if key not in _MAY_CHANGE and header["run"].get(key) != value]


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
    if history.step == 0:  # Nothing was learned, so any setting may change.
        return History()
    if changed := _changed(header, run):
        raise InputError(
            f"{folder} holds a run with another {changed[0].replace('_', ' ')}; repeat its settings "
            "to go on, or choose another folder."
        )
    learner.restore(tensors)
    history.errors = [(step, error) for step, error in history.errors]
    return history
