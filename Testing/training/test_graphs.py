"""The recorded step, with the CPU playing a CUDA graph: it repeats the same kernels on the same memory."""

import warnings
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cbctmar_training.training import learner, optimizers
from cbctmar_training.training.graphs import Graphed
from cbctmar_training.training.inpainting import InpaintingTask
from cbctmar_training.training.presets import recipe_of
from cbctmar_training.training.processes import Processes

pytestmark = pytest.mark.skipif(torch.__version__ < "2.4", reason="needs the fused Adam for the CPU")


class Graph(TorchDispatchMode):
    """Unlike a real one it computes while recording, so its first replay has nothing left to do."""

    def __init__(self):
        super().__init__()
        self.calls, self.replays = [], 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert function is not torch.ops.aten._local_scalar_dense.default, "The step read a value."
        result = function(*args, **(kwargs or {}))
        if function.namespace == "aten":
            self.calls.append((function, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for function, args, kwargs, result in self.calls if self.replays > 1 else ():
            for kept, new in zip(tree_leaves(result), tree_leaves(function(*args, **kwargs)), strict=True):
                if isinstance(kept, torch.Tensor) and kept.data_ptr() != new.data_ptr():
                    kept.copy_(new)


@pytest.fixture
def graphs(monkeypatch):
    made = []

    @contextmanager
    def recording(graph, stream):
        made.append(graph)
        with graph:
            yield

    def fused(parameters, **options):
        return torch.optim.AdamW(parameters, fused=True, **options)

    for name in ("Stream", "Event", "current_stream", "set_sync_debug_mode"):
        monkeypatch.setattr(torch.cuda, name, mock.Mock())
    for name, value in {"CUDAGraph": Graph, "graph": recording, "stream": nullcontext}.items():
        monkeypatch.setattr(torch.cuda, name, value)
    for module in (learner, optimizers):
        monkeypatch.setattr(module, "adam", fused)
    return made


def trained(preset, *, recorded):
    recipe, task = recipe_of(preset), object.__new__(InpaintingTask)
    task.tile = 32
    blueprint = replace(recipe.blueprint, config=recipe.blueprint.config | {"tile": task.tile})
    settings = replace(recipe.settings, batch_size=2, averaging=0.9, adversarial=0.1, bfloat16=False)
    torch.manual_seed(0)
    student = learner.Learner(blueprint.build(), task, settings, Processes(0, 1, torch.device("cpu")))
    student._on_gpu = True
    if recorded:
        student._take_step = Graphed(student._step)
    for step in range(10):
        views = torch.rand(2, 1, 32, 32)
        batch = [views, views.flip(2), views > 0.7]
        groups = [batch] if step % 2 else [[part[:1] for part in batch], [part[1:] for part in batch]]
        student.learn(groups, step, 1e-3 * step)
    return student.state(), student.mean_loss()


@pytest.mark.parametrize("preset", ["swin-ne", "mpn-gated"])
def test_replayed_steps_follow_the_batches_and_the_schedule(graphs, preset):
    torch.testing.assert_close(trained(preset, recorded=True), trained(preset, recorded=False))
    assert [graph.replays for graph in graphs] == [3, 3]


def test_a_step_that_waits_for_the_gpu_is_named_and_not_recorded(graphs, caplog):
    seen = []

    def step(groups):
        seen.append(int(groups[0][0]))
        warnings.warn("called a synchronizing CUDA operation", stacklevel=1)

    graphed = Graphed(step)
    with pytest.warns(UserWarning):
        for number in range(5):
            graphed([[torch.tensor([number])]])
    assert seen == [0, 1, 2, 3, 4] and not graphs
    assert "test_graphs.py" in caplog.records[0].getMessage()
