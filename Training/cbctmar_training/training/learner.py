"""A network being trained: its optimizers, its moving average and its critic."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from cbctmar.errors import InputError
from cbctmar.networks.runtime import autocast, placed

from .optimizers import make_optimizers
from .processes import Processes
from .settings import Settings
from .task import AdversarialTask, Task


class Learner:
    def __init__(self, network: nn.Module, task: Task, settings: Settings, processes: Processes) -> None:
        self.task, self.settings, self.processes = task, settings, processes
        self.network = placed(network, processes.device)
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
            self.optimizers.append(torch.optim.Adam(self.critic.parameters(), betas=(0.5, 0.999)))

    def learn(self, examples: Sequence[Sequence[Tensor]], step: int) -> float:
        """Take one step on this process's share of the batch, and return the whole batch's loss."""
        self.modules.train().zero_grad()
        by_shape = defaultdict(list)
        for example in examples:
            by_shape[tuple(tensor.shape for tensor in example)].append(example)
        loss = torch.zeros((), device=self.processes.device)
        for group in by_shape.values():
            batch = [torch.stack(tensors).to(self.processes.device) for tensors in zip(*group, strict=True)]
            loss += self._add_gradients(batch, len(group) / self.settings.batch_size)
        self.processes.add_up([loss, *(p.grad for p in self.modules.parameters() if p.grad is not None)])
        if not loss.isfinite():
            raise InputError(f"The loss is not finite at step {step + 1}; try a lower learning rate.")
        if self.settings.clip_norm:
            nn.utils.clip_grad_norm_(self.network.parameters(), self.settings.clip_norm, foreach=True)
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = self.settings.learning_rate_at(step)
            optimizer.step()
        if self.settings.averaging:
            self._average(min(self.settings.averaging, step / (step + 9)))
        return loss.item()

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
    def _average(self, decay: float) -> None:
        for mean, weight in zip(self.kept.parameters(), self.network.parameters(), strict=True):
            mean.lerp_(weight, 1 - decay)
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
