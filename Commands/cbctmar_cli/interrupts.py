"""Ctrl-C and SIGTERM as an exception, so that temporary files are removed on the way out."""

import signal
import sys
from typing import Any, Self

_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)
]


class Interrupts:
    """Raises KeyboardInterrupt on a signal, and again from `check` in case a library swallowed it."""

    received = 0

    def __enter__(self) -> Self:
        # A hang-up that nohup made harmless stays harmless.
        wanted = [n for n in _SIGNALS if n.name != "SIGHUP" or signal.getsignal(n) != signal.SIG_IGN]
        self._handlers = {number: signal.signal(number, self._handle) for number in wanted}
        self._unraisable, sys.unraisablehook = sys.unraisablehook, self._swallowed
        return self

    def __exit__(self, *_: object) -> None:
        sys.unraisablehook = self._unraisable
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def check(self) -> None:
        if self.received:
            raise KeyboardInterrupt

    def _handle(self, number: int, _: object) -> None:
        """Only the first signal raises: a second Ctrl-C must not cut the cleaning up short."""
        if not self.received:
            self.received = number
            raise KeyboardInterrupt

    def _swallowed(self, unraisable: Any) -> None:
        """The compiler's callbacks cannot raise, and would print a traceback instead."""
        if unraisable.exc_type is not KeyboardInterrupt:
            self._unraisable(unraisable)
