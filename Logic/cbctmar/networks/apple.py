"""Inference on Apple silicon's GPU (MPS), for as long as it is seen to agree with the CPU.

MPS lacks some operations and has had wrong ones, and both vary with torch and macOS. So a network stays on
the CPU, where its callers keep their data, and a copy of it runs on the GPU once it has passed a check.
"""

import copy
import logging
import threading
from typing import Any

import torch
from torch import nn

logger = logging.getLogger(__name__)

_TOLERANCE = 1e-3
"""Of an output's largest value. Another order of float32 sums stays far below this."""
_ONE_AT_A_TIME = threading.Lock()
"""torch's MPS backend is not safe for several threads."""


def offload(network: nn.Module, device: torch.device) -> None:
    """Run the network's inference on `device`, or that of its parts if it only holds other networks."""
    if type(network).forward is nn.Module.forward:
        for part in network.children():
            offload(part, device)
    else:
        network.forward = _Offloaded(network, device)


class _Offloaded:
    """Stands in for `forward`. Each new shape of input is run on both devices, and the answers compared."""

    def __init__(self, network: nn.Module, device: torch.device) -> None:
        self._network, self._device = network, device
        self._copy: nn.Module | None = None
        self._checked: set[tuple] = set()
        self._trusted = True

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        if not self._trusted or options or torch.is_grad_enabled():
            return self._on_cpu(*inputs, **options)
        shapes = tuple(getattr(each, "shape", None) for each in inputs)
        expected = None if shapes in self._checked else self._on_cpu(*inputs)
        try:
            with _ONE_AT_A_TIME:
                answer = self._on_device(inputs)
            if expected is None:
                return answer
            if all(map(_agree, _parts(answer), _parts(expected))):
                self._checked.add(shapes)
                return expected
        except (RuntimeError, TypeError) as error:  # A missing operation, float64, or too little memory.
            logger.info("The GPU failed: %s", error)
        logger.info("%s runs on the CPU from here on.", type(self._network).__name__)
        self._trusted, self._copy = False, None
        return self._on_cpu(*inputs) if expected is None else expected

    def _on_cpu(self, *inputs: Any, **options: Any) -> Any:
        return type(self._network).forward(self._network, *inputs, **options)

    def _on_device(self, inputs: tuple) -> Any:
        if self._copy is None:
            self._copy = copy.deepcopy(self._network, {id(self): None}).to(self._device)
            del self._copy.forward
        answer = self._copy(*(each.to(self._device) if torch.is_tensor(each) else each for each in inputs))
        return tuple(part.cpu() for part in answer) if isinstance(answer, tuple) else answer.cpu()


def _parts(answer: Any) -> tuple:
    return answer if isinstance(answer, tuple) else (answer,)


def _agree(found: torch.Tensor, expected: torch.Tensor) -> bool:
    return bool((found - expected).abs().max() <= _TOLERANCE * expected.abs().max())
