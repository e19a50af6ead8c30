"""Long work as a generator of short steps, so that Slicer stays responsive and Cancel is just `close`."""

import concurrent.futures
import time
from collections.abc import Callable, Generator
from typing import Generic, TypeVar

import qt
import slicer
from slicer.i18n import tr as _

from cbctmar.errors import Cancelled
from cbctmar.runtime.progress import Progress, silent

T = TypeVar("T")

Steps = Generator[tuple[str, float | None], None, T]
"""Yields what it is doing and, if known, the finished fraction. Returns its result."""

_TICK_MS = 20


class Job(Generic[T]):
    """Runs steps on a timer. Closing the scene or quitting cancels it."""

    def __init__(
        self,
        steps: Steps[T],
        onProgress: Callable[[str, float | None], None] = lambda step, fraction: None,
        onDone: Callable[["Job[T]"], None] = lambda job: None,
    ) -> None:
        self.running = True
        self.error: Exception | None = None
        self._steps, self._onProgress, self._onDone = steps, onProgress, onDone
        self._closing = slicer.mrmlScene.AddObserver(
            slicer.vtkMRMLScene.StartCloseEvent, lambda scene, event: self.cancel()
        )
        slicer.app.connect("aboutToQuit()", self.cancel)
        qt.QTimer.singleShot(0, self._advance)

    def cancel(self) -> None:
        # A step that handles events, as Slicer's DICOM import does, cannot be closed from within.
        if self.running and not getattr(self._steps, "gi_running", False):
            self._finish(Cancelled(_("Cancelled.")))

    def result(self) -> T:
        """What the steps returned. Raises what they raised, or `Cancelled`."""
        if self.error is not None:
            raise self.error
        return self._value

    def _advance(self) -> None:
        if not self.running:
            return
        try:
            self._onProgress(*next(self._steps))
        except StopIteration as end:
            self._value: T = end.value
            self._finish(None)
        except Exception as error:
            self._finish(error)
        else:
            qt.QTimer.singleShot(_TICK_MS, self._advance)

    def _finish(self, error: Exception | None) -> None:
        self.running, self.error = False, error
        slicer.mrmlScene.RemoveObserver(self._closing)
        slicer.app.disconnect("aboutToQuit()", self.cancel)
        self._steps.close()
        self._onDone(self)


def wait(steps: Steps[T], progress: Progress = silent) -> T:
    """Run steps to their end while Slicer goes on handling events."""
    job = Job(steps, lambda step, fraction: progress(step, fraction or 0.0))
    try:
        while job.running:
            slicer.app.processEvents()
            time.sleep(_TICK_MS / 2000)
    finally:
        job.cancel()
    return job.result()


def inBackground(step: str, *tasks: Callable[[], T]) -> Steps[list[T]]:
    """Run tasks, which must not touch the scene, on a thread each."""
    pool = concurrent.futures.ThreadPoolExecutor(len(tasks))
    futures = [pool.submit(task) for task in tasks]
    pool.shutdown(wait=False)
    # Slicer holds Python's lock while it idles, so the threads need these short waits to get on.
    while concurrent.futures.wait(futures, _TICK_MS / 1000).not_done:
        yield step, None
    return [future.result() for future in futures]
