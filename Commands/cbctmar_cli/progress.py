"""Progress as bars for people, or as JSON lines for programs."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cbctmar.runtime.progress import Progress, silent

STYLES = ("bar", "json", "none")


class Bars:
    """One bar at a time on stderr, where that is a terminal."""

    def __init__(self) -> None:
        self._step = ""
        self._bar: Any = None

    def __call__(self, step: str, fraction: float) -> None:
        if not step:
            return
        if step != self._step:
            self.close()
            self._step = step
            if sys.stderr.isatty():
                from tqdm import tqdm

                layout = "{desc:<32} {percentage:3.0f}% |{bar}| {elapsed}<{remaining}"
                self._bar = tqdm(desc=step, total=1000, bar_format=layout, leave=False, miniters=1)
        if self._bar is not None:
            self._bar.update(round(1000 * min(max(fraction, 0), 1)) - self._bar.n)
        if fraction >= 1:
            self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._step, self._bar = "", None


class JsonLines:
    """One ASCII line on stdout for each new percent."""

    def __init__(self) -> None:
        self._last: dict[str, Any] = {}

    def __call__(self, step: str, fraction: float) -> None:
        line = {"step": step, "fraction": round(float(fraction), 2)}
        if step and line != self._last:
            self._last = line
            print(json.dumps(line), flush=True)


@contextmanager
def display(style: str) -> Iterator[Progress]:
    bars = Bars()
    styles: dict[str, Progress] = {"bar": bars, "json": JsonLines(), "none": silent}
    try:
        yield styles[style]
    finally:
        bars.close()
