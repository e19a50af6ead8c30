"""Adam, alone or with Muon (Jordan et al. 2024) for the weight matrices."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cbctmar.networks.runtime import autocast

from .settings import Settings


def make_optimizers(network: nn.Module, settings: Settings) -> list[torch.optim.Optimizer]:
    """Optimizers that share the network's parameters between them."""
    matrices: list[nn.Parameter] = []
    others: list[nn.Parameter] = []
    for parameter in network.parameters():
        is_matrix = parameter.dim() > 1 and min(len(parameter), parameter[0].numel()) >= 16
        (matrices if is_matrix and settings.optimizer == "muon" else others).append(parameter)
    optimizers: list[torch.optim.Optimizer] = []
    if others:
        optimizers.append(torch.optim.AdamW(others, weight_decay=settings.weight_decay, foreach=True))
    if matrices:
        optimizers.append(Muon(matrices, weight_decay=settings.weight_decay, bfloat16=settings.bfloat16))
    return optimizers


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with orthogonalised updates, scaled to the size of Adam's.

    Unlike torch's own, it takes convolution kernels.
    """

    def __init__(self, parameters: Sequence[nn.Parameter], *, weight_decay: float, bfloat16: bool) -> None:
        super().__init__(parameters, {"lr": 1e-3, "weight_decay": weight_decay, "momentum": 0.9})
        self.bfloat16 = bfloat16

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for parameter in group["params"]:
            if parameter.grad is None:
                continue
            if not self.state[parameter]:
                self.state[parameter]["velocity"] = torch.zeros_like(parameter)
            velocity = self.state[parameter]["velocity"].lerp_(parameter.grad, 1 - group["momentum"])
            with autocast(parameter.device, enabled=self.bfloat16):
                update = orthogonalised(parameter.grad.lerp(velocity, group["momentum"]).flatten(1))
            parameter.mul_(1 - group["lr"] * group["weight_decay"])
            parameter.add_(
                update.reshape(parameter.shape), alpha=-0.2 * group["lr"] * math.sqrt(max(update.shape))
            )


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near 1, by five Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(
            matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445
        )
    return matrix
