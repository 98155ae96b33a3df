"""A time limit on a call, in any thread of any executor. A signal would only serve the main thread."""

import contextvars
import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

_Result = TypeVar("_Result")
_GRACE = 1.0  # seconds for a stopped call to unwind


def within(seconds: float | None, call: Callable[[], _Result]) -> _Result:
    """Raises TimeoutError if the call takes longer. It is then stopped as Ctrl-C would, so native code runs on."""
    if not seconds:
        return call()
    outcome: Future[_Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            if not outcome.done():
                outcome.set_exception(error)

    thread = threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True)
    thread.start()
    try:
        thread.join(seconds)
        if not outcome.done():
            raise TimeoutError(f"it took more than the timeout of {seconds} s")
    finally:
        if not outcome.done():
            identity = ctypes.c_ulong(thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(identity, ctypes.py_object(KeyboardInterrupt))
            thread.join(_GRACE)
    return outcome.result()
