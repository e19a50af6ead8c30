"""A network being trained: its optimizers, its moving average and its critic."""

import copy
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import cast

import torch
from torch import Tensor, nn

from cbctmar.errors import InputError
from cbctmar.networks.runtime import autocast, placed

from .forked_workers import Groups
from .graphs import Graphed
from .optimizers import adam, make_optimizers
from .processes import Processes
from .settings import Settings
from .task import AdversarialTask, Task

STEPS_AHEAD = 8
"""How far the CPU may run ahead of a GPU, so that the clock and Ctrl-C stay close to the truth."""


class Learner:
    def __init__(self, network: nn.Module, task: Task, settings: Settings, processes: Processes) -> None:
        self.task, self.settings, self.processes = task, settings, processes
        self._on_gpu = processes.device.type == "cuda"
        self.network = placed(network, processes.device)
        for parameter in network.parameters():
            if self._on_gpu and parameter.dim() == 5:
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last_3d)
        self.optimizers = make_optimizers(network, settings)
        self.modules = nn.ModuleDict({"network": network})
        self.kept = network
        """The weights to validate and keep."""
        if settings.averaging:
            self.kept = self.modules["average"] = copy.deepcopy(network).requires_grad_(False)
        self.critic = None
        if settings.adversarial:
            if not isinstance(task, AdversarialTask):
                raise InputError("This preset has no adversarial loss.")
            self.critic = self.modules["critic"] = placed(task.make_critic(), processes.device)
            self.optimizers.append(adam(list(self.critic.parameters()), betas=(0.5, 0.999), weight_decay=0))
        # What changes from step to step is in tensors, where a recorded step finds it.
        self._rate, self._blend, self._losses = (torch.zeros((), device=processes.device) for _ in range(3))
        self._unreported = 0
        self._usual_shape: torch.Size | None = None
        self._queued: deque[torch.cuda.Event] = deque()
        is_recorded = self._on_gpu and processes.count == 1 and not settings.eager
        self._take_step = Graphed(self._step) if is_recorded else self._step

    def learn(self, groups: Groups, step: int, rate: float) -> None:
        """Take one step on this process's share of the batch. A GPU may finish it later."""
        self._rate.fill_(rate)
        if self.settings.averaging:
            self._blend.fill_(1 - min(self.settings.averaging, step / (step + 9)))
        self._unreported += 1
        if not self._on_gpu:
            self._take_step(groups)
            return
        # Timing cuDNN's kernels takes seconds for each shape, so only the first has that done.
        self._usual_shape = self._usual_shape or groups[0][0].shape
        with _fast_kernels(timed=len(groups) == 1 and groups[0][0].shape == self._usual_shape):
            self._take_step(groups)
        self._queued.append(torch.cuda.Event(blocking=True))
        self._queued[-1].record()
        if len(self._queued) > STEPS_AHEAD:
            self._queued.popleft().synchronize()

    def mean_loss(self) -> float:
        """The mean loss of the steps since the last call, or 0 if there were none. It waits for them."""
        mean = self._losses.item() / max(self._unreported, 1)
        self._losses.zero_()
        self._unreported = 0
        return mean

    def _step(self, groups: Groups) -> None:
        self.modules.train().zero_grad()
        loss = torch.zeros_like(self._losses)
        for batch in groups:
            loss += self._add_gradients(batch, len(batch[0]) / self.settings.batch_size)
        self.processes.add_up([loss, *(p.grad for p in self.modules.parameters() if p.grad is not None)])
        self._losses += loss
        if self.settings.clip_norm:
            nn.utils.clip_grad_norm_(self.network.parameters(), self.settings.clip_norm, foreach=True)
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = self._rate if self._on_gpu else self._rate.item()
            optimizer.step()
        if self.settings.averaging:
            self._average()

    def _add_gradients(self, batch: Sequence[Tensor], share: float) -> Tensor:
        if self.critic is None:
            with autocast(self.processes.device, enabled=self.settings.bfloat16):
                loss = share * self.task.loss(self.network, batch)
            loss.backward()
            return loss.detach()
        with autocast(self.processes.device, enabled=self.settings.bfloat16):
            task = cast(AdversarialTask, self.task)
            loss, fooling, judging = task.adversarial_losses(self.network, self.critic, batch)
        (share * judging).backward(inputs=list(self.critic.parameters()), retain_graph=True)
        (share * (loss + self.settings.adversarial * fooling)).backward(
            inputs=list(self.network.parameters())
        )
        return share * loss.detach()

    @torch.no_grad()
    def _average(self) -> None:
        means: list[Tensor] = list(self.kept.parameters())
        changes = torch._foreach_sub(list(self.network.parameters()), means)
        torch._foreach_mul_(changes, self._blend)
        torch._foreach_add_(means, changes)
        for kept, buffer in zip(self.kept.buffers(), self.network.buffers(), strict=True):
            kept.copy_(buffer)

    def state(self) -> dict[str, Tensor]:
        """Everything that the next step depends on."""
        tensors = dict(self.modules.state_dict())
        for number, optimizer in enumerate(self.optimizers):
            for index, state in optimizer.state_dict()["state"].items():
                tensors |= {f"optimizer.{number}.{index}.{key}": value for key, value in state.items()}
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        self.modules.load_state_dict({name: tensors[name] for name in self.modules.state_dict()})
        for number, optimizer in enumerate(self.optimizers):
            state: dict[int, dict[str, Tensor]] = defaultdict(dict)
            parameters = optimizer.param_groups[0]["params"]
            for name, value in tensors.items():
                if name.startswith(f"optimizer.{number}."):
                    index, key = name.split(".")[2:]
                    # Moments take their parameter's memory layout again.
                    like = parameters[int(index)] if value.dim() else value
                    state[int(index)][key] = torch.empty_like(like).copy_(value)
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})


@contextmanager
def _fast_kernels(*, timed: bool) -> Iterator[None]:
    """TF32 for the products that are left in float32 and, if `timed`, cuDNN's fastest convolutions."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.benchmark
    matmul.allow_tf32, cudnn.benchmark = True, timed
    try:
        yield
    finally:
        matmul.allow_tf32, cudnn.benchmark = before
