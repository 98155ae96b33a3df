"""Stops native code, which no exception can reach: its long loops poll a flag.

Python handles Ctrl-C only between the main thread's own instructions. So that thread hands a long call to another,
and waits where it can be interrupted.
"""

import _thread
import ctypes
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from queue import SimpleQueue


class Flag:
    def __init__(self) -> None:
        self.word = ctypes.c_int32(0)
        self.address = ctypes.addressof(self.word)

    def set(self) -> None:
        self.word.value = 1

    def is_set(self) -> bool:
        return bool(self.word.value)


# The flag that native code polls when it is called in this context.
FLAG: ContextVar[Flag] = ContextVar("interrupt_flag", default=Flag())  # noqa: B039


def is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def run_interruptibly(call: Callable[[Flag], None]) -> None:
    """If a signal's handler raises an exception, this sets the flag, and passes it on once the call has ended."""
    task = _Task(call)
    try:
        _helpers_tasks().put(task)
        task.done.acquire()
    except BaseException:
        task.stop()
        raise
    if task.error is not None:
        raise task.error


class _Task:
    def __init__(self, call: Callable[[Flag], None]) -> None:
        self.error: BaseException | None = None
        self.done = threading.Lock()
        self.done.acquire()
        self._call, self._flag, self._running = call, Flag(), threading.Lock()

    def run(self) -> None:
        with self._running:
            try:
                if not self._flag.is_set():
                    self._call(self._flag)
            except BaseException as error:
                self.error = error
        self.done.release()

    def stop(self) -> None:
        """A second Ctrl-C must wait too, as the call still uses the caller's memory."""
        while True:
            with suppress(KeyboardInterrupt):
                self._flag.set()
                with self._running:
                    return


@cache
def _helpers_tasks() -> "SimpleQueue[_Task]":
    """The helper lasts, so that its pool of threads does. Like those, it is none of the program's own threads."""
    tasks: SimpleQueue[_Task] = SimpleQueue()

    def serve() -> None:
        while True:
            tasks.get().run()

    _thread.start_new_thread(serve, ())
    return tasks


if hasattr(os, "register_at_fork"):  # the helper does not survive a fork
    os.register_at_fork(after_in_child=_helpers_tasks.cache_clear)
