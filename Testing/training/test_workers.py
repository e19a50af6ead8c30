"""Pools of examples, and the processes that prepare data."""

import os
import shutil
from functools import partial

import numpy as np
import pytest
import torch

from cbctmar.errors import InputError
from cbctmar.runtime.progress import silent
from cbctmar_training.training import derived, forked_workers
from cbctmar_training.training.batches import Pool
from cbctmar_training.training.spawned_workers import each_done

CPU = torch.device("cpu")


class Mixed:
    """Two shapes, in types that NumPy does and does not have."""

    def example(self, rng):
        image = torch.rand(1, 5, int(rng.choice([3, 7])))
        return image.half(), image.mT > 0.5, image.bfloat16(), torch.tensor(rng.random())


def drawn(count):
    pool = Pool(Mixed(), 700)
    pool.fill(CPU, count, silent)
    return pool.drawn(3000, np.random.default_rng(0))


@pytest.mark.parametrize(("slot", "can_fork"), [(2**16, True), (2**10, True), (2**16, False)])
def test_a_pool_is_the_same_however_it_is_made(monkeypatch, slot, can_fork):
    monkeypatch.setattr(forked_workers, "SLOT_BYTES", slot)
    monkeypatch.setattr(forked_workers, "CAN_FORK", can_fork and forked_workers.CAN_FORK)
    groups = drawn(2)
    torch.testing.assert_close(groups, drawn(1), rtol=0, atol=0)
    assert [part.dtype for part in groups[0]] == [torch.float16, torch.bool, torch.bfloat16, torch.float32]
    assert 670 < len(torch.cat([group[3] for group in groups]).unique()) <= 700


def test_a_pool_that_does_not_fit_is_refused():
    with pytest.raises(InputError, match="smaller --pool"):
        Pool(Mixed(), 10**13).fill(CPU, 1, silent)


@pytest.mark.skipif(not forked_workers.CAN_FORK, reason="this system makes examples in the main process")
def test_a_worker_that_dies_or_raises_ends_the_run():
    with pytest.raises(InputError, match="fewer --workers"):
        list(forked_workers.made_ahead(os._exit, [1, 1], 2, CPU))
    with pytest.raises(ZeroDivisionError):
        list(forked_workers.made_ahead(lambda number: 1 / number, [0, 0], 2, CPU))


def test_fresh_processes_do_every_item_and_leave_the_environment_alone(tmp_path):
    before, copies = dict(os.environ), [tmp_path / name for name in "abc"]
    assert len(list(each_done(partial(shutil.copy, __file__), copies, 2))) == 3
    assert sorted(tmp_path.iterdir()) == copies and os.environ == before


@pytest.mark.parametrize(
    ("main_gb", "gpu_gb", "processes", "expected"),
    [(128, None, 1, 16), (20, None, 1, 5), (128, 80, 1, 10), (128, 80, 2, 5), (128, 3, 1, 1)],
)
def test_workers_that_prepare_scans_fit_in_both_memories(monkeypatch, main_gb, gpu_gb, processes, expected):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(processes))
    monkeypatch.setattr(derived, "thread_count", lambda: 16)
    monkeypatch.setattr(derived, "available_memory", lambda: main_gb * 10**9)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu_gb is not None)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (gpu_gb * 10**9, 80 * 10**9))
    assert derived.affordable_workers() == expected
