"""How a simulator says how far it has got, to whoever is waiting for it."""

from collections.abc import Callable
from contextvars import ContextVar

# Where this is set, a simulator calls it as each launch starts, with a function that gives the share that is done.
# Another thread may call that function at any time.
LISTENER: ContextVar[Callable[[Callable[[], float]], None] | None] = ContextVar("progress", default=None)
