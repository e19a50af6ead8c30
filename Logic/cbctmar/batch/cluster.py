"""One map over many items: in this process, on local Dask workers, or on a Dask cluster."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from typing import Any, TypeVar
from uuid import uuid4

from ..errors import Cancelled, InputError
from ..runtime.limits import available_memory
from ..runtime.progress import thread_count

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

THREADS_PER_WORKER = 8
BYTES_PER_WORKER = 8e9
CONNECT_SECONDS = 15

# A terminal sends Ctrl-C to the workers too. This process stops them, without their tracebacks.
_IGNORE_CTRL_C = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\n"
_LOST = "The connection to the Dask scheduler was lost; run the command again to resume."

logger = logging.getLogger(__name__)


def run_all(
    function: Callable[[Item], Outcome],
    items: Sequence[Item],
    *,
    scheduler: str | None = None,
    workers: int | None = None,
    waiting: Callable[[], object] = lambda: None,
) -> Iterator[tuple[Item, Outcome | Exception]]:
    """Yield each item with `function`'s result, or the exception that it raised, as they finish.

    With `scheduler`, the address of a running Dask scheduler, its workers do the work and must see the
    same files. Otherwise `workers` local processes do: by default as many as the cores and the memory
    call for. One worker, a single item, or the lack of Dask means this process.

    An item whose worker dies is given to another, so `function` must write its output atomically and
    return at once if that output exists. `waiting` is called often meanwhile, and may raise.
    """
    if not items:
        return
    has_dask = all(find_spec(name) for name in ("distributed", *(() if scheduler else ("cryptography",))))
    if not has_dask and (scheduler or (workers or 1) > 1):
        raise InputError(
            "Workers and schedulers need Dask: run pip install 'dask[distributed]' cryptography."
        )
    if not scheduler and (not has_dask or workers == 1 or len(items) == 1):
        for item in items:
            yield item, _attempt(function, item)
        return
    with _client(scheduler, min(workers or _usual_workers(), len(items))) as client:
        yield from _gather(client, function, items, waiting)


def _attempt(function: Callable[[Item], Outcome], item: Item) -> Outcome | Exception:
    """Returning the exception keeps it out of Dask's logs, along with the item, which may name a patient."""
    try:
        return function(item)
    except (Cancelled, BrokenPipeError):
        raise
    except Exception as error:
        return error.with_traceback(None)


def _usual_workers() -> int:
    return max(min(thread_count() // THREADS_PER_WORKER, int(available_memory() / BYTES_PER_WORKER)), 1)


@contextmanager
def _client(scheduler: str | None, workers: int) -> Iterator[Any]:
    import dask
    from distributed import Client, LocalCluster

    if scheduler:
        try:
            client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at {scheduler}.") from error
        with client:
            yield client
        return
    threads = str(max(thread_count() // workers, 1))
    names = "NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"
    with (
        dask.config.set(
            {
                "distributed.scheduler.http.routes": [],
                "distributed.worker.http.routes": [],
                "distributed.nanny.pre-spawn-environ": {},
            }
        ),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            security=True,  # throwaway TLS keys, so that no other user of this computer can send work
            memory_limit=0,
            preload=[_IGNORE_CTRL_C],
            silence_logs=logging.CRITICAL,
            env=dict.fromkeys(names, threads),
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def _gather(
    client: Any, function: Callable[[Item], Outcome], items: Sequence[Item], waiting: Callable[[], object]
) -> Iterator[tuple[Item, Outcome | Exception]]:
    """Hands out one item for each free thread, so that workers which join late get their share."""
    from distributed import KilledWorker, wait

    queue = deque(items)
    running: dict[Any, Item] = {}
    while queue or running:
        waiting()
        try:
            threads = sum(client.nthreads().values())
        except (OSError, RuntimeError) as error:
            raise InputError(_LOST) from error
        if not threads and not running:
            logger.warning("The Dask scheduler has no workers yet, so the work waits for them.")
        while queue and len(running) < max(threads, 1):
            item = queue.popleft()
            running[client.submit(partial(_attempt, function, item), key=f"cbctmar-{uuid4().hex}")] = item
        with client.as_current(), suppress(TimeoutError, CancelledError):
            wait(list(running), timeout=0.5, return_when="FIRST_COMPLETED")
        for future in [future for future in running if future.done()]:
            try:
                outcome = future.result()
            except KilledWorker:
                outcome = InputError("Every worker that tried it died, probably for lack of memory.")
            except CancelledError as error:
                raise InputError(_LOST) from error
            future.release()
            yield running.pop(future), outcome
