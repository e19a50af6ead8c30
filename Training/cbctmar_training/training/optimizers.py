"""Adam, alone or with Muon (Jordan et al. 2024) for the weight matrices. Neither waits for a GPU."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from cbctmar.networks.runtime import autocast

from .settings import Settings

GPU_STACKING = (128, 4096)
"""On a GPU, matrices are padded and stacked unless their sides differ in their multiples of these."""


def make_optimizers(network: nn.Module, settings: Settings) -> list[torch.optim.Optimizer]:
    """Optimizers that share the network's parameters between them."""
    matrices: list[nn.Parameter] = []
    others: list[nn.Parameter] = []
    for parameter in network.parameters():
        is_matrix = parameter.dim() > 1 and min(len(parameter), parameter[0].numel()) >= 16
        (matrices if is_matrix and settings.optimizer == "muon" else others).append(parameter)
    optimizers: list[torch.optim.Optimizer] = []
    if others:
        optimizers.append(adam(others, weight_decay=settings.weight_decay))
    if matrices:
        stacking = GPU_STACKING if matrices[0].is_cuda else (1, 1)
        optimizers.append(
            Muon(matrices, weight_decay=settings.weight_decay, bfloat16=settings.bfloat16, stacking=stacking)
        )
    return optimizers


def adam(parameters: Sequence[nn.Parameter], **options: Any) -> torch.optim.Optimizer:
    """AdamW. On a GPU it is one kernel, which reads its learning rate from a tensor."""
    options |= {"fused": True, "capturable": True} if parameters[0].is_cuda else {"foreach": True}
    return torch.optim.AdamW(parameters, **options)


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with orthogonalised updates, scaled to the size of Adam's.

    Unlike torch's own, it takes convolution kernels, and works on whole stacks of matrices. Padding a
    matrix with zeros does not change its update.
    """

    def __init__(
        self,
        parameters: Sequence[nn.Parameter],
        *,
        weight_decay: float,
        bfloat16: bool,
        stacking: tuple[int, int],
    ) -> None:
        super().__init__(parameters, {"lr": 1e-3, "weight_decay": weight_decay, "momentum": 0.9})
        self.bfloat16 = bfloat16
        shapes, device = [(len(each), each[0].numel()) for each in parameters], parameters[0].device
        stacks, places = _layout(shapes, stacking)
        self._stacks, self._places = [stack.to(device) for stack in stacks], places.to(device)
        scales = [torch.full((math.prod(shape),), -0.2 * math.sqrt(max(shape))) for shape in shapes]
        self._scales = torch.cat(scales).to(device)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        parameters, momentum = group["params"], group["momentum"]
        for parameter in parameters:
            if not self.state[parameter]:
                self.state[parameter]["velocity"] = torch.zeros_like(parameter)
        velocities = [self.state[parameter]["velocity"] for parameter in parameters]
        gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in parameters]
        torch._foreach_lerp_(velocities, gradients, 1 - momentum)
        # Kernels are stored channels last, so in this order they need no copying.
        ahead = [each.movedim(1, -1) for each in torch._foreach_lerp(gradients, velocities, momentum)]
        flat = torch.cat([*(each.flatten() for each in ahead), ahead[0].new_zeros(1)])
        stacks = [flat.index_select(0, stack.flatten()).view(stack.shape) for stack in self._stacks]
        with autocast(flat.device, enabled=self.bfloat16):
            stacks = [orthogonalised(stack).flatten() for stack in stacks]
        flat = torch.cat(stacks).index_select(0, self._places) * self._scales * group["lr"]
        updates = zip(flat.split([each.numel() for each in ahead]), ahead, strict=True)
        torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_add_(parameters, [update.view(like.shape).movedim(-1, 1) for update, like in updates])


def _layout(shapes: Sequence[tuple[int, int]], stacking: tuple[int, int]) -> tuple[list[Tensor], Tensor]:
    """Indices from the matrices laid end to end, with a zero after them, into stacks; and those back."""
    sizes = [math.prod(shape) for shape in shapes]
    total = sum(sizes)
    alike = defaultdict(list)
    for indices, shape in zip(torch.arange(total, dtype=torch.int32).split(sizes), shapes, strict=True):
        wide = indices.view(shape) if shape[0] <= shape[1] else indices.view(shape).T
        alike[tuple(-(-side // step) for side, step in zip(wide.shape, stacking, strict=True))].append(wide)
    stacks = []
    for matrices in alike.values():
        # Tensor cores need sides that are multiples of 8.
        rows, columns = (-(-max(each.shape[axis] for each in matrices) // 8) * 8 for axis in (0, 1))
        padded = [
            functional.pad(each, (0, columns - each.shape[1], 0, rows - each.shape[0]), value=total)
            for each in matrices
        ]
        stacks.append(torch.stack(padded))
    sources = torch.cat([stack.flatten() for stack in stacks])
    places = torch.empty(total + 1, dtype=torch.int32)
    places[sources.long()] = torch.arange(len(sources), dtype=torch.int32)
    return stacks, places[:total]


def orthogonalised(matrices: Tensor) -> Tensor:
    """A stack of wide matrices with their singular values brought near 1, by five Newton-Schulz steps."""
    matrices = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, factor, matrices, beta=3.4445)
    return matrices
