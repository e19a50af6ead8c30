"""What forked and spawned workers share: their number, their pool, and their end."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any

from cbctmar.errors import InputError
from cbctmar.runtime.progress import thread_count


def usual_workers() -> int:
    """This process's share of the cores."""
    return own_share(thread_count())


def own_share(workers: int) -> int:
    """This process's part of the workers that the computer has room for, and at least one."""
    return max(workers // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)


@contextmanager
def process_pool(
    workers: int, method: str, start: Callable[..., None], *arguments: Any
) -> Iterator[ProcessPoolExecutor]:
    executor = ProcessPoolExecutor(workers, multiprocessing.get_context(method), start, arguments)
    try:
        yield executor
    except BrokenProcessPool as error:
        raise InputError(
            "A worker process died, probably for lack of memory; use fewer --workers."
        ) from error
    finally:
        executor.shutdown(cancel_futures=True)


def tie_to_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()
