"""How a simulator says how far it has got, to whoever is waiting for it."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple


class Progress(NamedTuple):
    steps: int
    written: float  # the share of the launch's results


# Where this is set, a simulator calls it as each launch starts, with a function that gives its progress.
# Another thread may call that function at any time.
LISTENER: ContextVar[Callable[[Callable[[], Progress]], None] | None] = ContextVar("progress", default=None)
