"""Looks at the chosen input in the background, whenever it or its geometry changes."""

import time
from collections.abc import Callable
from typing import Any

from slicer.i18n import tr as _

from cbctmar.errors import Cancelled
from cbctmar.io.choices import SCAN_SETTINGS

from . import installer, messages, operations
from .job import Job, Steps
from .parameters import Parameters

_FIELDS = (*SCAN_SETTINGS, "series")
_TYPING_SECONDS = 0.6


class Inspector:
    """`description` is what `cbctmar info` last said, or empty; `message` puts it into words."""

    def __init__(self, parameters: Parameters, onChange: Callable[[], None]) -> None:
        self._parameters, self._onChange = parameters, onChange
        self._job: Job | None = None
        self._asked: tuple = ()
        self._source: operations.Source | None = None
        self._detected = ""
        self.description: dict[str, Any] = {}
        self.message = ""
        self._failed = False

    @property
    def kind(self) -> str:
        """The input's kind as chosen or else as detected: "scan", "volume", or "" while unknown."""
        return self._parameters.text("kind") or self._detected

    @property
    def needsGeometry(self) -> bool:
        """Whether projections lack something, or the input may be projections that could not be read."""
        return self.kind != "volume" and (self._failed or bool(self.description.get("missing")))

    @property
    def busy(self) -> bool:
        return self._job is not None and self._job.running

    def update(self) -> None:
        """Look again if anything that matters has changed."""
        parameters, source = self._parameters, self._parameters.source
        asked = (
            source,
            installer.isReady(),
            installer.otherPython(),
            *map(parameters.text, ("kind", *_FIELDS)),
        )
        if asked == self._asked:
            return
        self.cancel()
        self._asked, self.description, self._failed = asked, {}, False
        if source != self._source:
            self._source, self._detected = source, ""
        if source is None:
            self.message = _("Choose projections or a reconstructed volume.")
        elif not installer.isReady():
            self.message = _("The first Apply asks to install what is needed.")
        elif parameters.text("kind") == "volume":
            self.message = _("A reconstructed volume needs no geometry.")
        else:
            self.message = _("Looking at the input...")
            self._job = Job(self._lookSoon(), onDone=self._onDone)

    def findKind(self) -> Steps[str]:
        """The kind, looking now if it is not yet known."""
        if not self.kind:
            self.cancel()
            self._failed = True  # until the look has succeeded
            self._accept((yield from self._look()))
        return self.kind

    def cancel(self) -> None:
        if self._job is not None:
            self._job.cancel()

    def _lookSoon(self) -> Steps[dict[str, Any]]:
        started = time.monotonic()
        while time.monotonic() - started < _TYPING_SECONDS:
            yield "", None
        return (yield from self._look())

    def _look(self) -> Steps[dict[str, Any]]:
        look = operations.describe if self.kind == "scan" else operations.identify
        return look(self._parameters.source, self._parameters.settings(_FIELDS))

    def _onDone(self, job: Job) -> None:
        if isinstance(job.error, Cancelled):
            self._asked = ()
        elif job.error is not None:
            self.message, self._failed = str(job.error), True
            self._onChange()
        else:
            self._accept(job.result())

    def _accept(self, description: dict[str, Any]) -> None:
        self.description, self._detected, self._failed = description, description["kind"], False
        self.message = messages.aboutInput(description)
        self._onChange()
