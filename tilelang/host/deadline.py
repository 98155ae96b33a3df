"""A time limit on a call, in any thread of any executor. A signal would only serve the main thread."""

import contextvars
import ctypes
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait
from typing import Any, TypeVar

from ..codegen.cpu.runtime import interrupts
from ..log import LOG

_Result = TypeVar("_Result")
_POLL = 0.1  # seconds
_PATIENCE = 30  # seconds for code that nothing can interrupt, such as one step of LLVM's, to come to its end


def within(seconds: float | None, call: Callable[[], _Result], is_cancelled: Callable[[], bool] = bool) -> _Result:
    """Raises TimeoutError if the call takes longer. By then it has been stopped, as it is on Ctrl-C or if cancelled."""
    outcome: Future[_Result] = Future()
    flag, end = interrupts.Flag(), time.monotonic() + (seconds or math.inf)

    def run() -> None:
        try:
            try:
                interrupts.FLAG.set(flag)
                outcome.set_result(call())
            except BaseException as error:
                outcome.set_exception(error)
        except BaseException:  # it was stopped just as it ended
            return

    thread = threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True)
    try:
        thread.start()
        while not wait([outcome], min(_POLL, end - time.monotonic())).done:
            if is_cancelled():
                raise CancelledError
            if time.monotonic() >= end:
                raise TimeoutError(f"it took more than the timeout of {seconds} s")
    except BaseException:
        flag.set()
        _stop(thread, outcome)
        raise
    thread.join()
    return outcome.result()


def _stop(thread: threading.Thread, outcome: "Future[Any]") -> None:
    """Raises KeyboardInterrupt in the thread until it ends: one that lands in a finaliser is lost."""
    end = time.monotonic() + _PATIENCE
    # One that lands inside TVM can abort the process. So the flag, which is read between passes, has the first try.
    if thread.is_alive():
        thread.join(5 * _POLL)
    while thread.is_alive() and time.monotonic() < end:
        if not outcome.done():
            identity = ctypes.c_ulong(thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(identity, ctypes.py_object(KeyboardInterrupt))
        thread.join(5 * _POLL)
    if thread.is_alive():
        LOG.warning("a call that was stopped is still blocked, outside Python, and will end when that returns")
