"""The packages' log on stderr."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_PACKAGES = "cbctmar", "cbctmar_training", "cbctmar_cli"


class _Lines(logging.Handler):
    """Writes above any progress bar, and gives each warning once."""

    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        line = f"cbctmar: {self.format(record)}"
        if line not in self._warned:
            tqdm.write(line, file=sys.stderr)
        if record.levelno >= logging.WARNING:
            self._warned.add(line)


@contextmanager
def logging_to_stderr(*, verbose: bool) -> Iterator[None]:
    handler = _Lines()
    levels = {logger: logger.level for logger in map(logging.getLogger, _PACKAGES)}
    for logger in levels:
        logger.addHandler(handler)
        logger.setLevel(logging.DEBUG if verbose else logging.WARNING)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.removeHandler(handler)
            logger.setLevel(level)
