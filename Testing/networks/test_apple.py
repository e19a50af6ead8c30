"""The hand-over to Apple's GPU. A copy on the CPU plays the GPU, and can be made to go wrong."""

import pytest
import torch
from torch import nn

from cbctmar.networks.apple import offload
from cbctmar.networks.runtime import inference


@pytest.mark.parametrize(
    ("fault", "calls"), [(None, "cpu gpu gpu"), ("wrong", "cpu gpu cpu"), ("missing", "cpu gpu cpu")]
)
def test_the_gpu_is_used_only_while_it_agrees(fault, calls):
    ran = []

    class Doubler(nn.Linear):
        def forward(self, values):
            ran.append("cpu" if self is holder["inner"] else "gpu")
            if ran[-1] == "gpu" and fault == "missing":
                raise NotImplementedError
            return 2 * values + (ran[-1] == "gpu" and fault == "wrong"), values

    holder = nn.ModuleDict({"inner": Doubler(1, 1)})
    offload(holder, torch.device("cpu"))
    with inference(holder):
        answers = [holder["inner"](torch.full((3,), value))[0].tolist() for value in (1.0, 5.0)]
    assert answers == [[2] * 3, [10] * 3] and " ".join(ran) == calls
