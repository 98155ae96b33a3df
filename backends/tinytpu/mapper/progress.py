"""A progress bar for a search, shown on a terminal once the search has lasted long enough to be noticed."""

import sys
import time

import rich.console
import rich.progress

_PATIENCE_SECONDS = 0.5


class Progress:
    def __init__(self, title: str, total: float) -> None:
        self._title, self._total = title, total
        self._due = time.monotonic() + _PATIENCE_SECONDS
        self._bar: rich.progress.Progress | None = None

    def __enter__(self) -> "Progress":
        return self

    def update(self, completed: float) -> None:
        if self._bar is None and time.monotonic() >= self._due and sys.stderr and sys.stderr.isatty():
            self._bar = rich.progress.Progress(console=rich.console.Console(stderr=True), transient=True)
            self._bar.add_task(self._title, total=self._total)
            self._bar.start()
        if self._bar is not None:
            self._bar.update(self._bar.task_ids[0], completed=completed)

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()
