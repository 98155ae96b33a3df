"""Makes a simulator bearable under a script that expects a GPU's speed."""

import hashlib
import os
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from tvm import tirx

from ..host.kernel import JITKernel
from ..ir import nodes
from ..ir.ops import Print
from ..ir.signature import kernel_name
from ..log import LOG
from ..targets.backend import Arguments
from ..targets.progress import LISTENER, Progress

_FIRST_WORD = 3  # seconds. Each wait is twice the last
_LONGEST_WAIT = 30


def with_progress(kernel: JITKernel, _arguments: Arguments, simulate: Callable[[], None]) -> None:
    """Says now and then how a long simulation is going."""
    name, started, has_ended = kernel_name(kernel.prim_func), time.monotonic(), threading.Event()
    launches: list[Callable[[], Progress]] = []

    def tell() -> None:
        wait, advice = _FIRST_WORD, ". With --report, `tilelang run` gives the cycles without simulating"
        while not has_ended.wait(wait):
            done = ""
            if launches:
                steps, written = launches[-1]()
                done = f"; launch {len(launches)} has made {steps:,} steps, and written {written:.0%} of its results"
            LOG.warning(f"simulating {name}: {time.monotonic() - started:.0f} s so far{done}{advice}")
            wait, advice = min(2 * wait, _LONGEST_WAIT), ""

    teller = threading.Thread(target=tell, daemon=True)
    teller.start()
    token = LISTENER.set(launches.append)
    try:
        simulate()
    finally:
        LISTENER.reset(token)
        has_ended.set()
        teller.join()
    if (seconds := time.monotonic() - started) > _FIRST_WORD:
        LOG.warning(f"simulated {name} in {seconds:.0f} s")


class Repeats:
    """A timing loop calls a kernel on the same values again and again, and a simulator gives the same results."""

    def __init__(self) -> None:
        self._last: WeakKeyDictionary[JITKernel, tuple[bytes, dict[str, np.ndarray]]] = WeakKeyDictionary()

    def __call__(self, kernel: JITKernel, arguments: Arguments, simulate: Callable[[], None]) -> None:
        tensors = arguments.tensors
        key = digest([*tensors.values(), *arguments.scalars.values(), *arguments.outputs, *os.environ.items()])
        last = self._last.get(kernel)
        if last is not None and last[0] == key:
            for name, result in last[1].items():
                tensors[name][...] = result
            return
        simulate()
        if key is not None and not any(map(Print.match, nodes.find(kernel.prim_func.body, tirx.Evaluate))):
            self._last[kernel] = key, {name: tensors[name].copy() for name in kernel.signature.written}


def digest(values: Iterable[Any]) -> bytes | None:
    """Of arrays' contents and plain values; or None if there is anything else, such as a tensor on a device."""
    total = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray):
            total.update(repr((value.shape, value.strides, value.dtype)).encode())
            total.update(value.tobytes())
        elif isinstance(value, int | float | str | tuple | np.generic):
            total.update(f"{value!r},".encode(errors="backslashreplace"))
        else:
            return None
    return total.digest()
