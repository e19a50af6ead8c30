"""The map over Dask, with real processes on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pytest

from cbctmar import InputError
from cbctmar.batch import cluster
from cbctmar_training.simulation.dataset import read_dataset

pytest.importorskip("distributed")

LOOPBACK = (
    *("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
    *("--scheduler-file", "scheduler.json"),
)

# Loaded into each worker, where it watches the function that writes an item. The victim finishes one item,
# and stalls in its second with the files written but not yet published. The other worker waits for that,
# so the victim is sure to get its two.
WATCH = """
import os, time
from pathlib import Path
import {module} as module

real, started = module.{function}, []

def watched(first, *rest, **keywords):
    victim = "VICTIM" in os.environ
    while not victim and not Path("stalled").exists():
        time.sleep(0.05)
    started.append(first)
    finished = real(first, *rest, **keywords)
    if victim and len(started) == 2:
        Path("stalled").touch()
        time.sleep(600)
    with open("finished", "a") as log:
        print(Path({path}).name, "victim" if victim else "survivor", file=log)
    return finished

def dask_setup(worker):
    module.{function} = watched
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def with_a_worker_killed(line, **watched):
    """Run a command on a scheduler with two workers, and return the names of the items that they finished."""
    Path("watch.py").write_text(WATCH.format(**watched))
    with ExitStack() as stack:

        def start(*words, **environment):
            process = subprocess.Popen([sys.executable, "-m", *words], env=os.environ | environment)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        start("dask", "scheduler", "--port", "0", *LOOPBACK)
        worker = "dask", "worker", "--no-nanny", "--nthreads", "1", "--preload", "watch.py", *LOOPBACK
        victim, _ = start(*worker, VICTIM="1"), start(*worker)
        file = Path("scheduler.json")
        wait_for(lambda: file.exists() and file.read_text().rstrip().endswith("\n}"))
        run = start("cbctmar_cli", *line.split(), "--scheduler", json.loads(file.read_text())["address"])
        wait_for(lambda: Path("stalled").exists() or run.poll() is not None)
        victim.kill()
        assert run.wait(timeout=120) == 0
    finished = [line.split() for line in Path("finished").read_text().splitlines()]
    assert [who for _, who in finished].count("victim") == 1
    return sorted(name for name, _ in finished)


def test_a_batch_whose_worker_is_killed_loses_nothing_and_repeats_nothing(here):
    names = [f"case{number}" for number in range(6)]
    for name in names:
        shutil.copytree("scan", f"cohort/{name}")
    line = "batch cohort -o out --segmenter cmar --inpainter interpolation --voxel 4"
    assert with_a_worker_killed(line, module="cbctmar.jobs", function="correct", path="first.source") == names
    assert len({Path(f"out/{name}/{name}.nrrd").read_bytes() for name in names}) == 1
    assert not list(Path("out").rglob(".*"))


def test_a_simulation_whose_worker_is_killed_ends_as_an_unbroken_one(here, command):
    line = "simulate --scans 5 --views 2 --detector 32 12 --pixel-at-axis 3 --kv 90 --scatter 0"
    finished = with_a_worker_killed(f"{line} -o out", module="numpy", function="savez", path="first.name")
    assert finished == [f"{number:05d}.npz" for number in range(5)]
    command(f"{line} -o unbroken --workers 1")
    for ours, unbroken in zip(read_dataset("out"), read_dataset("unbroken"), strict=True):
        assert np.array_equal(ours.load().corrupted, unbroken.load().corrupted)


def test_local_workers_listen_on_loopback_only_and_return_errors():
    outcomes, hosts = {}, set()
    for item, outcome in cluster.run_all(int, ["1", "x", "3"], workers=2):
        outcomes[item] = outcome
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            hosts |= {c.laddr.ip for c in process.net_connections() if c.status == psutil.CONN_LISTEN}
    assert (outcomes["1"], outcomes["3"]) == (1, 3) and isinstance(outcomes["x"], ValueError)
    assert hosts == {"127.0.0.1"}


def test_an_absent_scheduler_is_one_sentence(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as unanswered, pytest.raises(InputError, match="No Dask scheduler answers"):
        unanswered.bind(("127.0.0.1", 0))
        list(cluster.run_all(int, ["1"], scheduler=f"tcp://127.0.0.1:{unanswered.getsockname()[1]}"))


def test_without_dask_the_work_is_done_here(monkeypatch):
    monkeypatch.setattr(cluster, "find_spec", lambda name: None)
    assert dict(cluster.run_all(lambda item: os.getpid(), "ab")) == dict.fromkeys("ab", os.getpid())
    with pytest.raises(InputError, match="pip install"):
        list(cluster.run_all(int, "12", workers=2))
