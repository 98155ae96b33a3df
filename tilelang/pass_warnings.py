"""How a pass warns. The cache stores these warnings with a kernel, and gives them again when it stands in."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# `warnings.catch_warnings` would not do: it is shared by all threads, and misses what a filter hides.
_RECORD: ContextVar[list[str] | None] = ContextVar("warnings", default=None)
_IS_MUTED: ContextVar[bool] = ContextVar("muted", default=False)


def warn(message: str) -> None:
    if _IS_MUTED.get():
        return
    if (record := _RECORD.get()) is not None:
        if message in record:  # the passes have started again
            return
        record.append(message)
    warnings.warn(message, stacklevel=2)


@contextmanager
def recording() -> Iterator[list[str]]:
    record: list[str] = []
    token = _RECORD.set(record)
    try:
        yield record
    finally:
        _RECORD.reset(token)


@contextmanager
def muted() -> Iterator[None]:
    """For compiling another form of a kernel whose warnings have been given."""
    token = _IS_MUTED.set(True)
    try:
        yield
    finally:
        _IS_MUTED.reset(token)
