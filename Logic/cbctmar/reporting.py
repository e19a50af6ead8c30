"""What a run says about itself: the report, and the notes on its images."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

logger = logging.getLogger("cbctmar")

NO_METAL = "No metal was found, so the volume is uncorrected."
MOSTLY_METAL = "The object is mostly metal, which leaves nothing to fill from, so the volume is uncorrected."


@contextmanager
def timed(report: dict[str, Any], step: str) -> Iterator[None]:
    """Record how long a step takes under the report's "seconds"."""
    start = time.perf_counter()
    yield
    seconds = report.setdefault("seconds", {})
    seconds[step] = round(seconds.get(step, 0) + time.perf_counter() - start, 3)


def warn(report: dict[str, Any], sentence: str) -> None:
    report.setdefault("warnings", []).append(sentence)
    logger.warning(sentence)
