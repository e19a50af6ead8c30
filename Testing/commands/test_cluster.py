"""The map over Dask, with real processes on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from cbctmar import InputError
from cbctmar_training import cluster
from cbctmar_training.batch import correct_cohort

pytest.importorskip("distributed")

LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"

# Loaded into each worker. The victim finishes one case, and stalls in its second with the files written
# but not yet published. The other worker waits for that, so the victim is sure to get its two.
WATCH = """
import os, time
from pathlib import Path
from cbctmar import jobs

real, started = jobs.correct, []

def correct(job):
    victim = "VICTIM" in os.environ
    while not victim and not Path("stalled").exists():
        time.sleep(0.05)
    started.append(job)
    finished = real(job)
    if victim and len(started) == 2:
        Path("stalled").touch()
        time.sleep(600)
    with open("finished", "a") as log:
        print(job.source.name, "victim" if victim else "survivor", file=log)
    return finished

def dask_setup(worker):
    jobs.correct = correct
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_worker_killed_midway_loses_nothing_and_repeats_nothing(here):
    names = [f"case{number}" for number in range(6)]
    for name in names:
        shutil.copytree("scan", f"cohort/{name}")
    Path("watch.py").write_text(WATCH)
    settings = {"segmenter": "cmar", "inpainter": "interpolation", "voxel": 4.0}
    ended = []

    def progress(step, fraction):
        assert not ended

    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(1))
        stack.callback(ended.append, True)

        def dask(*words, **environment):
            words = [sys.executable, "-m", "dask", *words, *LOOPBACK, "--scheduler-file", "scheduler.json"]
            process = stack.enter_context(subprocess.Popen(words, env=os.environ | environment))
            stack.callback(process.kill)
            return process

        dask("scheduler", "--port", "0")
        worker = "worker", "--no-nanny", "--nthreads", "1", "--preload", "watch.py"
        victim, _ = dask(*worker, VICTIM="1"), dask(*worker)
        file = Path("scheduler.json")
        wait_for(lambda: file.exists() and file.read_text().rstrip().endswith("\n}"))
        address = json.loads(file.read_text())["address"]
        run = pool.submit(
            correct_cohort,
            here / "cohort",
            here / "out",
            settings=settings,
            scheduler=address,
            progress=progress,
        )
        wait_for(lambda: Path("stalled").exists() or run.done())
        victim.kill()
        rows = run.result(timeout=120)

    finished = [line.split() for line in Path("finished").read_text().splitlines()]
    assert sorted(name for name, _ in finished) == names == [row.name for row in rows if row.output]
    assert [who for _, who in finished].count("victim") == 1
    assert len({Path(f"out/{name}/{name}.nrrd").read_bytes() for name in names}) == 1
    assert not list(Path("out").rglob(".*"))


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
